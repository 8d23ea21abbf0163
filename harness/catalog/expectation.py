"""The expected value of a metric, and the rule by which a computed value is compared with it.

    |computed - expected| <= tolerance * max(|expected|, scale)

`scale` is the size of the terms that the value is made of, so a sum that cancels need not have more digits
than its terms. It shrinks with the data: no absolute tolerance hides errors on tiny inputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..inputs.batch import leaves, map_leaves

RELATIVE = 1e-4
HALF_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Comparison:
    passed: bool
    error: float | None
    """The largest error, relative to the value or its terms. It is finite, or None if there is none."""
    reason: str = ""


@dataclass(frozen=True)
class Expectation:
    """An expected value and its tolerance. It is small and picklable, to be cached and sent to ranks."""

    value: Any
    """A number, an array or a dictionary of them. Integers are counts, and must be met exactly."""
    scale: Any = 0.0
    """The size of the terms: one number, or a number or array for each key of `value`."""
    undefined: str = ""
    """Why the metric is undefined on these rows, if it is. `value` is then only this project's convention."""
    tolerance: float = RELATIVE
    fault: str = field(default="value", kw_only=True)
    """The kind of failure that a value outside the tolerance is."""

    @property
    def defined(self) -> bool:
        return not self.undefined

    def deciding(self, computed: Any) -> "Expectation":
        """Return the expectation that decides on `computed`, where there are several to meet."""
        return self

    def loosened(self, tolerance: float | None) -> "Expectation":
        """Allow an approximation this relative error, in counts too."""
        if not tolerance or not self.defined:
            return self
        inexact = map_leaves(lambda leaf: np.asarray(leaf, np.float64)[()], self.value)
        return replace(self, value=inexact, tolerance=max(tolerance, self.tolerance))

    def compare(self, computed: Any) -> Comparison:
        """Judge one rank's result, given as NumPy arrays or a dictionary of them. This never raises."""
        with np.errstate(all="ignore"):
            return self._judge(computed)

    def _judge(self, computed: Any) -> Comparison:
        return _compare(computed, self.value, self.scale, self.tolerance)


@dataclass(frozen=True)
class Either(Expectation):
    """Two values that are both right. A result that misses both is compared with the first."""

    first: Expectation = field(kw_only=True)
    second: Expectation = field(kw_only=True)

    @classmethod
    def of(cls, first: Expectation, second: Expectation) -> "Either":
        return cls(first.value, first=first, second=second, fault=first.fault)

    def deciding(self, computed: Any) -> Expectation:
        return Either.of(self.first.deciding(computed), self.second.deciding(computed))

    def loosened(self, tolerance: float | None) -> Expectation:
        return Either.of(self.first.loosened(tolerance), self.second.loosened(tolerance))

    def _judge(self, computed: Any) -> Comparison:
        first, second = self.first.compare(computed), self.second.compare(computed)
        return second if second.passed and not first.passed else first


def all_nan(value: Any) -> bool:
    return all(np.size(leaf) and np.isnan(leaf).all() for leaf in leaves(value))


def as_numbers(value: Any) -> NDArray[Any] | None:
    """Return `value` as an array of real numbers, or None if it is anything else."""
    try:
        array = np.asarray(value)
    except Exception:  # A foreign object's __array__ may raise anything.
        return None
    return array if array.dtype.kind in "biuf" else None


def form_mismatch(computed: Any, expected: Any) -> str:
    """Say how `computed` differs from `expected` in type, keys or shape. Return "" if it does not."""
    if isinstance(expected, Mapping):
        wanted = ", ".join(map(str, expected))
        if not isinstance(computed, Mapping):
            return f"got {_describe(computed)}, expected a dictionary of {wanted}"
        if set(computed) != set(expected):
            return f"keys {', '.join(map(str, computed)) or 'none'}; expected {wanted}"
        found = ((key, form_mismatch(computed[key], part)) for key, part in expected.items())
        return next((f"{key}: {mismatch}" for key, mismatch in found if mismatch), "")
    numbers = None if isinstance(computed, Mapping) else as_numbers(computed)
    if numbers is None:
        return f"got {_describe(computed)}, expected {'numbers' if np.ndim(expected) else 'a number'}"
    if numbers.shape != np.shape(expected):
        return f"shape {numbers.shape}, expected {np.shape(expected)}"
    return ""


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _compare(computed: Any, expected: Any, scale: Any, tolerance: float) -> Comparison:
    if mismatch := form_mismatch(computed, expected):
        return Comparison(False, None, mismatch)
    if not isinstance(expected, Mapping):
        return _compare_arrays(np.asarray(computed), np.asarray(expected), scale, tolerance)
    parts = {
        key: _compare(computed[key], part, scale[key] if isinstance(scale, Mapping) else scale, tolerance)
        for key, part in expected.items()
    }
    reasons = [f"{key}: {part.reason}" for key, part in parts.items() if not part.passed]
    errors = [part.error for part in parts.values() if part.error is not None]
    error = max(errors, default=0.0) if len(errors) == len(parts) else None
    return Comparison(not reasons, error, "; ".join(reasons))


def _compare_arrays(
    computed: NDArray[Any], expected: NDArray[Any], scale: Any, tolerance: float
) -> Comparison:
    same = (computed == expected) | (np.isnan(computed) & np.isnan(expected))
    if same.all():
        return Comparison(True, 0.0)
    got, want = computed.astype(np.float64), expected.astype(np.float64)
    if (not_finite := ~same & ~(np.isfinite(got) & np.isfinite(want))).any():
        at = int(np.argmax(not_finite))
        return Comparison(False, None, f"{got.flat[at]:g}{_place(at, got)}, expected {want.flat[at]:g}")

    size = np.maximum(np.abs(want), np.where(np.isfinite(scale), scale, 0.0))
    # Where the expected value and all its terms are zero, any other value has a relative error of 1.
    errors = np.where(same, 0.0, np.nan_to_num(np.where(size > 0, np.abs(got - want) / size, 1.0)))
    if expected.dtype.kind != "f":
        at = int(np.argmax(~same))
        reason = f"count {computed.flat[at]}{_place(at, got)}, expected exactly {expected.flat[at]}"
        return Comparison(False, float(errors.max()), reason)
    at = int(np.argmax(errors))
    error = float(errors.flat[at])
    if error <= tolerance:
        return Comparison(True, error)
    return Comparison(False, error, f"relative error {error:.3g}{_place(at, got)}, above {tolerance:.3g}")


def _place(flat_index: int, array: NDArray[Any]) -> str:
    return f" at {[int(i) for i in np.unravel_index(flat_index, array.shape)]}" if array.ndim else ""
