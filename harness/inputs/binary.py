"""The kinds whose scores are from 0 to 1, and whose labels are 0 or 1.

ranking     (N,) scores and (N,) labels.
binary      Scores and labels in any one shape.
multilabel  (N, L) scores and (N, L) labels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .common import (
    as_bools,
    labels_as,
    one_nan,
    relabelled,
    round_to_quarters,
    same_shape,
    share_of_rows,
    softmax,
    some_ignored,
)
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
    count_classes,
)
from .saved import LABELS, SavedColumn


class RankingInputs(InputKind):
    name = "ranking"
    binary_labels = True
    ranks_scores = True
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

    def perturbations(self) -> Perturbations:
        found: Perturbations = {
            **super().perturbations(),
            "ties": [round_to_quarters],
            "on-threshold": [_on_threshold],
            "single-class": [partial(_label_all, label) for label in (0, 1)],
            "perfect": [partial(_label_by_score, wrong) for wrong in (0, 1)],
            "zeros": [_zeros_and_ones],
            "integers": [labels_as(np.uint8), labels_as(np.int32)],
            "bools": [as_bools(1), as_bools(0, 1)],
            "confident": [_confidently_low],
            "offset": [lambda scores, labels: (1 - (1 - scores) / 256, labels)],
        }
        if self.ranks_scores:
            found["zeros"].append(_signed_zeros)
            found |= {"infinite": [_infinite_ties], "nan": [one_nan(sign) for sign in (1, -1)]}
        return found

    def for_custom_metrics(self) -> Perturbations:
        return super().for_custom_metrics() | {"infinite": [], "nan": []}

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


def _signed_zeros(scores: Array, labels: Array) -> Columns:
    """Give half of the rows a zero: -0.0 if they are positive. It equals 0.0, but has other bits."""
    scores[::2] = np.where(labels[::2], -0.0, 0.0)
    return scores, labels


def _infinite_ties(scores: Array, labels: Array) -> Columns:
    """Tie rows at both infinities, where the difference of two equal scores is not 0."""
    scores[::3], scores[1::3] = np.inf, -np.inf
    return scores, labels


def _confidently_low(scores: Array, labels: Array) -> Columns:
    """Give half of the rows, positive ones too, the score of a logit between -20 and -30."""
    scores[::2] = np.exp(10 * scores[::2] - 30)
    return scores, labels


class BinaryInputs(RankingInputs):
    name = "binary"
    ranks_scores = False
    any_shape = True

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        scores, labels = same_shape(self.columns, *columns)
        return (scores, labels), labels.ndim

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        views, _ = self.by_position([column.finite().values for column in columns])
        scores, labels = map(SavedColumn.holding, columns, views)
        return scores.from_0_to_1("scores", "sigmoid").floats(), labels.labels(2, params.get("ignore_index"))

    def readout(self, classes: Tensor) -> Readout:
        """Ask whether the class is an odd one. Labels that are no class, such as an ignored one, stay."""

        def read(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            odd = (labels % 2).where((labels >= 0) & (labels < len(classes)), labels)
            return softmax(logits)[:, 1::2].sum(1).clamp_(0, 1), odd

        return read


class MultilabelInputs(BinaryInputs):
    name = "multilabel"
    has_classes = True
    classes_parameter = "num_labels"
    any_shape = False
    class_names = False

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        width = count_classes(params) or 2
        return tuple(one.reshape(rows, width) for one in super().draw(rng, rows * width, params))

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        width = count_classes(params) or 2
        scores, labels = (one.reshape(rows, width) for one in super().draw_shard(rng, rows * width, {}, tilt))
        # Later labels are rarer, so that the averages differ from each other.
        return scores, labels * (rng.random(labels.shape) < np.linspace(1, 0.3, width))

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        scores, labels = columns
        if scores.shape != labels.shape or scores.ndim != 2:
            raise UsageError(
                f"preds has shape {tuple(scores.shape)} and target has {tuple(labels.shape)}, "
                "but both must have shape (N, num_labels)"
            )
        return (scores, labels), 1

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        scores, labels = super().validate(columns, params)
        if count_classes(params) not in (None, scores.shape[1]) or scores.shape[1] < 2:
            wanted = count_classes(params) or "at least 2"
            raise UsageError(f"{columns[0].name} has {scores.shape[1]} labels, but num_labels is {wanted}")
        return scores, labels

    def readout(self, classes: Tensor) -> Readout:
        return lambda logits, labels: (logits.float().sigmoid(), (labels[:, None] == classes).long())

    def row_size(self, num_classes: int | None) -> int:
        return 3 * (num_classes or 1)

    def perturbations(self) -> Perturbations:
        inherited = super().perturbations()
        found: Perturbations = {
            name: [partial(_on_each, change) for change in changes] for name, changes in inherited.items()
        }
        return found | {"absent-class": [partial(_without, *each) for each in ((1, 1), (1, 0), (0, 1))]}

    def long_stream(self, params: Params) -> LongStream:
        def widened(row: tuple[Any, ...]) -> tuple[Array, ...]:
            return tuple(np.tile(one, (1, count_classes(params) or 2)) for one in row)

        stream = super().long_stream(params)
        return LongStream(widened(stream.bulk), widened(stream.extra), list(map(widened, stream.singles)))

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        scores, labels = columns
        seen = (labels == 1).any(axis=0).all() and (scores > 0.5).any(axis=0).all()
        return set() if seen else {"absent-class"}


def _on_each(change: Change, scores: Array, labels: Array) -> Columns:
    """Apply a change of binary rows to the single scores and labels."""
    return tuple(one.reshape(scores.shape) for one in change(scores.reshape(-1), labels.reshape(-1)))


def _without(predicted: int, true: int, scores: Array, labels: Array) -> Columns:
    """Make the first label never predicted, never true, or neither."""
    scores[:, 0] *= 1 - predicted
    labels[:, 0] *= 1 - true
    return scores, labels
