"""The changes and draws that several input kinds share."""

import numpy as np
from numpy.random import Generator

from .kind import Array, Change, Columns, Tensor


def sort_by(key: int) -> Change:
    return lambda *columns: tuple(column[np.argsort(columns[key], kind="stable")] for column in columns)


def round_to_quarters(first: Array, *others: Array) -> Columns:
    return (first * 4).round() / 4, *others


def largest_last(first: Array, *others: Array) -> Columns:
    """Put an extreme value in the last row, so that even a maximum shows whether that row was read."""
    first[-1] = first.max() + 20
    return first, *others


def share_of_rows(rng: Generator, rows: int, share: float) -> Array:
    """Pick `share` of the rows to within one, so that two batches cannot come out alike by chance."""
    return rng.permutation((np.arange(rows) + rng.random()) < rows * share)


def softmax(logits: Tensor) -> Tensor:
    """Compute in float32, as losses are, whatever type autocast gave the logits."""
    import torch

    return logits.softmax(1, dtype=torch.float32)


def some_zeros(first: Array, second: Array) -> Columns:
    first[::3], second[::4] = 0, 0
    return first, second
