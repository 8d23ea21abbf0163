"""Metrics that count predicted and true classes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState, State
from .base import Kernel, SparseCounts, Statistic, count
from .inputs import column, labels, matrix
from .table import register


class Classification(Statistic):
    """Takes (N, C) scores, or (N,) predicted labels. Bad labels are counted, for `compute()` to report."""

    def __init__(self, num_classes: int, states: Mapping[str, State]) -> None:
        super().__init__({**states, "bad_labels": count()})
        self.num_classes = num_classes

    def shape_input(self, name: str, tensor: Tensor) -> Tensor:
        if name == "preds" and tensor.ndim > 1 and tensor.shape[1] != 1:
            return matrix(name, tensor, self.num_classes)
        return column(name, tensor)

    def _classes(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's predicted class and true class, and the number of bad labels."""
        actual, bad = labels(target, self.num_classes)
        if preds.ndim == 2:
            return _ordered(preds).max(1).indices, actual, bad
        predicted, also_bad = labels(preds, self.num_classes)
        return predicted, actual, bad + also_bad


class Hits(Classification):
    kernel = Kernel("Hits", "classes")

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {"hits": count()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        predicted, actual, bad = self._classes(preds, target)
        return torch.count_nonzero(predicted == actual), bad


class TopKHits(Hits):
    def __init__(self, num_classes: int, k: int) -> None:
        super().__init__(num_classes)
        self.k = k
        self.kernel = Hits.kernel if k == 1 else Kernel("TopKHits", "classes")

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        preds, target = super().check(*inputs)
        if preds.ndim == 1 and self.k > 1 and len(preds):
            raise UsageError(
                f"update(): predicted labels rank one class only, and k is {self.k}. "
                f"Give scores of shape (N, {self.num_classes})."
            )
        return preds, target

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if self.k == 1:
            predicted, actual, bad = self._classes(preds, target)
            return torch.count_nonzero(predicted == actual), bad
        actual, bad = labels(target, self.num_classes)
        best = _ordered(preds).topk(min(self.k, self.num_classes), sorted=False).indices
        return torch.count_nonzero(best == actual.unsqueeze(1)), bad


class ClassCounts(Classification):
    """Keeps the confusion matrix's diagonal and margins: all that precision, recall, F1 and kappa need."""

    kernel = Kernel("ClassCounts", "classes")
    sparse = ("hits", "predicted", "actual")

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {name: count(num_classes) for name in self.sparse})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts | Tensor, ...]:
        predicted, actual, bad = self._classes(preds, target)
        hits, ones = (predicted == actual).long(), torch.ones_like(actual)
        return SparseCounts(actual, hits), SparseCounts(predicted, ones), SparseCounts(actual, ones), bad


class Confusion(Classification):
    kernel = Kernel("Confusion", "classes")
    sparse = ("matrix",)

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {"matrix": count(num_classes, num_classes)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts, Tensor]:
        predicted, actual, bad = self._classes(preds, target)
        return SparseCounts(predicted.add(actual, alpha=self.num_classes), torch.ones_like(actual)), bad


def _ordered(scores: Tensor) -> Tensor:
    return scores.to(torch.uint8) if scores.dtype == torch.bool else scores


def hit_rate(state: MergedState) -> Tensor:
    return state.scalar(state.numbers["hits"] / state.numbers["rows"])


def precision(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among(state["predicted"].double(), state, average)


def recall(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among(state["actual"].double(), state, average)


def f1(state: MergedState, average: str = "macro") -> Tensor:
    return _hits_among((state["predicted"] + state["actual"]).double() / 2, state, average)


def macro_product(state: MergedState) -> Tensor:
    return precision(state) * recall(state)


def cohen_kappa(state: MergedState) -> Tensor:
    rows = state.numbers["rows"]
    # This counts disagreements, since one minus an agreement near one would lose its digits.
    expected = (state["actual"].double() * (rows - state["predicted"])).sum() / rows
    return 1 - (rows - state["hits"].sum()) / expected


def collection(state: MergedState) -> dict[str, Tensor]:
    return {
        "accuracy": recall(state, "micro"),
        "precision": precision(state),
        "recall": recall(state),
        "f1": f1(state),
        "cohen_kappa": cohen_kappa(state),
    }


def _hits_among(candidates: Tensor, state: MergedState, average: str) -> Tensor:
    """Divide each class's hits by its `candidates`, and average that over the classes."""
    if average == "micro":
        return state["hits"].sum().double() / state.numbers["rows"]
    # A class without candidates has no hits either, and any other has at least half of one.
    by_class = state["hits"] / candidates.clamp(min=0.5)
    if average == "none":
        return by_class
    if average == "weighted":
        return (by_class * state["actual"]).sum() / state.numbers["rows"]
    return by_class.sum() / (state["predicted"] + state["actual"]).count_nonzero()


register("accuracy", Hits, hit_rate, fused=True)
register("top_k_accuracy", TopKHits, hit_rate, fused=True)
register("precision", ClassCounts, precision, fused=True)
register("recall", ClassCounts, recall, fused=True)
register("f1", ClassCounts, f1, fused=True)
register("confusion_matrix", Confusion, lambda state: state["matrix"], fused=True)
register("cohen_kappa", ClassCounts, cohen_kappa, fused=True)
register("precision_times_recall", ClassCounts, macro_product, fused=True, factors=("precision", "recall"))
register("collection", ClassCounts, collection, fused=True)
