"""Multilabel inputs: (N, L) scores from 0 to 1, and (N, L) labels that are 0 or 1."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .binary import BinaryInputs
from .kind import Array, Change, Columns, LongStream, Params, Perturbations, Readout, Tensor, count_classes
from .saved import SavedColumn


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

    def perturbations(self, catalogued: bool) -> Perturbations:
        inherited = super().perturbations(catalogued)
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
