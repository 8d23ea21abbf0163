"""Brings whatever `compute()` or a reference returns to one form. Reproducers embed this code."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def numbers_of(result: Any, strict: bool = False) -> Any:
    """Copy a result into an array, or into dictionaries of arrays. Return None if it holds no numbers.

    A list or a tuple becomes one array if it can, and otherwise a dictionary by position. Text and other
    objects are left out, or with `strict` make the whole result None.
    """
    if is_dataclass(result) and not isinstance(result, type):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    if not isinstance(result, Mapping | list | tuple):
        return array_of(result)
    items = result.items() if isinstance(result, Mapping) else enumerate(result)
    parts = {key if type(key) is int else f"{key}": numbers_of(part, strict) for key, part in items}
    found = {key: part for key, part in parts.items() if part is not None}
    if len(found) < len(parts) and (strict or not found):
        return None
    shapes = {part.shape if isinstance(part, np.ndarray) else None for part in parts.values()}
    if isinstance(result, Mapping) or len(shapes) > 1 or None in shapes:
        return found
    return np.array(list(found.values()))


def array_of(value: Any) -> Any:
    """Copy a number, an array or a tensor. A complex number becomes its two parts, and anything else None."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    try:
        array = np.array(value)
    except Exception:  # Another library's __array__ may raise anything.
        return None
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    return array if array.dtype.kind in "biuf" else None
