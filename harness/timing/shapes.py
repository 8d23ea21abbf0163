"""Reads the shapes of the batches that a metric was given, for the report's titles."""

from collections.abc import Iterable

from ..inputs.batch import Batch, leaves
from ..store.shapes import InputShape, merge_shapes

Seen = tuple[tuple[int, ...], str]
"""The sizes and the type of one input."""


def first_input(batch: Batch) -> Seen | None:
    """Describe the first tensor, array or list in a batch. Return None if it has only numbers and texts."""
    for part in leaves(batch, into_lists=False):
        if isinstance(part, list):
            return (len(part),), ""
        if getattr(part, "ndim", 0):
            return tuple(part.shape), str(part.dtype).removeprefix("torch.")
    return None


def as_ranges(inputs: Iterable[Seen | None]) -> list[InputShape]:
    return merge_shapes(
        InputShape(sizes=tuple(zip(sizes, sizes, strict=True)), dtype=dtype)
        for sizes, dtype in filter(None, set(inputs))
    )
