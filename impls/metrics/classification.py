"""Metrics that count predicted and true classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState, State
from .base import Average, Kernel, Labelled, SparseCounts, count, total
from .inputs import (
    as_given,
    column,
    count_bad_scores,
    count_true,
    labels,
    matrix,
    not_ignored,
    only,
    same_rows,
    without_channel,
)
from .table import register

_ROWS_A_CELL = 4
"""With so many rows for each cell of the confusion matrix, filling it beats counting its margins."""
_LARGE_BYTES = 1 << 28
"""A smaller matrix fits any accelerator, so the driver is not asked."""


class LabelPairs(NamedTuple):
    """A batch with one element for each label, in flat tensors."""

    predicted: Tensor
    actual: Tensor
    kept: Tensor | None
    bad_labels: Tensor

    def hits(self) -> Tensor:
        return only(self.kept, self.predicted == self.actual)

    def ones(self) -> Tensor:
        return torch.ones_like(self.actual) if self.kept is None else self.kept.long()


class Classification(Labelled):
    """Takes (N, C, ...) scores or (N, ...) predicted labels, with (N, ...) labels."""

    def __init__(self, num_classes: int, states: Mapping[str, State], ignore_index: int | None) -> None:
        super().__init__(states, ignore_index)
        self.num_classes = num_classes

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        """Return scores with one dimension more than the labels, or predicted labels in their shape."""
        preds, target = same_rows(self.columns, inputs, as_given)
        if preds.ndim <= 2 and target.shape[1:] in ((), (1,)):
            scores = preds.ndim == 2 and preds.shape[1] != 1
            preds = matrix("preds", preds, self.num_classes) if scores else column("preds", preds)
            return preds, column("target", target)
        if preds.shape[1:2] == (self.num_classes,):
            labelled = without_channel(target, preds.ndim - 1)
            if labelled.shape[1:] == preds.shape[2:]:
                return preds, labelled
        # Floats in the labels' own shape are more likely scores beside one-hot targets.
        if preds.shape == target.shape and not preds.is_floating_point():
            return preds, target
        raise UsageError(
            f"update(): preds has shape {tuple(preds.shape)} and target {tuple(target.shape)}. For labels of "
            f"shape (N, ...), give (N, {self.num_classes}, ...) scores, or integer predictions of the same "
            "shape as the labels."
        )

    def _rows(self, preds: Tensor, target: Tensor) -> LabelPairs:
        scores = preds.ndim > target.ndim
        target = _flat(target)
        kept = not_ignored(target, self.ignore_index)
        actual, bad = labels(target, self.num_classes, kept)
        if scores:
            return LabelPairs(_flat(_ordered(preds).max(1).indices), actual, kept, bad)
        predicted, also_bad = labels(_flat(preds), self.num_classes, kept)
        return LabelPairs(predicted, actual, kept, bad + also_bad)


class Hits(Classification):
    kernel = Kernel("Hits", "classes", "classes")

    def __init__(self, num_classes: int, ignore_index: int | None = None) -> None:
        super().__init__(num_classes, {"hits": count()}, ignore_index)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows(preds, target)
        return count_true(rows.hits()), rows.bad_labels


class TopKHits(Hits):
    def __init__(self, num_classes: int, k: int, ignore_index: int | None = None) -> None:
        super().__init__(num_classes, ignore_index)
        self.k = k
        self.kernel = Hits.kernel if k == 1 else Kernel("TopKHits", "classes", "classes")

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        preds, target = super().check(*inputs)
        if preds.ndim == target.ndim and self.k > 1 and len(preds):
            raise UsageError(
                f"update(): preds holds predicted labels, which cannot show the top {self.k} classes. "
                f"Give scores of shape (N, {self.num_classes})."
            )
        return preds, target

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if self.k == 1:
            return super().measure(preds, target)
        target = target.unsqueeze(1)
        kept = not_ignored(target, self.ignore_index)
        actual, bad = labels(target, self.num_classes, kept)
        best = _ordered(preds).topk(min(self.k, self.num_classes), dim=1, sorted=False).indices
        return count_true(only(kept, best == actual)), bad


class ClassCounts(Classification):
    """Keeps the confusion matrix's diagonal and margins: all that precision, recall, IoU and kappa need."""

    kernel = Kernel("ClassCounts", "classes", "classes")
    sparse = ("hits", "predicted", "actual")

    def __init__(self, num_classes: int, ignore_index: int | None = None) -> None:
        super().__init__(num_classes, {name: count(num_classes) for name in self.sparse}, ignore_index)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts | Tensor, ...]:
        rows, classes = self._rows(preds, target), self.num_classes
        predicted, actual, ones = rows.predicted, rows.actual, rows.ones()
        if len(actual) < max(_ROWS_A_CELL * classes**2, 4096):
            counts = [(actual, rows.hits().long()), (predicted, ones), (actual, ones)]
        else:
            cells = actual.new_zeros(classes**2).scatter_add_(0, predicted.add(actual, alpha=classes), ones)
            cells, each = cells.view(classes, classes), torch.arange(classes, device=cells.device)
            counts = [(each, cells.diagonal()), (each, cells.sum(0)), (each, cells.sum(1))]
        return *(SparseCounts(*one) for one in counts), rows.bad_labels


