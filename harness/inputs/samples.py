"""Takes a few values from each row of a batch, by which a row can be recognised without keeping it."""

from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""Its dimensions are the rows, the batch's columns, and the values taken."""

BEYOND_CHANCE = 8
"""Ranks whose rows are equal one for one, and change this often from row to row, are not so by chance."""
_VALUES = 8
_CLOSE = 0.02
"""A model's outputs for one row may differ by this share from batch to batch, as in half precision."""


def sample_rows(batch: Any, rows: int, *, flattened: int = 1) -> Samples:
    """Sample each tensor, array or list in `batch` that has `flattened` entries for each of `rows` rows."""
    columns = [_sample(column, rows) for column in row_columns(batch, rows * flattened)] if rows else []
    return np.stack(columns, axis=1) if columns else np.zeros((rows, 0, _VALUES), np.float32)


def joined(samples: list[Samples]) -> Samples:
    """Join the samples of several batches. If their columns differ, none of those can be compared."""
    columns = {one.shape[1] for one in samples if len(one)}
    kept = columns.pop() if len(columns) == 1 else 0
    return np.concatenate([one[:, :kept].reshape(len(one), kept, one.shape[2]) for one in samples])


def alike(first: Samples, second: Samples) -> bool:
    """Tell whether these could be the same rows: whole numbers are equal, and the others close."""
    if first.shape != second.shape:
        return False
    whole = ((first == np.round(first)) & (second == np.round(second))).all(axis=(0, 2), keepdims=True)
    allowed = np.where(whole, 0.0, _CLOSE * np.abs(first).max(axis=2, keepdims=True, initial=0.0))
    return bool((np.abs(first - second) <= allowed).all())


def changes(samples: Samples) -> int:
    """Count the rows that differ from the one before."""
    return int((samples[1:] != samples[:-1]).any(axis=(1, 2)).sum())


def row_columns(node: Any, length: int) -> Iterator[torch.Tensor]:
    """Yield as a tensor each part of a batch that has `length` entries. A text becomes a number."""
    if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
        node = torch.from_numpy(node.astype(np.float32))
    if isinstance(node, torch.Tensor):
        if (
            node.layout == torch.strided
            and not node.is_nested
            and node.shape[:1] == (length,)
            and node.numel()
        ):
            yield node.real if node.is_complex() else node
    elif isinstance(node, Mapping):
        yield from row_columns(list(node.values()), length)
    elif isinstance(node, list | tuple):
        if len(node) == length and all(isinstance(item, str | int | float) for item in node):
            yield torch.tensor([_number(item) for item in node], device="cpu")
        else:
            yield from (column for item in node for column in row_columns(item, length))


def _number(item: str | float) -> float:
    return float(crc32(item.encode(errors="replace")) >> 8 if isinstance(item, str) else item)


def _sample(column: torch.Tensor, rows: int) -> Samples:
    flat = column.detach().reshape(rows, -1)
    places = np.linspace(0, flat.shape[1] - 1, _VALUES).round().astype(int).tolist()
    values = flat[:, places].to("cpu", torch.float32)
    return values.nan_to_num(posinf=1e30, neginf=-1e30).numpy()
