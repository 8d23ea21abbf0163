"""Finds the parts of a value that change from run to run, as a bootstrap or a time does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .expectation import RELATIVE, Expectation
from .values import LeftOut, Path, form_mismatch


def varying(values: Sequence[Any], tolerance: float | None, path: Path = ()) -> LeftOut:
    """Compare the values of runs on the same batches. `tolerance` is that of an approximation.

    What varies by much less than its tolerance, as a sum on a GPU does, can still be compared.
    """
    first, *others = values
    if all(isinstance(one, Mapping) and one.keys() == first.keys() for one in values):
        found = (varying([one[key] for one in values], tolerance, (*path, key)) for key in first)
        return {place: mask for part in found for place, mask in part.items()}
    if any(form_mismatch(one, first) for one in others):
        return {path: None}
    steady = Expectation(first, tolerance=RELATIVE / 4).loosened(tolerance and tolerance / 4)
    if all(steady.compare(one).passed for one in others):
        return {}
    return {path: _varying_elements(np.stack(values), steady.tolerance) if first.dtype.kind == "f" else None}


def _varying_elements(runs: NDArray[np.float64], noise: float) -> NDArray[np.bool_] | None:
    """Mark the elements that vary, as in a tuple of a mean and its bootstrapped spread. None means all.

    Where an element that varies also repeats itself, as a count does, a steady one may be steady by chance.
    """
    steady = np.isclose(runs, runs[0], rtol=noise, atol=0.0, equal_nan=True).all(axis=0)
    never_repeats = (np.diff(np.sort(runs, axis=0), axis=0) > 0).all(axis=0)
    return ~steady if steady.any() and (steady | never_repeats).all() else None


def union(first: LeftOut, second: LeftOut) -> LeftOut:
    both = {**first, **second}
    for path in first.keys() & second.keys():
        one, other = first[path], second[path]
        both[path] = None if one is None or other is None or one.shape != other.shape else one | other
    return both
