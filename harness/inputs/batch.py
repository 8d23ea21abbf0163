"""Walks, cuts and joins batches, whatever their structure. torch is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Batch = tuple[Any, ...]
"""The arguments of one `update()`. Its leaves are tensors or arrays, numbers and strings."""


def map_leaves(function: Callable[..., Any], *trees: Any, into_lists: bool = True) -> Any:
    """Apply `function` to the matching leaves of trees that have one structure."""
    from torch.utils._pytree import tree_map

    def visit(*found: Any) -> Any:
        if isinstance(found[0], Mapping):  # torch takes a class that it does not know for a leaf.
            return map_leaves(function, *map(dict, found), into_lists=into_lists)
        return function(*found)

    return tree_map(visit, *trees, is_leaf=None if into_lists else lambda node: isinstance(node, list))


def leaves(tree: Any, *, into_lists: bool = True) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree, into_lists=into_lists)
    return found


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join NumPy batches, of which there is at least one, into one batch of all their rows."""

    def join(*parts: Any) -> Any:
        return list(chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)

    return tuple(map_leaves(join, *batches, into_lists=False))


@dataclass(frozen=True, eq=False)
class Rows:
    """Names the rows of a dataset that make up a batch. They can be dropped or moved without being read."""

    dataset: Batch
    """A NumPy batch with all the rows to choose from."""
    indices: NDArray[np.int64]
    copies: NDArray[np.int64]
    """How often each of those rows is repeated, so that a million rows are cheap to send and write down."""

    @classmethod
    def of(cls, dataset: Batch, copies: Any = 1) -> Rows:
        """Name every row of `dataset`. `copies` is one number, or one for each row."""
        count = len(leaves(dataset, into_lists=False)[0])
        return cls(dataset, np.arange(count), np.broadcast_to(copies, count).astype(np.int64))

    def __len__(self) -> int:
        return int(self.copies.sum())

    def select(self, places: slice | Sequence[int] | NDArray[Any]) -> Rows:
        """Keep the rows at these places of `indices`."""
        return Rows(self.dataset, self.indices[places], self.copies[places])

    def listed(self) -> Batch:
        """Read each named row once."""
        return self._read(self.indices)

    def expand(self) -> Batch:
        """Read the batch, with each row as often as it is repeated."""
        return self._read(np.repeat(self.indices, self.copies))

    def _read(self, indices: NDArray[np.int64]) -> Batch:
        def take(part: Any) -> Any:
            return [part[index] for index in indices] if isinstance(part, list) else part.take(indices, 0)

        return tuple(map_leaves(take, self.dataset, into_lists=False))
