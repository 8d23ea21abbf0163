"""Counts over predicted and true classes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state.declaration import State
from .base import SparseCounts, Statistic, count
from .inputs import column, labels, matrix, same_rows


class Classification(Statistic):
    """Takes (N, C) scores, or (N,) predicted labels. Bad labels are counted, for `compute()` to report."""

    def __init__(self, num_classes: int, states: Mapping[str, State]) -> None:
        super().__init__({**states, "bad_labels": count()})
        self.num_classes = num_classes

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        return same_rows(self.columns, inputs, self._form)

    def _form(self, name: str, tensor: Tensor) -> Tensor:
        if name == "preds" and tensor.ndim > 1 and tensor.shape[1] != 1:
            return matrix(name, tensor, self.num_classes)
        return column(name, tensor)

    def _classes(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's predicted class and true class, and the number of bad labels."""
        actual, bad = labels(target, self.num_classes)
        if preds.ndim == 2:
            return _ordered(preds).max(1).indices, actual, bad
        predicted, also_bad = labels(preds, self.num_classes)
        return predicted, actual, bad + also_bad


class Hits(Classification):
    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {"hits": count()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        predicted, actual, bad = self._classes(preds, target)
        return torch.count_nonzero(predicted == actual), bad


class TopKHits(Classification):
    def __init__(self, num_classes: int, k: int) -> None:
        super().__init__(num_classes, {"hits": count()})
        self.k = k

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
    """The confusion matrix's diagonal and margins: all that precision, recall, F1 and kappa need, in O(C)."""

    sparse = ("hits", "predicted", "actual")

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {name: count(num_classes) for name in self.sparse})

    def measure(
        self, preds: Tensor, target: Tensor
    ) -> tuple[SparseCounts, SparseCounts, SparseCounts, Tensor]:
        predicted, actual, bad = self._classes(preds, target)
        ones = torch.ones_like(actual)
        return (
            SparseCounts(actual, (predicted == actual).long()),
            SparseCounts(predicted, ones),
            SparseCounts(actual, ones),
            bad,
        )


class Confusion(Classification):
    sparse = ("matrix",)

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, {"matrix": count(num_classes, num_classes)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts, Tensor]:
        predicted, actual, bad = self._classes(preds, target)
        return SparseCounts(predicted.add(actual, alpha=self.num_classes), torch.ones_like(actual)), bad


def _ordered(scores: Tensor) -> Tensor:
    return scores.to(torch.uint8) if scores.dtype == torch.bool else scores
