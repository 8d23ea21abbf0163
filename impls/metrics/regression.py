"""Sums and the maximum of an error a row. Values are widened first, so no term overflows or cancels."""

import torch
from torch import Tensor

from ..state.declaration import State
from .base import Statistic, total


def squared(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).square_()


def absolute(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).abs_()


def normalized_bias(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).div_(target)


def fractional_bias(preds: Tensor, target: Tensor) -> Tensor:
    return _ratio((target - preds).mul_(2), target + preds)


def wave_hedges(preds: Tensor, target: Tensor) -> Tensor:
    return _ratio(absolute(preds, target), torch.maximum(target, preds))


def _ratio(error: Tensor, size: Tensor) -> Tensor:
    """A perfect prediction adds nothing, even of zero."""
    return (error / size).masked_fill_(error == 0, 0.0)


TERMS = {term.__name__: term for term in (squared, absolute, normalized_bias, fractional_bias, wave_hedges)}


class ErrorSum(Statistic):
    def __init__(self, term: str) -> None:
        super().__init__({"total": total()})
        self.term = term
        self._terms = TERMS[term]

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (self._terms(preds.double(), target.double()).sum(),)


class LargestError(Statistic):
    def __init__(self) -> None:
        super().__init__({"largest": State(0.0, reduce="max")})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (absolute(preds.double(), target.double()).max(),)
