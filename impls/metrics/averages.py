"""Metrics of plain sums: the weighted mean and the inception score."""

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import Kernel, Statistic, count, total
from .inputs import count_bad_scores, matrix
from .table import register


class WeightedSum(Statistic):
    columns = ("values", "weights")
    kernel = Kernel("WeightedSum", "pairs")

    def __init__(self) -> None:
        super().__init__({"total": total(), "weight": total()})

    def measure(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        weights = weights.double()
        return (values.double() * weights).sum(), weights.sum()


class InceptionSums(Statistic):
    columns = ("probabilities",)
    kernel = Kernel("InceptionSums", "probabilities", "matrices")

    def __init__(self, num_classes: int) -> None:
        super().__init__({"marginal": total(num_classes), "negative_entropy": total(), "bad_scores": count()})
        self.num_classes = num_classes

    def measure(self, probabilities: Tensor) -> tuple[Tensor, ...]:
        wide = probabilities.double()
        # torch.xlogy gives the same, but is not vectorised on a CPU.
        logarithms = wide.masked_fill(wide == 0, 1.0).log_()
        return wide.sum(0), torch.dot(logarithms.reshape(-1), wide.reshape(-1)), count_bad_scores(wide)

    def shape_input(self, name: str, tensor: Tensor) -> Tensor:
        return matrix(name, tensor, self.num_classes)


def weighted_mean(state: MergedState) -> Tensor:
    total, weight = state.numbers["total"], state.numbers["weight"]
    return state.scalar(total / weight if weight else torch.nan)


def inception_score(state: MergedState) -> Tensor:
    # The margin is wide enough for probabilities that were rounded to be saved.
    mass, rows = state["marginal"].sum().item(), state["rows"].item()
    if abs(mass - rows) > 0.05 * rows:
        raise UsageError(
            f"inception_score: the rows given to update() sum to {mass / rows:.3g} on average, but "
            "probabilities sum to 1. Call reset(), and give it the softmax of the logits."
        )
    marginal = state["marginal"] / state.numbers["rows"]
    return (state["negative_entropy"] / state.numbers["rows"] - torch.xlogy(marginal, marginal).sum()).exp()


register("mean", WeightedSum, weighted_mean, fused=True, higher_is_better=None)
register("inception_score", InceptionSums, inception_score, fused=True)