class Confusion(Classification):
    kernel = Kernel("Confusion", "classes", "classes")
    sparse = ("matrix",)

    def __init__(self, num_classes: int, device: torch.device, ignore_index: int | None = None) -> None:
        _check_room(num_classes, device)
        super().__init__(num_classes, {"matrix": count(num_classes, num_classes)}, ignore_index)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts, Tensor]:
        rows = self._rows(preds, target)
        cells = rows.predicted.add(rows.actual, alpha=self.num_classes)
        return SparseCounts(cells, rows.ones()), rows.bad_labels


class Calibration(Classification):
    """Sorts rows into bins by their confidence, the highest probability. Sums hits and confidence in each."""

    kernel = Kernel("Calibration", "classes", "classes")
    sparse = ("hits", "confidence")

    def __init__(self, num_classes: int, bins: int, ignore_index: int | None = None) -> None:
        states = {"hits": count(bins), "confidence": total(bins), "bad_scores": count()}
        super().__init__(num_classes, states, ignore_index)
        self.bins = bins

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        preds, target = super().check(*inputs)
        if preds.ndim == target.ndim and len(preds):
            raise UsageError(
                "update(): preds holds predicted labels, which do not say how confident the model was. "
                f"Give probabilities of shape (N, {self.num_classes}, ...)."
            )
        return preds, target

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts | Tensor, ...]:
        highest, predicted = _ordered(preds).max(1)
        rows, confidence = self._rows(predicted, target), _flat(highest).double()
        if rows.kept is not None:
            confidence = confidence.where(rows.kept, 0.0)
        # A bin includes its upper edge. NaN goes to the first, and makes its sum NaN.
        bins = (confidence * self.bins).ceil_().nan_to_num_(0).clamp_(1, self.bins).long().sub_(1)
        kept = None if rows.kept is None else rows.kept.view(target.shape).unsqueeze(1)
        return (
            SparseCounts(bins, rows.hits().long()),
            SparseCounts(bins, confidence),
            count_bad_scores(preds, kept),
            rows.bad_labels,
        )


def _check_room(num_classes: int, device: torch.device) -> None:
    """Refuse a confusion matrix that an accelerator cannot hold. The catalogue checks the host's memory."""
    size = 8 * num_classes**2
    memory_of = getattr(getattr(torch, device.type, None), "mem_get_info", None)
    if size >= _LARGE_BYTES and memory_of and 2 * size > (memory := memory_of(device)[1]):
        raise UsageError(
            f"confusion_matrix: a matrix of {num_classes:,} classes takes {size / 2**30:,.1f} GiB, and "
            f"compute() needs as much again, but {device} has {memory / 2**30:,.1f} GiB. Use fewer classes, "
            'or use precision and recall with average="none", which keep no matrix.'
        )


