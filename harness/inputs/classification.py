"""Classification inputs: (N, C, ...) scores and (N, ...) labels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .common import as_bools, labels_as, relabelled, share_of_rows, some_ignored, sort_by, without_channel
from .kind import (
    Array,
    Change,
    Columns,
    InputKind,
    LongStream,
    Params,
    Perturbations,
    Readout,
    Shape,
    Tensor,
)
from .saved import LABELS, PER_CLASS, OneHot, Preference, SavedColumn

FEW_CLASSES = 8
_MOST_CANDIDATES = 2000


class ClassificationInputs(InputKind):
    name = "classification"
    has_classes = True
    any_shape = True
    unbounded = 1
    saved_forms: ClassVar[Preference] = (PER_CLASS, LABELS)
    class_names = True

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        classes = params["num_classes"]
        labels = rng.integers(classes, size=rows)
        scores = rng.standard_normal((rows, classes))
        # The best of the other scores grows as sqrt(2 log C), so this keeps accuracy well inside (0, 1).
        scores[np.arange(rows), labels] += np.sqrt(2 * np.log(classes))
        return scores, some_ignored(rng, labels, params)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        classes = params["num_classes"]
        k = params["k"] if isinstance(params.get("k"), int) and params["k"] > 0 else 1
        # Of many classes only the best few get scores of their own, which keeps a row short to write down.
        scored = classes if classes <= FEW_CLASSES else min(classes, k + 3)
        # Of very many classes, only a sample that is spread evenly over them can be among those.
        sample = np.linspace(0, classes - 1, min(classes, max(_MOST_CANDIDATES, scored))).round().astype(int)
        preference = rng.gumbel(size=(rows, len(sample))) + np.linspace(-1, 1, len(sample)) * (2 * tilt - 1)
        # Each of these classes gets a row in which it is both predicted and true.
        present = np.arange(classes) if classes <= FEW_CLASSES else np.array([0, len(sample) - 1])
        if k > 1 or rows < 2 * len(present):
            present = present[:0]
        preference[np.arange(len(present)), present] = np.inf
        order = sample[np.argsort(-preference, axis=1)[:, :scored]]

        # In half of the rows the label is just inside or just outside the k best.
        hit = np.append([True] * len(present), share_of_rows(rng, rows - len(present), 0.9 - 0.8 * tilt))
        away = rng.integers(2, size=rows) * rng.integers(scored, size=rows)
        place = np.clip(np.where(hit, k - 1 - away, k + away), 0, scored - 1)
        steps = rng.integers(1, 5, size=(rows, scored)).cumsum(axis=1)
        scores = np.full((rows, classes), -1 - scored / 2)
        np.put_along_axis(scores, order, (rng.integers(24, size=(rows, 1)) - steps) / 8, axis=1)
        shuffled = rng.permutation(rows)
        return scores[shuffled], order[np.arange(rows), place][shuffled]

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        preds, target = columns
        if preds.ndim <= 2 and target.shape[1:] in ((), (1,)):
            return (preds, target), 1
        labels = without_channel(target, preds.ndim - 1)
        if preds.ndim > 2 and preds.shape[1] > 1 and labels.shape[1:] == preds.shape[2:]:
            for axis in range(1, preds.ndim - 1):
                preds = preds.swapaxes(axis, axis + 1)
            return (preds, labels), labels.ndim
        if preds.shape == target.shape and "float" not in str(preds.dtype):
            return (preds, target), target.ndim
        raise UsageError(
            f"preds has shape {tuple(preds.shape)} and target has {tuple(target.shape)}, which do not fit. "
            "For labels of shape (N, ...), give (N, C, ...) scores, or predicted labels of the same shape."
        )

    def fold(self, columns: Sequence[Array], shape: Shape) -> Columns:
        scores, labels = super().fold(columns, shape)
        return np.ascontiguousarray(np.moveaxis(scores, -1, 1)), labels

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        preds, target = columns  # Infinite scores are let through, since -inf is how a class is masked.
        classes, ignored = params.get("num_classes"), params.get("ignore_index")
        (scores, labels), dims = self.by_position([preds.values, target.values])
        target = target.holding(labels) if dims > 1 else target.flat()
        if scores.shape[dims:] not in ((), (1,)):
            scores = preds.per_class(classes)
            return scores, target.labels(scores.shape[1], ignored)
        # Every implementation takes scores, and not every library takes predicted labels.
        one_hot = OneHot.of(preds if dims > 1 else preds.flat(), target, classes, ignored)
        return cast(Array, one_hot), target.labels(one_hot.classes, ignored)

    def readout(self, classes: Tensor) -> Readout:
        return lambda logits, labels: (logits, labels)

    def perturbations(self) -> Perturbations:
        return {
            **super().perturbations(),
            "past-int16": [partial(_move_labels, -2)],
            "past-float16": [partial(_move_labels, -2)],
            "sentinels": [partial(_move_labels, 255)],
            "integers": [labels_as(np.uint8), labels_as(np.int32)],
            "bools": [as_bools(1)],
            "infinite": [_mask_the_worst, _mask_some_labels],
            "confident": [_far_apart],
            "ties": [_tie_the_best],
            "absent-class": [partial(_without, *classes) for classes in ((-1, -1), (0, 0), (1, 0))],
            "perfect": [partial(_label_by_best, distance) for distance in (0, 1)],
            # A softmax in float32 would level smaller scores, and it is common and harmless before an argmax.
            "tiny-scale": [lambda scores, target: (scores * 2.0**-14, target)],
            "large-scale": [lambda scores, target: ((scores - 1.5) * 1e30, target), _mask_the_worst],
            "sorted": [sort_by(1)],
        }

    def for_custom_metrics(self) -> Perturbations:
        return {
            "tiny-scale": [lambda scores, target: (scores * 2.0**-10, target)],
            "infinite": [_mask_the_worst],
            "past-int16": [],  # A user's reference may build a confusion matrix, which would take 8 GiB.
        }

    def ignoring(self, label: int) -> list[Change]:
        return relabelled(label)

    def long_stream(self, params: Params) -> LongStream:
        # The last class is never found, so a macro average hides nothing of the first one's error.
        found, missed, mistaken = (one_row(params, *classes) for classes in ((0, 0), (-1, 0), (0, -1)))
        return LongStream(found, mistaken, [found, missed, mistaken])

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        scores, labels = columns
        seen = min(len(np.unique(labels)), len(np.unique(scores.argmax(axis=1))))
        return {"absent-class"} if seen < scores.shape[1] else set()


def one_row(params: Params, predicted: int, true: int) -> Columns:
    """Return a row with this predicted and this true class, each 0 for the first or -1 for the last."""
    falling = np.linspace(1, 0, params["num_classes"])[None]
    return falling[:, ::-1] if predicted else falling, np.array([true % params["num_classes"]])


def _tie_the_best(scores: Array, target: Array) -> Columns:
    """Round so that the best two or three scores become equal, and so do the k-th and its neighbours."""
    return np.ceil((scores - scores.max(axis=1, keepdims=True)) * 2) + 1, target


def _without(predicted: int, true: int, scores: Array, target: Array) -> Columns:
    classes = scores.shape[1]
    scores[:, predicted] = scores.min() - 1
    return scores, np.where(target == true % classes, (true + 1) % classes, target)


def _label_by_best(distance: int, scores: Array, target: Array) -> Columns:
    return scores, (scores.argmax(axis=1) + distance) % scores.shape[1]


def _mask_the_worst(scores: Array, target: Array) -> Columns:
    scores[np.arange(len(scores)), scores.argmin(axis=1)] = -np.inf
    return scores, target


def _mask_some_labels(scores: Array, target: Array) -> Columns:
    scores[np.arange(len(scores))[::3], target[::3]] = -np.inf
    return scores, target


def _far_apart(scores: Array, target: Array) -> Columns:
    """Turn steps of an eighth into steps of 20, in whole numbers that both half types hold exactly."""
    return np.maximum(160 * (scores - scores.max(axis=1, keepdims=True)), -640) + 40, target


def _move_labels(label: int, scores: Array, target: Array) -> Columns:
    """Give every second row this label, and rotate its scores along with it."""
    label %= scores.shape[1]
    for row in range(0, len(target), 2):
        scores[row], target[row] = np.roll(scores[row], label - target[row]), label
    return scores, target
