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


def relabelled(label: int) -> list[Change]:
    """Return changes that give this label to every third row, and to all rows."""
    return [
        lambda first, labels, step=step: (first, np.where(np.arange(len(labels)) % step, labels, label))
        for step in (3, 1)
    ]


def one_infinite(sign: int) -> Change:
    def change(first: Array, *others: Array) -> Columns:
        first[len(first) // 2] = sign * np.inf
        return first, *others

    return change


def sentinel_values(rows: int) -> Array:
    """Return numbers that code often reserves to mean "no value", for at most half of the rows."""
    return np.array([-1.0, -100.0, 255.0, -999.0, 9999.0])[: rows // 2]


def with_sentinels(first: Array, *others: Array) -> Columns:
    values = sentinel_values(len(first))
    first[: len(values)] = values
    return first, *others


def labels_as(dtype: type) -> Change:
    return lambda first, labels: (first, labels.astype(dtype))