def _flat(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 1 else tensor.reshape(-1)


def _ordered(scores: Tensor) -> Tensor:
    return scores.to(torch.uint8) if scores.dtype == torch.bool else scores


def hit_rate(state: MergedState) -> Tensor:
    return state.scalar(state.numbers["hits"] / state.numbers["rows"])


def precision(state: MergedState, average: Average = "macro", ignore_index: int | None = None) -> Tensor:
    return _hits_among(state["predicted"], state, average, ignore_index)


def recall(state: MergedState, average: Average = "macro", ignore_index: int | None = None) -> Tensor:
    return _hits_among(state["actual"], state, average, ignore_index)


def f1(state: MergedState, average: Average = "macro", ignore_index: int | None = None) -> Tensor:
    return _hits_among((state["predicted"] + state["actual"]).double() / 2, state, average, ignore_index)


def iou(state: MergedState, average: Average, ignore_index: int | None = None) -> Tensor:
    return _hits_among(state["predicted"] + state["actual"] - state["hits"], state, average, ignore_index)


def macro_product(state: MergedState, ignore_index: int | None = None) -> Tensor:
    return precision(state, "macro", ignore_index) * recall(state, "macro", ignore_index)


def calibration_error(state: MergedState) -> Tensor:
    return (state["hits"] - state["confidence"]).abs().sum() / state.numbers["rows"]


def cohen_kappa(state: MergedState) -> Tensor:
    rows = state.numbers["rows"]
    # This counts disagreements, since one minus an agreement near one would lose its digits.
    expected = (state["actual"].double() * (rows - state["predicted"])).sum() / rows
    return 1 - (rows - state["hits"].sum()) / expected


def collection(state: MergedState, ignore_index: int | None = None) -> dict[str, Tensor]:
    return {
        "accuracy": recall(state, "micro"),
        "precision": precision(state, "macro", ignore_index),
        "recall": recall(state, "macro", ignore_index),
        "f1": f1(state, "macro", ignore_index),
        "cohen_kappa": cohen_kappa(state),
    }


def _hits_among(candidates: Tensor, state: MergedState, average: Average, ignore_index: int | None) -> Tensor:
    """Divide each class's hits by its `candidates`, and average that over the classes but an ignored one."""
    candidates, occurs = candidates.to(torch.float64, copy=True), state["predicted"] + state["actual"]
    if ignore_index is not None and 0 <= ignore_index < len(occurs):
        candidates[ignore_index] = occurs[ignore_index] = 0
    # Without candidates there are no hits either, and otherwise there is at least half of one.
    if average == "micro":
        return state["hits"].sum() / candidates.sum().clamp(min=0.5)
    by_class = state["hits"] / candidates.clamp(min=0.5)
    if average == "none":
        return by_class
    if average == "weighted":
        return (by_class * state["actual"]).sum() / state.numbers["rows"]
    return by_class.sum() / occurs.count_nonzero()


register("accuracy", Hits, hit_rate, fused=True)
register("top_k_accuracy", TopKHits, hit_rate, fused=True)
register("precision", ClassCounts, precision, fused=True)
register("recall", ClassCounts, recall, fused=True)
register("f1", ClassCounts, f1, fused=True)
register("confusion_matrix", Confusion, lambda state: state["matrix"], fused=True, higher_is_better=None)
register("cohen_kappa", ClassCounts, cohen_kappa, fused=True)
register("precision_times_recall", ClassCounts, macro_product, fused=True, factors=("precision", "recall"))
register("collection", ClassCounts, collection, fused=True)
register("iou", ClassCounts, iou, fused=True)
register("calibration_error", Calibration, calibration_error, fused=True, higher_is_better=False)
