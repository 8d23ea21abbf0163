"""Define the record of the shapes that a metric was given."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from .record import Record


class InputShape(Record):
    """The shapes of the first argument of `update()`, over batches that have one number of dimensions."""

    sizes: Annotated[tuple[tuple[int, int], ...], Field(min_length=1)]
    """The least and the greatest size of each dimension. A list of texts or objects has its length alone."""
    dtype: str = ""
    """Empty where the argument is not a tensor or an array."""


def merge_shapes(shapes: Iterable[InputShape]) -> list[InputShape]:
    """Join the shapes that have the same type and number of dimensions into one with wider ranges."""
    alike: dict[tuple[int, str], list[tuple[tuple[int, int], ...]]] = {}
    for shape in shapes:
        alike.setdefault((len(shape.sizes), shape.dtype), []).append(shape.sizes)
    return [
        InputShape(sizes=tuple(map(_widest, zip(*found, strict=True))), dtype=dtype)
        for (_, dtype), found in sorted(alike.items())
    ]


def _widest(ranges: Iterable[tuple[int, int]]) -> tuple[int, int]:
    least, greatest = zip(*ranges, strict=True)
    return min(least), max(greatest)
