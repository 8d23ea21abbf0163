"""Writes batches and expected values as Python source."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...catalog import Expectation
from ...catalog.references.classification import AnyTieBreak
from ...catalog.references.examples import AnySelection
from ...inputs.batch import Batch, Rows
from ...inputs.tensors import to_tensors
from ..program import Update

_SPARSE_FROM = 150
_LONGEST_LITERAL = 20_000


class BatchWriter:
    """Writes batches as source. One that is large, or more than plain tensors, is kept for a file instead."""

    def __init__(self, device: str) -> None:
        self.stored: list[Batch] = []
        self._moved = "" if device == "cpu" else ".to(device)"

    def arguments(self, update: Update) -> str:
        """Write what goes between the brackets of `update()`."""
        listed, copies = update.rows.listed(), update.rows.copies
        if not all(isinstance(part, np.ndarray) for part in listed):
            return self._store(update.rows.expand(), update.dtype)
        text = ", ".join(
            _tensor(part, update.dtype if part.dtype.kind == "f" else part.dtype.name) + self._moved
            for part in listed
        )
        if len(text) > _LONGEST_LITERAL:
            text = self._store(listed, update.dtype)
        return text if (copies == 1).all() else f"*runs({copies.tolist()}, {text})"

    def file(self) -> bytes:
        torch.save(self.stored, content := io.BytesIO())
        return content.getvalue()

    def _store(self, batch: Batch, dtype: str) -> str:
        self.stored.append(to_tensors(batch, dtype, "cpu"))
        return f"*stored_batch({len(self.stored) - 1}, device)"


def check(result: str, expectation: Expectation, rows: Rows) -> str:
    """Write an expression that says what is wrong with the value of the expression `result`, if anything."""
    if isinstance(expectation, AnySelection):
        return f"not_examples({result}, {_eligible(expectation.value['loss'], rows)})"
    if isinstance(expectation, AnyTieBreak) and expectation.least < expectation.most:
        bounds = f"{expectation.least}, {expectation.most}, {expectation.rows}"
        return f"not_a_share({result}, {bounds}, rtol={expectation.tolerance!r})"
    return _mismatch(result, expectation.value, expectation.scale, expectation.tolerance)


def _mismatch(result: str, value: Any, scale: Any, tolerance: float) -> str:
    if isinstance(value, Mapping):
        scales = scale if isinstance(scale, Mapping) else dict.fromkeys(value, scale)
        checks = (f"{key!r}: lambda x: {_mismatch('x', value[key], scales[key], tolerance)}" for key in value)
        return f"keyed({result}, {{{', '.join(checks)}}})"
    value = np.asarray(value)
    expected = _listed(value) if 0 < value.size < _SPARSE_FROM else _tensor(value.astype(float), "float64")
    if value.dtype.kind != "f":
        return f"mismatch({result}, {expected})"
    atol = np.asarray(tolerance * np.where(np.isfinite(scale), scale, 0.0), dtype=np.float32)
    return (
        f"mismatch({result}, {expected}, rtol={tolerance!r}{f', atol={_listed(atol)}' if atol.any() else ''})"
    )


def _eligible(losses: NDArray[Any], rows: Rows) -> str:
    chosen = rows.select(np.isin(rows.listed()[0].astype(np.float64), losses))
    columns = Rows.of(chosen.listed(), np.minimum(chosen.copies, len(losses))).expand()
    flat = np.hstack([column.reshape(len(column), -1) for column in columns])
    return f"{_listed(losses.astype(np.float32))}, {columns[1].shape[1:]}, {_listed(flat.astype(np.float32))}"


def _tensor(array: NDArray[Any], dtype: str) -> str:
    if not array.size:
        return f"torch.empty({array.shape}, dtype=torch.{dtype})"
    values, counts = np.unique(array, return_counts=True)
    if array.size >= _SPARSE_FROM and counts.max() > 0.6 * array.size:
        fill, flat = values[counts.argmax()], array.ravel()
        others = ", ".join(f"{index}: {_listed(flat[index])}" for index in np.flatnonzero(flat != fill))
        return f"filled({array.shape}, {_listed(fill)}, {{{others}}}, torch.{dtype})"
    typed = "" if dtype in ("float32", "int64") else f", dtype=torch.{dtype}"
    return f"torch.tensor({_listed(array)}{typed})"


def _listed(array: Any) -> str:
    """Write each number with the fewest digits that its own type reads back exactly."""
    if np.ndim(array):
        return f"[{', '.join(map(_listed, array))}]"
    return str(np.asarray(array)[()]).replace("nan", "torch.nan").replace("inf", "torch.inf")
