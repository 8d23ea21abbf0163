"""Finds where large arrays differ. A verdict abridges such an array, and keeps these elements beside it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..store.verdict import MOST_ELEMENTS, element_name, plain
from .expectation import RELATIVE, finite
from .values import Path, entries, is_text

Place = tuple[Path, tuple[int, ...]]
"""The path of an entry, and the index of one of its elements."""


def largest_differences(first: Any, second: Any) -> list[Place]:
    """Find the element that differs most in each large array that both values have."""
    others, places = entries(second), []
    for path, one in entries(first).items():
        other = others.get(path)
        if other is None or one.size <= MOST_ELEMENTS or one.shape != other.shape:
            continue
        both_nan = (one != one) & (other != other)
        if (differs := (one != other) & ~both_nan).any():
            at = np.argmax(np.where(differs, _distances(one, other), -1.0))
            places.append((path, tuple(map(int, np.unravel_index(at, one.shape)))))
    return places


def elements_at(value: Any, places: Iterable[Place]) -> dict[str, Any]:
    """Return those of the elements that the value has, by their names, as a verdict stores them."""
    arrays = entries(value)
    return {
        element_name(path, index): plain(arrays[path][index])
        for path, index in sorted(set(places), key=lambda place: (repr(place[0]), place[1]))
        if path in arrays and arrays[path].ndim == len(index) and np.less(index, arrays[path].shape).all()
    }


def _distances(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float64]:
    """Measure relative differences. Elements that are tiny beside the largest, as noise is, count less."""
    if is_text(one) or is_text(other):
        return np.ones(one.shape)
    sizes = np.maximum(np.abs(finite(one)), np.abs(finite(other)))
    with np.errstate(all="ignore"):
        relative = np.abs(finite(one) - finite(other)) / (sizes + RELATIVE * sizes.max())
    return np.where(np.isfinite(one) & np.isfinite(other), relative, np.inf)
