"""Cuts a large batch into pieces, so that drawing, hashing or judging it needs little further memory."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from .kind import InputKind

PIECE_ELEMENTS = 1 << 22


def pieces(kind: InputKind, columns: Sequence[Any]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Yield views that cover the arrays or tensors once, each as `InputKind.by_position` returns them."""
    return cut(*kind.by_position(columns))


def flat_pieces(kind: InputKind, columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield the pieces with each position as a row, or else as whole rows."""
    for views, dims in pieces(kind, columns) if kind.positions_are_rows else cut(tuple(columns), 1):
        yield tuple(one.reshape(prod(one.shape[:dims]), *one.shape[dims:]) for one in views)


def cut(views: tuple[Any, ...], dims: int) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Cut arrays or tensors alike along their first `dims` dimensions, and say how many each piece keeps."""
    rows, row_size = len(views[0]), max(prod(one.shape[1:]) for one in views)
    if row_size > PIECE_ELEMENTS and dims > 1:
        for row in range(rows):
            yield from cut(tuple(one[row] for one in views), dims - 1)
    elif row_size:
        step = max(1, PIECE_ELEMENTS // row_size)
        for start in range(0, rows, step):
            yield tuple(one[start : start + step] for one in views), dims
