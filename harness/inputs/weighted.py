"""Weighted inputs: (N,) real values and their (N,) weights."""

import numpy as np
from numpy.random import Generator

from .common import as_bools, largest_last, one_infinite, some_zeros, with_sentinels
from .kind import (
    Change,
    Columns,
    InputKind,
    LongStream,
    Params,
    Perturbations,
    Readout,
    Tensor,
)


class WeightedInputs(InputKind):
    name = "weighted"
    columns = ("values", "weights")
    unbounded = 2

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        return rng.normal(2, 1, rows), rng.uniform(0.1, 2, rows)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        values = rng.normal(2 + 3 * tilt, 1, rows).round(3)
        return values, (rng.uniform(0.1, 2, rows) * (1 + 2 * tilt)).round(3)

    def readout(self, classes: Tensor) -> Readout:
        from torch.nn.functional import cross_entropy as loss

        weights = 1 + (classes.float() + 1) / len(classes)
        return lambda logits, labels: (loss(logits.float(), labels, reduction="none"), weights[labels])

    def shift(self, offset: float) -> Change:
        return lambda values, weights: (values + offset, weights)

    def perturbations(self) -> Perturbations:
        return super().perturbations() | {
            "zero-weights": [lambda values, weights: (values, 0 * weights), some_zeros],
            "exact-in-half": [lambda values, weights: ((10 * values).round(), (12 * weights).round() + 5)],
            "infinite": [one_infinite(1)],
            "integers": [
                lambda *columns: tuple(np.clip(20 * one, 1, 255).astype(np.uint8) for one in columns)
            ],
            "bools": [as_bools(0), as_bools(1)],
            "sentinels": [with_sentinels],
            "extreme-last": [largest_last],
        }

    def long_stream(self, params: Params) -> LongStream:
        return LongStream(([1.0], [1.0]), ([1.0], [0.5]), [([1.0], [1.0]), ([0.0], [1.0])])

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        return set()
