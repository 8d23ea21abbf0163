"""Ranking inputs: (N,) scores from 0 to 1, and (N,) labels that are 0 or 1."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from .common import labels_as, relabelled, round_to_quarters, share_of_rows, softmax, some_ignored
from .kind import (
    Array,
    Change,
    Columns,
    InputKind,
    LongStream,
    Params,
    Perturbations,
    Readout,
    Tensor,
)
from .saved import LABELS, SavedColumn


class RankingInputs(InputKind):
    name = "ranking"
    binary_labels = True
    saved_forms = (("probabilities", "class probabilities"), LABELS)
    class_names = True

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        labels = rng.integers(2, size=rows)
        return 1 / (1 + np.exp(0.5 - labels - rng.standard_normal(rows))), some_ignored(rng, labels, params)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        labels = share_of_rows(rng, rows, 0.3 + 0.4 * tilt).astype(np.int64)
        odds = np.exp((labels - 0.5) * (2.5 - 2.5 * tilt) + rng.normal(tilt - 0.5, 1, rows))
        # A last digit of 3 keeps a score off round thresholds, where float32 and float64 would disagree.
        return np.floor(odds / (1 + odds) * 1e5) / 1e5 + 3e-6, labels

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        scores, labels = (column.finite().flat() for column in columns)
        return scores.from_0_to_1("ranking scores", "sigmoid").floats(), labels.labels(2)

    def readout(self, classes: Tensor) -> Readout:
        odd = (classes % 2).float()
        return lambda logits, labels: ((softmax(logits) @ odd).clamp_(0, 1), labels % 2)

    def scale(self, factor: float) -> Change | None:
        return (lambda scores, labels: (scores * factor, labels)) if factor < 1 else None

    def perturbations(self, catalogued: bool) -> Perturbations:
        return super().perturbations(catalogued) | {
            "ties": [round_to_quarters],
            "on-threshold": [_on_threshold],
            "single-class": [partial(_label_all, label) for label in (0, 1)],
            "perfect": [partial(_label_by_score, wrong) for wrong in (0, 1)],
            "zeros": [_zeros_and_ones],
            "integers": [labels_as(np.uint8), labels_as(np.int32)],
            "confident": [_confidently_low],
            "offset": [lambda scores, labels: (1 - (1 - scores) / 256, labels)],
        }

    def ignoring(self, label: int) -> list[Change]:
        return relabelled(label)

    def long_stream(self, params: Params) -> LongStream:
        found, missed, mistaken = ([0.875], [1]), ([0.125], [1]), ([0.875], [0])
        return LongStream(found, mistaken, [found, missed, mistaken])


def _on_threshold(scores: Array, labels: Array) -> Columns:
    """Put positives at 0.5 and negatives beside it, which shows on which side of a bin's edge 0.5 falls."""
    scores[:6], labels[:6] = (0.5, 0.5, 0.484375, 0.484375, 0.515625, 0.515625), (1, 1, 0, 0, 0, 0)
    return scores, labels


def _label_all(label: int, scores: Array, labels: Array) -> Columns:
    return scores, np.full_like(labels, label)


def _label_by_score(wrong: int, scores: Array, labels: Array) -> Columns:
    return scores, ((scores > 0.5) + wrong) % 2


def _zeros_and_ones(scores: Array, labels: Array) -> Columns:
    scores[:4], labels[:4] = (0, 0, 1, 1), (0, 1, 0, 1)
    return scores, labels


def _confidently_low(scores: Array, labels: Array) -> Columns:
    """Give half of the rows, positive ones too, the score of a logit between -20 and -30."""
    scores[::2] = np.exp(10 * scores[::2] - 30)
    return scores, labels
