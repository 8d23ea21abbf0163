"""Writes batches and expected values as Python source."""

import io
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from keyword import iskeyword
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...inputs.batch import Batch, arguments, count_bytes
from ...inputs.tensors import to_numpy, to_tensors
from ...judge.values import is_text
from ..program import Update

_SPARSE_FROM = 150
_LONGEST_LITERAL = 20_000
_MOST_BYTES = 8 << 20
"""A larger batch is not even tried as a literal."""


class BatchWriter:
    """Writes batches as source. One that is too large to read is kept for a file instead."""

    def __init__(self, device: str) -> None:
        self.stored: list[Batch] = []
        self.classes: set[type] = set()
        """The classes of the expectations that have been written."""
        self._moved = "" if device == "cpu" else ".to(device)"

    def arguments(self, update: Update, *, keywords: bool) -> str:
        """Write what goes between the brackets of `update()`. Without `keywords`, all goes by position."""
        drawn = update.dtype is not None and all(isinstance(one, np.ndarray) for one in update.rows.dataset)
        batch = update.rows.listed() if drawn else update.rows.expand()
        batch = to_tensors(batch if keywords else arguments(batch), update.dtype, "cpu")
        text = self._source(batch) if count_bytes(batch) < _MOST_BYTES else ""
        if not 0 < len(text) <= _LONGEST_LITERAL:
            self.stored.append(batch)
            text = f"{'**' if isinstance(batch, dict) else '*'}stored_batch({len(self.stored) - 1}, device)"
        repeated = drawn and (update.rows.copies > 1).any()
        return f"*runs({update.rows.copies.tolist()}, {text})" if repeated else text

    def file(self) -> bytes:
        torch.save(self.stored, content := io.BytesIO())
        return content.getvalue()

    def _source(self, batch: Batch) -> str:
        if isinstance(batch, tuple):
            return ", ".join(map(self._literal, batch))
        if all(name.isidentifier() and not iskeyword(name) for name in batch):
            return ", ".join(f"{name}={self._literal(value)}" for name, value in batch.items())
        return f"**{self._literal(batch)}"

    def _literal(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self._literal(part)}" for key, part in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self._literal(part)}, ' for part in value).rstrip()})"
        if isinstance(value, torch.Tensor):
            return _tensor(to_numpy(value), str(value.dtype).removeprefix("torch.")) + self._moved
        if isinstance(value, np.ndarray | np.generic):
            flat = self._literal(np.ravel(value).tolist())
            return f"np.array({flat}, {str(value.dtype)!r}).reshape({value.shape})[()]"
        return (
            f"float({str(value)!r})" if isinstance(value, float) and not np.isfinite(value) else repr(value)
        )


def expression(value: Any, classes: set[type]) -> str:
    """Write an expectation, or a part of one. `classes` gains those of ours that the text names."""
    if is_dataclass(value):
        classes.add(type(value))
        given = (one.name for one in fields(value) if not _is_default(getattr(value, one.name), one))
        settings = (f"{name}={expression(getattr(value, name), classes)}" for name in given)
        return f"{type(value).__name__}({', '.join(settings).removeprefix('value=')})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {expression(one, classes)}" for key, one in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({''.join(f'{expression(part, classes)}, ' for part in value).rstrip()})"
    if not isinstance(value, np.ndarray | np.generic | float):
        return repr(value)
    array = np.asarray(value)
    if is_text(array):
        return f"np.array({array.tolist()!r}, object)"
    if array.size >= _SPARSE_FROM or not array.size:
        return f"{_tensor(array, str(array.dtype))}.numpy()"
    return f"np.array({_listed(array)})" if array.ndim else _listed(array)


def _is_default(value: Any, field: Field[Any]) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return isinstance(value, str | float | dict) and bool(value == default)


def _tensor(array: NDArray[Any], dtype: str) -> str:
    if not array.size:
        return f"torch.empty({array.shape}, dtype=torch.{dtype})"
    values, counts = np.unique(array, return_counts=True)
    sparse = array.size >= _SPARSE_FROM and counts.max() > 0.6 * array.size
    if sparse and array.dtype.kind != "c" and not np.isnan(values).any():  # unique() loses a NaN's sign.
        fill, flat = values[counts.argmax()], array.ravel()
        others = ", ".join(f"{index}: {_listed(flat[index])}" for index in np.flatnonzero(flat != fill))
        return f"filled({array.shape}, {_listed(fill)}, {{{others}}}, torch.{dtype})"
    typed = "" if dtype in ("float32", "int64", "bool") else f", dtype=torch.{dtype}"
    return f"torch.tensor({_listed(array)}{typed})"


def _listed(array: Any) -> str:
    """Write each number with the fewest digits that its own type reads back exactly."""
    if np.ndim(array):
        return f"[{', '.join(map(_listed, array))}]"
    if np.asarray(array).dtype.kind == "f" and np.isnan(array) and np.signbit(array):
        return "-torch.nan"
    return str(np.asarray(array)[()]).replace("nan", "torch.nan").replace("inf", "torch.inf")
