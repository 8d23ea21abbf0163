"""Rows and expected values as Python source."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...catalog import Expectation
from ...catalog.references.classification import AnyTieBreak
from ...catalog.references.examples import AnySelection
from ..program import Rows, Update

_SPARSE_FROM = 150


def arguments(update: Update, device: str) -> str:
    """What goes between the brackets of `update()`."""
    moved = "" if device == "cpu" else ".to(device)"
    tensors = [
        _tensor(column, update.dtype if column.dtype.kind == "f" else "int64") + moved
        for column in update.rows.columns
    ]
    if (update.rows.copies == 1).all():
        return ", ".join(tensors)
    return f"*runs({update.rows.copies.tolist()}, {', '.join(tensors)})"


def check(result: str, expectation: Expectation, rows: Rows) -> str:
    """An expression that says what is wrong with the value of the expression `result`, if anything."""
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
    chosen = rows.take(np.isin(rows.columns[0].astype(np.float64), losses))
    columns = Rows(chosen.columns, np.minimum(chosen.copies, len(losses))).expand()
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
    """Each number with the fewest digits that its own type reads back exactly."""
    if np.ndim(array):
        return f"[{', '.join(map(_listed, array))}]"
    return str(np.asarray(array)[()]).replace("nan", "torch.nan").replace("inf", "torch.inf")
