"""Regression inputs: (N,) predictions and (N,) targets, both real numbers."""

from functools import partial

import numpy as np
from numpy.random import Generator

from .common import (
    as_bools,
    largest_last,
    one_infinite,
    one_nan,
    sentinel_values,
    softmax,
    some_zeros,
    sort_by,
)
from .kind import (
    Array,
    Columns,
    InputKind,
    LongStream,
    Params,
    Perturbations,
    Readout,
    Tensor,
)


class RegressionInputs(InputKind):
    name = "regression"
    unbounded = 2

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        target = rng.uniform(1, 5, rows)
        return target * rng.lognormal(0.05, 0.2, rows), target

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        target = (rng.uniform(1, 5, rows) + 3 * tilt).round(3)
        preds = (target * rng.lognormal(0.05 + 0.1 * tilt, 0.1 + 0.2 * tilt, rows)).round(3)
        return np.where(preds == target, preds + 0.125, preds), target

    def without_ties(self, rng: Generator, *columns: Array) -> Columns:
        return tuple(column + rng.integers(500, size=len(column)) / 1e6 for column in columns)

    def readout(self, classes: Tensor) -> Readout:
        ordinal = classes.float() + 1  # From 1, since some regression metrics divide by the target.
        return lambda logits, labels: (softmax(logits) @ ordinal, ordinal[labels])

    def perturbations(self) -> Perturbations:
        return super().perturbations() | {
            "negative": [lambda preds, target: (-preds, -target)],
            "nan": [one_nan(1), one_nan(-1)],
            "infinite": [one_infinite(1), one_infinite(-1)],
            "integers": [
                partial(_integers, *each) for each in ((np.uint8, 1), (np.int16, 150), (np.int32, 10_000))
            ],
            "bools": [as_bools(0, 1), as_bools(1)],
            "sentinels": [partial(_sentinels, column) for column in (0, 1)],
            "sorted": [sort_by(1)],
            "constant-target": [lambda preds, target: (preds, np.ones_like(target))],
            "exact-in-half": [_whole_numbers],
            "extreme-last": [largest_last],
            "perfect": [lambda preds, target: (target, target)],
            "zeros": [some_zeros],
        }

    def for_custom_metrics(self) -> Perturbations:
        return super().for_custom_metrics() | {
            # No regression metric of the catalogue goes by ranks, but a user's may.
            "ties": [lambda preds, target: (preds.round() + 0.25, target.round())],
            "integers": [partial(_integers, np.uint8, 1)],
            "perfect": [],
            "zeros": [],
        }

    def long_stream(self, params: Params) -> LongStream:
        # Twice the repeats, since a root halves an error and a sum of ratios does not lose all of each term.
        return LongStream(([2.0, 5.0], [1.0, 4.0]), ([2.25], [2.0]), [([4.0], [3.0]), ([4.0], [4.0])], 4000)


def _whole_numbers(preds: Array, target: Array) -> Columns:
    """Map to whole numbers below 256, so that they and their differences are exact in both half types."""
    error, target = preds - target, 60 + 12 * target
    return (target + np.sign(error) * np.minimum(15 + 25 * abs(error), 50)).round(), target.round()


def _integers(dtype: type, factor: int, preds: Array, target: Array) -> Columns:
    """Map to integers that fit the type, and whose squared differences do not."""
    return tuple((column * factor).astype(dtype) for column in _whole_numbers(preds, target))


def _sentinels(which: int, *columns: Array) -> Columns:
    """Put sentinels in one column, and in the other values that make these rows' errors the largest."""
    values = sentinel_values(len(columns[0]))
    columns[which][: len(values)], columns[1 - which][: len(values)] = values, values + 6.5
    return columns
