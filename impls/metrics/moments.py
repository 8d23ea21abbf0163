"""Centred moments, merged by the pairwise formula of Chan, Golub and LeVeque.

Raw sums of squares cancel when the mean is far from zero, and centred ones do not.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..state.declaration import State
from .base import Statistic, total

_FACTORS = {3: ((0, 0),), 6: ((0, 0), (1, 1), (0, 1))}
"""By the length of a state [n, *means, *centred sums of products]: the two columns behind each product."""


def merge_moments(first: Tensor, second: Tensor) -> Tensor:
    if first.is_cpu:
        # On so few numbers Python's arithmetic is ten times as fast as torch's.
        return first.new_tensor(_combine(first.tolist(), second.tolist()))
    return torch.stack(_combine(first.unbind(), second.unbind()))


def _combine(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    factors = _FACTORS[len(first)]
    start = len(first) - len(factors)
    rows = first[0] + second[0]
    share = second[0] / (rows + (rows == 0))
    weight = first[0] * share
    gaps = [second[place] - first[place] for place in range(1, start)]
    means = [first[place] + gap * share for place, gap in enumerate(gaps, 1)]
    products = [
        first[place] + second[place] + gaps[i] * weight * gaps[j]
        for place, (i, j) in enumerate(factors, start)
    ]
    return [rows, *means, *products]


def _moments(*columns: Tensor) -> Tensor:
    means, centred = [], []
    for values in columns:
        # Measured from a value of the data, a constant column has deviations of exactly zero.
        origin = values[0]
        shifted = values - origin
        offset = shifted.mean()
        means.append(origin + offset)
        centred.append(shifted.sub_(offset))
    products = [centred[i].dot(centred[j]) for i, j in _FACTORS[3 * len(columns)]]
    return torch.stack([columns[0].new_full((), len(columns[0])), *means, *products])


def _empty(length: int) -> State:
    return State([0.0] * length, reduce=merge_moments)


class Residuals(Statistic):
    """`moments` is [n, mean, centred sum of squares] of the targets."""

    def __init__(self) -> None:
        super().__init__({"squared_error": total(), "moments": _empty(3)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        target = target.double()
        errors = target - preds.double()
        return errors.dot(errors), _moments(target)


class Comoments(Statistic):
    """`moments` is [n, two means, two centred sums of squares, that of products], predictions first."""

    def __init__(self) -> None:
        super().__init__({"moments": _empty(6)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (_moments(preds.double(), target.double()),)
