"""The kinds for the metrics that rank the scores of each column by themselves.

class-ranking  (N, C) probabilities and (N,) labels.
label-ranking  (N, L) scores and (N, L) labels of 0 or 1.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .binary import MultilabelInputs
from .classification import FEW_CLASSES
from .common import one_nan, some_ignored
from .kind import Array, Columns, Params, Perturbations
from .probabilities import ClassProbabilityInputs
from .saved import SavedColumn

_DIGITS = 100_000
_RIVALS = 4
"""Of many classes, only so many in a row get a score above 0, which keeps the row short to write down."""


class ClassRankingInputs(ClassProbabilityInputs):
    name = "class-ranking"
    any_shape = False
    ranks_scores = True

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        classes = params["num_classes"]
        labels = rng.permutation(rows) % classes
        # A class's ROC AUC is then about 0.85, whatever the number of classes.
        odds = rng.standard_normal((rows, classes))
        odds[np.arange(rows), labels] += 1.5
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds, some_ignored(rng, labels, params)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        classes = params["num_classes"]
        # Every class occurs if there is room. The other rows favour the first classes or the last.
        shares = np.exp(np.linspace(-1, 1, classes) * (2 * tilt - 1))
        labels = np.append(rng.permutation(classes), rng.choice(classes, rows, p=shares / shares.sum()))[
            :rows
        ]
        labels = rng.permutation(labels)
        odds = np.exp(rng.standard_normal((rows, classes)))
        if classes > FEW_CLASSES:
            scored = np.zeros((rows, classes), bool)
            np.put_along_axis(scored, np.column_stack([labels, rng.choice(labels, (rows, _RIVALS))]), True, 1)
            odds *= scored
        odds[np.arange(rows), labels] *= np.exp(2 - 2 * tilt)
        return rng.multinomial(_DIGITS, odds / odds.sum(axis=1, keepdims=True)) / _DIGITS, labels

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        if (shape := columns[0].values.shape)[2:]:
            raise UsageError(f"{columns[0].name} must have shape (rows, classes), not {shape}")
        return super().validate(columns, params)

    def perturbations(self) -> Perturbations:
        inherited = super().perturbations()
        return {
            name: inherited[name] for name in ("sentinels", "past-float16", "integers", "bools", "sorted")
        } | {
            "ties": [_to_quarters],
            "zeros": [*inherited["zeros"], _signed_zeros],
            "perfect": [partial(_certain_of, distance) for distance in (0, 1)],
            "absent-class": [partial(_without, absent) for absent in (0, -1)],
            "single-class": [partial(_only_half, half) for half in (0, 1)],
            "infinite": [_infinite_ties],
            "nan": [one_nan(sign) for sign in (1, -1)],
        }

    def for_custom_metrics(self) -> Perturbations:
        return {"infinite": [], "nan": []}

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        scores, labels = columns
        return set() if np.isin(np.arange(scores.shape[1]), labels).all() else {"absent-class"}


def _to_quarters(probabilities: Array, labels: Array) -> Columns:
    """Round the running totals, so that a row still sums to 1."""
    return np.diff((probabilities.cumsum(axis=1) * 4).round(), prepend=0) / 4, labels


def _signed_zeros(probabilities: Array, labels: Array) -> Columns:
    """Give the first class a zero in every second row: -0.0, which equals 0.0, where it is the label."""
    probabilities[::2, 1] += probabilities[::2, 0]
    probabilities[::2, 0] = np.where(labels[::2] == 0, -0.0, 0.0)
    return np.minimum(probabilities, 1), labels


def _infinite_ties(probabilities: Array, labels: Array) -> Columns:
    probabilities[::2, 0], probabilities[1::2, 1] = np.inf, -np.inf
    return probabilities, labels


def _certain_of(distance: int, probabilities: Array, labels: Array) -> Columns:
    classes = probabilities.shape[1]
    return (((labels + distance) % classes)[:, None] == np.arange(classes)).astype(np.float64), labels


def _without(absent: int, probabilities: Array, labels: Array) -> Columns:
    classes = probabilities.shape[1]
    return probabilities, np.where(labels == absent % classes, (absent + 1) % classes, labels)


def _only_half(half: int, probabilities: Array, labels: Array) -> Columns:
    """Use only the even or the odd classes, so that a rank lacks classes which another has."""
    classes = np.arange(half, probabilities.shape[1], 2)
    return probabilities, classes[np.arange(len(labels)) % len(classes)]


class LabelRankingInputs(MultilabelInputs):
    name = "label-ranking"
    ranks_scores = True

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        scores, labels = super().draw_shard(rng, rows, params, tilt)
        if rows > 1:  # Every label is true in its best row, if it would be in none; and false in its worst.
            columns = np.arange(labels.shape[1])
            labels[scores.argmax(axis=0), columns] |= ~labels.any(axis=0)
            labels[scores.argmin(axis=0), columns] &= ~labels.all(axis=0)
        return scores, labels

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        labels = columns[1]
        return set() if ((labels == 1).any(axis=0) & (labels == 0).any(axis=0)).all() else {"absent-class"}
