"""The changes and draws that several input kinds share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .kind import Array, Change, Columns, Params, Tensor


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

    def relabel(step: int, first: Array, labels: Array) -> Columns:
        return first, np.where(np.arange(labels.size).reshape(labels.shape) % step, labels, label)

    return [partial(relabel, step) for step in (3, 1)]


def some_ignored(rng: Generator, labels: Array, params: Params) -> Array:
    """Give a tenth of the labels the value of `ignore_index`, if that is among the parameters."""
    label = params.get("ignore_index")
    return np.where(rng.random(labels.shape) < 0.1, label, labels) if isinstance(label, int) else labels


def one_infinite(sign: int) -> Change:
    def change(first: Array, *others: Array) -> Columns:
        first[len(first) // 2] = sign * np.inf
        return first, *others

    return change


def one_nan(sign: int) -> Change:
    """With -1 the NaN has its sign bit set, as that of 0 / 0 has on x86. CUDA sorts such a NaN first."""

    def change(first: Array, *others: Array) -> Columns:
        first[len(first) // 2] = np.copysign(np.nan, sign)
        return first, *others

    return change


def as_bools(*places: int) -> Change:
    """Return the change that makes bools of the columns at these places: odd labels, or the larger values."""

    def to_bools(column: Array) -> Array:
        return np.asarray(column > np.median(column) if column.dtype.kind == "f" else column % 2 == 1)

    return lambda *columns: tuple(to_bools(one) if at in places else one for at, one in enumerate(columns))


def sentinel_values(rows: int) -> Array:
    """Return numbers that code often reserves to mean "no value", for at most half of the rows."""
    return np.array([-1.0, -100.0, 255.0, -999.0, 9999.0])[: rows // 2]


def with_sentinels(first: Array, *others: Array) -> Columns:
    values = sentinel_values(len(first))
    first[: len(values)] = values
    return first, *others


def labels_as(dtype: type) -> Change:
    return lambda first, labels: (first, labels.astype(dtype))


def same_shape(names: Sequence[str], first: Any, second: Any) -> tuple[Any, Any]:
    """Check two arrays or tensors of one shape. One may have a second dimension of 1 that the other lacks."""
    first, second = without_channel(first, second.ndim), without_channel(second, first.ndim)
    if first.shape != second.shape:
        raise UsageError(
            f"{names[0]} has shape {tuple(first.shape)} and {names[1]} has {tuple(second.shape)}, "
            "but they must have the same shape"
        )
    return first, second


def without_channel(column: Any, ndim: int) -> Any:
    """Drop a second dimension of size 1, if that leaves `ndim` dimensions."""
    return column[:, 0] if column.ndim == ndim + 1 > 1 and column.shape[1] == 1 else column
