"""Centred moments, merged by the pairwise formula of Chan, Golub and LeVeque.

Raw sums of squares cancel when the mean is far from zero, and centred ones do not.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_FACTORS = {3: ((0, 0),), 6: ((0, 0), (1, 1), (0, 1))}
"""Maps the length of a state [n, *means, *centred sums of products] to the two columns of each product."""


def merge_moments(first: Tensor, second: Tensor) -> Tensor:
    if first.is_cpu and not torch.compiler.is_compiling():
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


def measure_moments(*columns: Tensor) -> Tensor:
    """Return [n, *means, *centred sums of products] of one or two float64 columns."""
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
