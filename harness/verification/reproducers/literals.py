"""Writes batches and expected values as Python source."""

import io
from collections.abc import Mapping
from keyword import iskeyword
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...catalog import Expectation
from ...catalog.expectation import Either
from ...catalog.references.classification import AnyTieBreak
from ...catalog.references.examples import AnySelection
from ...inputs.batch import Batch, Rows, arguments, count_bytes
from ...inputs.tensors import to_numpy, to_tensors
from ...oracle.expectations import AnyOrder, AnyValue, Both
from ..program import Update, join_updates

_SPARSE_FROM = 150
_LONGEST_LITERAL = 20_000
_MOST_BYTES = 8 << 20
"""A larger batch is not even tried as a literal."""


class BatchWriter:
    """Writes batches as source. One that is too large to read is kept for a file instead."""

    def __init__(self, device: str) -> None:
        self.stored: list[Batch] = []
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


def check(result: str, expectation: Expectation, updates: list[Update]) -> str:
    """Write an expression that says what is wrong with the value of the expression `result`, if anything."""
    if isinstance(expectation, Both):
        return check(result, expectation.reference, updates)
    if isinstance(expectation, Either):
        second, first = (check("x", one, updates) for one in (expectation.second, expectation.first))
        return f"(lambda x: {second} and {first})({result})"
    if isinstance(expectation, AnyValue):
        return f"unchecked({result})"
    if isinstance(expectation, AnyOrder) and expectation.others:
        in_each_order = (check("x", one, updates) for one in expectation.alternatives())
        return f"(lambda x: {' and '.join(in_each_order)})({result})"
    if isinstance(expectation, AnySelection) and (rows := join_updates(updates)) is not None:
        return f"not_examples({result}, {_eligible(expectation.value['loss'], rows)})"
    if isinstance(expectation, AnyTieBreak) and expectation.least < expectation.most:
        bounds = f"{expectation.least}, {expectation.most}, {expectation.rows}"
        return f"not_a_share({result}, {bounds}, rtol={expectation.tolerance!r})"
    return _mismatch(result, expectation.value, expectation.scale, expectation.tolerance)


def check_against(result: str, other: str, expectation: Expectation) -> str:
    """Like `check`, but the expected value is that of the expression `other`, within the same tolerance."""
    return _mismatch(result, expectation.value, expectation.scale, expectation.tolerance, other)


def _mismatch(result: str, value: Any, scale: Any, tolerance: float, other: str = "") -> str:
    if isinstance(value, Mapping):
        scales = scale if isinstance(scale, Mapping) else dict.fromkeys(value, scale)
        checks = {
            key: _mismatch("x", value[key], scales[key], tolerance, other and f"{other}[{key!r}]")
            for key in value
        }
        return f"keyed({result}, {{{', '.join(f'{key!r}: lambda x: {one}' for key, one in checks.items())}}})"
    value = np.asarray(value)
    expected = other or (
        _listed(value) if 0 < value.size < _SPARSE_FROM else _tensor(value.astype(float), "float64")
    )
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
