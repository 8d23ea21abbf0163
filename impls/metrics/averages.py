"""The sums behind the weighted mean and the inception score."""

from typing import Any

import torch
from torch import Tensor

from .base import Statistic, total
from .inputs import matrix, same_rows


class WeightedSum(Statistic):
    columns = ("values", "weights")

    def __init__(self) -> None:
        super().__init__({"total": total(), "weight": total()})

    def measure(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        weights = weights.double()
        return (values.double() * weights).sum(), weights.sum()


class InceptionSums(Statistic):
    columns = ("probabilities",)

    def __init__(self, num_classes: int) -> None:
        super().__init__({"marginal": total(num_classes), "negative_entropy": total()})
        self.num_classes = num_classes

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        return same_rows(self.columns, inputs, self._form)

    def measure(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        wide = probabilities.double()
        # torch.xlogy gives the same, but is not vectorised on a CPU.
        logarithms = wide.masked_fill(wide == 0, 1.0).log_()
        return wide.sum(0), torch.dot(logarithms.reshape(-1), wide.reshape(-1))

    def _form(self, name: str, tensor: Tensor) -> Tensor:
        return matrix(name, tensor, self.num_classes)
