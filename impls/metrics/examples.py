"""Metrics that return the examples of highest or lowest loss."""

from functools import partial

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import Statistic, retained
from .inputs import column, floating
from .table import register


class Extremes(Statistic):
    """Keeps the k rows of most extreme loss. After each batch, a placement drops all that `select` omits."""

    columns = ("loss", "image", "reconstruction")

    def __init__(self, k: int, *, largest: bool) -> None:
        super().__init__({name: retained() for name in self.columns})
        self.k, self.largest = k, largest

    def shape_input(self, name: str, tensor: Tensor) -> Tensor:
        if name == "loss":
            return column(name, tensor)
        if not tensor.ndim:
            raise UsageError(
                f"update(): {name} must have shape (N, ...), not (). Give one {name} for each loss."
            )
        return tensor

    def select(self, loss: Tensor) -> Tensor:
        """Return the indices of the rows to keep, most extreme first. NaN counts as the highest loss."""
        loss = floating(loss)
        # CUDA's sort would put a NaN whose sign bit is set below every number.
        loss = loss.masked_fill(loss.isnan(), torch.nan)
        kept = loss.topk(min(self.k, len(loss)), largest=self.largest).indices
        # torch_xla's index_select aborts on the output of topk itself.
        return kept + 0 if kept.device.type == "xla" else kept

    def measure(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        kept = self.select(inputs[0])
        return tuple(tensor.index_select(0, kept) for tensor in inputs)


def extreme_examples(state: MergedState, statistic: Extremes) -> dict[str, Tensor]:
    kept = statistic.select(state["loss"])
    return {name: state[name].index_select(0, kept) for name in statistic.columns}


register("worst_examples", partial(Extremes, largest=True), extreme_examples, higher_is_better=None)
register("best_examples", partial(Extremes, largest=False), extreme_examples, higher_is_better=None)
