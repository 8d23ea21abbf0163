"""Statistics that keep rows, because no sum can stand for them."""

from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state.declaration import State
from .base import Statistic, count
from .inputs import column, same_rows


class LabelledScores(Statistic):
    num_classes = 2

    def __init__(self) -> None:
        super().__init__({"scores": _rows(), "positive": _rows(torch.bool), "bad_labels": count()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positive = target.bool()
        return _floating(preds), positive, torch.count_nonzero(target != positive)


class Pairs(Statistic):
    def __init__(self) -> None:
        super().__init__({"preds": _rows(), "target": _rows()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return _floating(preds), _floating(target)


class Extremes(Statistic):
    """The k rows of most extreme loss. After each batch a placement drops all that `select` does not name."""

    columns = ("loss", "image", "reconstruction")

    def __init__(self, k: int, *, largest: bool) -> None:
        super().__init__({name: _rows() for name in self.columns})
        self.k = k
        self.largest = largest

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        return same_rows(self.columns, inputs, _example_form)

    def select(self, loss: Tensor) -> Tensor:
        """The places of the rows to keep, most extreme first. NaN counts as the highest loss."""
        return _floating(loss).topk(min(self.k, len(loss)), largest=self.largest).indices

    def measure(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        kept = self.select(inputs[0])
        return tuple(tensor.index_select(0, kept) for tensor in inputs)


def _rows(dtype: torch.dtype | None = None) -> State:
    return State([], dtype=dtype, reduce="concat")


def _floating(values: Tensor) -> Tensor:
    """Joined with a batch of half-precision values, integers would be rounded to those."""
    return values if values.is_floating_point() else values.double()


def _example_form(name: str, tensor: Tensor) -> Tensor:
    if name == "loss":
        return column(name, tensor)
    if not tensor.ndim:
        raise UsageError(f"update(): {name} must have shape (N, ...), not (). Give one for each loss.")
    return tensor
