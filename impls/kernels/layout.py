"""Describes where checked inputs lie in memory, as a `Batch` of common/batch.h, like cpp/layout.h."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..metrics.base import Kernel
from .structs import TYPES, BatchStruct, ColumnStruct


class Dimension(NamedTuple):
    """A dimension along which rows lie, with the stride of each input."""

    size: int
    first: int
    second: int


def class_dims(kernel: Kernel, tensors: Sequence[Tensor]) -> tuple[int | None, int | None]:
    """Return the dimension of the classes in the first input and in the last, or None where there is none."""
    if kernel.shapes == "matrices":
        return 1, 1
    if kernel.shapes == "tokens":
        return tensors[0].ndim - 1, None
    return (1 if tensors[0].ndim > tensors[-1].ndim else None), None


def row_dims(kernel: Kernel, tensors: Sequence[Tensor]) -> list[Dimension]:
    """Return the other dimensions, innermost first, and merged wherever the strides of both inputs allow.

    They are taken in the order of the first input's memory. Only images, whose pixels have neighbours, keep
    their dimensions apart and in order.
    """
    first, second = (
        [(one.shape[dim], one.stride(dim)) for dim in reversed(range(one.ndim)) if dim != class_dim]
        for one, class_dim in zip((tensors[0], tensors[-1]), class_dims(kernel, tensors), strict=True)
    )
    dims = [Dimension(size, a, b) for (size, a), (_, b) in zip(first, second, strict=True)]
    if kernel.shapes == "images":
        return dims
    merged: list[Dimension] = []
    for dim in sorted((dim for dim in dims if dim.size != 1), key=lambda dim: dim.first or dim.second):
        inner = merged[-1] if merged else None
        if inner and (dim.first, dim.second) == (inner.size * inner.first, inner.size * inner.second):
            merged[-1] = inner._replace(size=inner.size * dim.size)
        else:
            merged.append(dim)
    return merged or [Dimension(1, 1, 1)]


def describe(batch: BatchStruct, kernel: Kernel, tensors: Sequence[Tensor]) -> None:
    """Fill in the fields that depend on the inputs. A single input is both columns."""
    sizes, *strides = zip(*row_dims(kernel, tensors), strict=True)
    classes = class_dims(kernel, tensors)
    batch.first, batch.second = (
        ColumnStruct(one.data_ptr(), TYPES[one.dtype], 0 if dim is None else one.stride(dim), steps)
        for one, dim, steps in zip((tensors[0], tensors[-1]), classes, strides, strict=True)
    )
    batch.rows, batch.dims, batch.sizes = math.prod(sizes), len(sizes), sizes
    if classes[0] is not None:
        batch.has_scores, batch.classes = True, tensors[0].shape[classes[0]]
