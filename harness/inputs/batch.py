"""Walks, cuts and joins batches, whatever their structure. torch is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Batch = tuple[Any, ...] | dict[str, Any]
"""The arguments of one `update()`, by position or by keyword. Leaves are tensors, arrays, numbers or text."""


def call(function: Callable[..., Any], batch: Batch) -> Any:
    return function(**batch) if isinstance(batch, dict) else function(*batch)


def arguments(batch: Batch) -> tuple[Any, ...]:
    return tuple(batch.values()) if isinstance(batch, dict) else batch


def map_arguments(function: Callable[[Any], Any], batch: Batch) -> Batch:
    if isinstance(batch, dict):
        return {name: function(argument) for name, argument in batch.items()}
    return tuple(map(function, batch))


def map_leaves(function: Callable[..., Any], *trees: Any, into_lists: bool = True) -> Any:
    """Apply `function` to the matching leaves of trees that have one structure."""
    from ..torch_internals import tree_map

    def visit(*found: Any) -> Any:
        if isinstance(found[0], Mapping):  # torch takes a class that it does not know for a leaf.
            return map_leaves(function, *map(dict, found), into_lists=into_lists)
        return function(*found)

    return tree_map(visit, *trees, is_leaf=None if into_lists else lambda node: isinstance(node, list))


def leaves(tree: Any, *, into_lists: bool = True) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree, into_lists=into_lists)
    return found


def count_bytes(tree: Any) -> int:
    return sum(
        len(one) if isinstance(one, str | bytes) else getattr(one, "nbytes", 8) for one in leaves(tree)
    )


def count_rows(batch: Batch) -> int | None:
    """Return the first dimension that the arguments share, or None. A lone number or text is in every row."""
    lengths = set()
    for argument in arguments(batch):
        parts = leaves(argument, into_lists=False)
        if len(parts) > 1 or _has_rows(parts[0] if parts else None):
            lengths |= {len(part) if _has_rows(part) else None for part in parts}
    return lengths.pop() if len(lengths) == 1 else None


def _has_rows(part: Any) -> bool:
    return isinstance(part, list) or getattr(part, "ndim", 0) > 0


def concatenate(batches: Sequence[Batch]) -> Any:
    """Join batches that differ only in their rows. Raise `ValueError` if they differ in anything else."""

    def join(first: Any, *others: Any) -> Any:
        if isinstance(first, list):
            return list(chain(first, *others))
        if isinstance(first, np.ndarray) and first.ndim:
            return np.concatenate([first, *others])
        if not _has_rows(first) and all(bool(other == first) for other in others):
            return first
        if not _has_rows(first) or any(other.shape[1:] != first.shape[1:] for other in others):
            raise ValueError("the batches differ in more than their number of rows")
        return import_module("torch").cat([first, *others])

    return map_leaves(join, *batches, into_lists=False)


def fewest_batches(batches: list[Batch]) -> list[Batch]:
    """Join each batch to the one before it, where their shapes allow."""
    joined = batches[:1]
    for batch in batches[1:]:
        try:
            joined[-1] = concatenate([joined[-1], batch])
        except ValueError:
            joined.append(batch)
    return joined


def join_rows(batches: Sequence[Batch]) -> Any:
    """Join NumPy batches for a reference. An argument whose shape changes becomes a list of its rows."""
    counts = [1 if (count := count_rows(batch)) is None else count for batch in batches]

    def join(*parts: Any) -> Any:
        if not _has_rows(parts[0]):
            repeated = [part for part, count in zip(parts, counts, strict=True) for _ in range(count)]
            return repeated if isinstance(parts[0], str | bytes | None) else np.array(repeated)
        if isinstance(parts[0], list) or len({part.shape[1:] for part in parts}) > 1:
            return list(chain(*parts))
        return np.concatenate(parts)

    return map_leaves(join, *batches, into_lists=False)


@dataclass(frozen=True, eq=False)
class Rows:
    """Names the rows of a dataset that make up a batch. They can be dropped or moved without being read."""

    dataset: Batch
    """A batch with all the rows to choose from."""
    indices: NDArray[np.int64]
    copies: NDArray[np.int64]
    """How often each of those rows is repeated, so that a million rows are cheap to send and write down."""
    whole: bool = False
    """Whether the dataset cannot be cut, and so counts as a single row."""

    @classmethod
    def of(cls, dataset: Batch, copies: Any = 1, *, split: bool = True) -> Rows:
        """Name every row of `dataset`. `copies` is one number, or one for each row."""
        shared = count_rows(dataset) if split else None
        count = 1 if shared is None else shared
        return cls(dataset, np.arange(count), np.broadcast_to(copies, count).astype(np.int64), shared is None)

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        return int(self.copies.sum())

    def select(self, places: slice | Sequence[int] | NDArray[Any]) -> Rows:
        """Keep the rows at these places of `indices`."""
        return replace(self, indices=self.indices[places], copies=self.copies[places])

    def listed(self) -> Any:
        """Read each named row once."""
        return self._read(self.indices)

    def expand(self) -> Any:
        """Read the batch, with each row as often as it is repeated."""
        return self._read(np.repeat(self.indices, self.copies))

    def _read(self, indices: NDArray[np.int64]) -> Any:
        def take(part: Any) -> Any:
            if isinstance(part, list):
                return [part[index] for index in indices]
            return part[indices] if _has_rows(part) else part

        return self.dataset if self.whole else map_leaves(take, self.dataset, into_lists=False)
