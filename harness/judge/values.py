"""Brings whatever `compute()` or a reference returns to one form: an array, or dictionaries of arrays.

Text is held in arrays of type `object`. Reproducers embed this code, so it uses NumPy alone.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

Path = tuple[Any, ...]
"""The keys that lead to an entry. A value that is one array has the one path `()`."""
LeftOut = Mapping[Path, NDArray[np.bool_] | None]
"""The parts of a value that are not compared: all below a path, or the elements that a mask marks."""

_UNREADABLE = "<an object of type "


def value_of(result: Any) -> Any:
    """Copy a result. A list or a tuple becomes one array if it can, and otherwise a dictionary by position.

    An object that is neither a number nor text becomes a text that names its type, and None is dropped.
    """
    if is_dataclass(result) and not isinstance(result, type):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    if isinstance(result, Set):
        result = sorted(result, key=repr)
    if not isinstance(result, Mapping | list | tuple):
        return None if result is None else _array_of(result)
    items = result.items() if isinstance(result, Mapping) else enumerate(result)
    parts = {key if type(key) is int else f"{key}": value_of(part) for key, part in items}
    found = {key: part for key, part in parts.items() if part is not None}
    if parts and not found:
        return None
    if isinstance(result, Mapping) or len(found) < len(parts):
        return found
    if not found:
        return np.array([])
    if any(form_mismatch(part, found[0]) for part in found.values()):
        return found
    rows = [entries(part) for part in found.values()]  # A list of records becomes their columns.
    return map_entries(lambda path, _: np.stack([row[path] for row in rows]), found[0])


def _array_of(result: Any) -> Any:
    if isinstance(result, str | bytes):
        return np.array("".join(result) if isinstance(result, str) else repr(result), dtype=object)
    try:
        if hasattr(result, "detach"):
            result = result.detach().cpu()
            result = (result.float() if str(result.dtype) == "torch.bfloat16" else result).numpy(force=True)
        array = np.array(result)
        if array.dtype.kind == "c":
            return np.stack([array.real, array.imag], axis=-1)
        if array.dtype.kind in "biuf":
            return array
        if array.ndim or isinstance(result, np.ndarray):
            return value_of(array.tolist())
        if isinstance(result, Number):  # A Decimal, a Fraction or a very large integer.
            return np.array(result, dtype=np.float64)
    except Exception:  # Another library's conversion may raise anything.
        pass
    return np.array(f"{_UNREADABLE}{type(result).__name__}>", dtype=object)


def entries(value: Any, path: Path = ()) -> dict[Path, NDArray[Any]]:
    if not isinstance(value, Mapping):
        return {} if value is None else {path: np.asarray(value)}
    return {place: one for key, part in value.items() for place, one in entries(part, (*path, key)).items()}


def map_entries(function: Callable[[Path, NDArray[Any]], Any], value: Any, path: Path = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: map_entries(function, part, (*path, key)) for key, part in value.items()}
    return function(path, np.asarray(value))


def without(value: Any, left_out: LeftOut, path: Path = ()) -> Any:
    """Empty the entries that are left out, and set single elements that are left out to zero."""
    if path in left_out:
        mask = left_out[path]
        if mask is None or getattr(value, "shape", None) != mask.shape:
            return {}
        return np.where(mask, np.zeros_like(value), value)
    if not left_out or not isinstance(value, Mapping):
        return value
    parts = {key: without(part, left_out, (*path, key)) for key, part in value.items()}
    return {key: part for key, part in parts.items() if not isinstance(part, Mapping) or part}


def is_text(entry: NDArray[Any]) -> bool:
    return entry.dtype.kind == "O"


def unreadable(value: Any) -> list[Path]:
    """List the entries that stand for objects which are neither numbers nor text."""
    texts = {path: one for path, one in entries(value).items() if is_text(one) and one.size}
    return [path for path, one in texts.items() if all(text.startswith(_UNREADABLE) for text in one.flat)]


def all_nan(value: Any) -> bool:
    """Tell whether the value has no entry, or has numbers and all of them are NaN."""
    found = entries(value).values()
    numbers = [one for one in found if not is_text(one)]
    return not found or (bool(numbers) and all(one.size and np.isnan(one).all() for one in numbers))


def has_infinity(value: Any) -> bool:
    return any(one.dtype.kind == "f" and np.isinf(one).any() for one in entries(value).values())


def is_readable(value: Any) -> bool:
    """Tell whether the value has any numbers or text."""
    return len(unreadable(value)) < len(entries(value))


def form_mismatch(computed: Any, expected: Any) -> str:
    """Say how `computed` differs from `expected` in type, keys or shape. Return "" if it does not."""
    if isinstance(expected, Mapping):
        wanted = ", ".join(map(str, expected))
        if not isinstance(computed, Mapping):
            return f"the result is {_describe(computed)}, but a dictionary of {wanted} was expected"
        if set(computed) != set(expected):
            return f"the keys are {', '.join(map(str, computed)) or 'none'}, but should be {wanted}"
        found = ((key, form_mismatch(computed[key], part)) for key, part in expected.items())
        return next((f"{key}: {mismatch}" for key, mismatch in found if mismatch), "")
    expected = np.asarray(expected)
    if not isinstance(computed, np.ndarray) or is_text(computed) != is_text(expected):
        return f"the result is {_describe(computed)}, but should be {_describe(expected)}"
    if computed.shape != expected.shape:
        return f"the shape is {computed.shape}, but should be {expected.shape}"
    return ""


def _describe(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "None" if value is None else "a dictionary"
    if not is_text(value):
        return "an array" if value.ndim else "a number"
    return str(value.flat[0])[1:-1] if unreadable(value) else "text"
