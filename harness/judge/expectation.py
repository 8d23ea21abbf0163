"""The expected value of a metric, and the rule by which a computed value is compared with it.

    |computed - expected| <= tolerance * max(|expected|, scale)

`scale` is the size of the terms that the value is made of, so a sum that cancels need not have more digits
than its terms. It shrinks with the data: no absolute tolerance hides errors on tiny inputs.

Reproducers embed this code, so it uses NumPy alone.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .values import LeftOut, Path, entries, form_mismatch, is_text, map_entries, value_of, without

RELATIVE = 1e-4
EXACT = 1e-6
"""Values that differ by less than this share differ by the rounding of float32."""
HALF_TOLERANCE = {"float16": 2.0**-9, "bfloat16": 2.0**-6}
"""For arithmetic in half precision: twice the type's epsilon."""

Mismatch = Literal["value", "definition", "one-process"]
"""What a wrong value is not: the reference's on drawn rows or on the user's batches, or one process's."""


@dataclass(frozen=True)
class Comparison:
    passed: bool
    error: float | None
    """The largest error, relative to the value or its terms. It is finite, or None if there is none."""
    reason: str = ""
    undecided: bool = False
    """Whether a value that has not passed may be right all the same, so that it is no failure either."""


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
    wider: Mapping[Path, float] = field(default_factory=dict, kw_only=True)
    """The tolerances of those entries that have a wider one of their own."""
    left_out: LeftOut = field(default_factory=dict, kw_only=True)
    """What is not compared. `value` is without it."""
    mismatch: Mismatch = field(default="value", kw_only=True)

    @property
    def defined(self) -> bool:
        return not self.undefined

    @property
    def widest(self) -> float:
        return max([self.tolerance, *self.wider.values()])

    def deciding(self, computed: Any) -> "Expectation":
        """Return the expectation that decides on `computed`, where there are several to meet."""
        return self

    def loosened(self, tolerance: float | None) -> "Expectation":
        """Allow an approximation this relative error, in counts too."""
        if not tolerance or not self.defined:
            return self
        inexact = map_entries(lambda _, one: one if is_text(one) else one.astype(float)[()], self.value)
        return replace(self, value=inexact, tolerance=max(tolerance, self.tolerance))

    def compare(self, result: Any) -> Comparison:
        """Compare what `compute()` returned on one rank. This never raises."""
        with np.errstate(all="ignore"):
            return self._compare(without(value_of(result), self.left_out))

    def _compare(self, computed: Any) -> Comparison:
        if mismatch := form_mismatch(computed, self.value):
            return Comparison(False, None, mismatch)
        got, reasons, errors = entries(computed), [], []
        for path, expected in entries(self.value).items():
            scale, tolerance = self.scale, max(self.tolerance, self.wider.get(path, 0.0))
            for key in path:
                scale = scale[key] if isinstance(scale, Mapping) else scale
            if is_text(expected):
                found = _compare_texts(got[path], expected, tolerance)
            else:
                found = _compare_numbers(got[path], expected, scale, tolerance)
            errors.append(found.error)
            if not found.passed:
                reasons.append(": ".join([*map(str, path), found.reason]))
        error = None if None in errors else max(filter(None, errors), default=0.0)
        return Comparison(not reasons, error, "; ".join(reasons))


@dataclass(frozen=True)
class Refused(Expectation):
    """Undefined because one process raises on these inputs too, which is no distributed fault."""


@dataclass(frozen=True)
class Either(Expectation):
    """Two values that are both right. A result that misses both is compared with the first."""

    first: Expectation = field(kw_only=True)
    second: Expectation = field(kw_only=True)

    @classmethod
    def of(cls, first: Expectation, second: Expectation) -> "Either":
        return cls(first.value, first=first, second=second, mismatch=first.mismatch, left_out=first.left_out)

    def deciding(self, computed: Any) -> Expectation:
        return Either.of(self.first.deciding(computed), self.second.deciding(computed))

    def loosened(self, tolerance: float | None) -> Expectation:
        return Either.of(self.first.loosened(tolerance), self.second.loosened(tolerance))

    def compare(self, result: Any) -> Comparison:
        first, second = self.first.compare(result), self.second.compare(result)
        return max(first, second, key=lambda one: (one.passed, one.undecided))


def agree(first: Any, second: Any, tolerance: float) -> bool:
    """Tell whether two results are equal, each array to within `tolerance` of its largest element."""
    if (first := value_of(first)) is None:
        return value_of(second) is None
    scale = map_entries(lambda _, one: np.abs(finite(one)).max(initial=0.0), first)
    return Expectation(first, scale, tolerance=0.0).loosened(tolerance).compare(second).passed


def finite(entry: Any) -> NDArray[np.float64]:
    """Convert to float64, with zeros in place of text and of what is not finite."""
    entry = np.asarray(entry)
    if is_text(entry):
        return np.zeros(entry.shape)
    return np.asarray(np.nan_to_num(entry.astype(np.float64), posinf=0.0, neginf=0.0))


def _compare_numbers(
    computed: NDArray[Any], expected: NDArray[Any], scale: Any, tolerance: float
) -> Comparison:
    same = (computed == expected) | (np.isnan(computed) & np.isnan(expected))
    if same.all():
        return Comparison(True, 0.0)
    got, want = computed.astype(np.float64), expected.astype(np.float64)
    if (not_finite := ~same & ~(np.isfinite(got) & np.isfinite(want))).any():
        at = int(np.argmax(not_finite))
        reason = f"the value{_place(at, got)} is {got.flat[at]:g}, but {want.flat[at]:g} was expected"
        return Comparison(False, None, reason)

    size = np.maximum(np.abs(want), finite(scale))
    # Where the expected value and all its terms are zero, any other value has a relative error of 1.
    errors = np.where(same, 0.0, np.nan_to_num(np.where(size > 0, np.abs(got - want) / size, 1.0)))
    if expected.dtype.kind != "f":
        at = int(np.argmax(~same))
        reason = f"the count{_place(at, got)} is {computed.flat[at]}, but must be exactly {expected.flat[at]}"
        return Comparison(False, float(errors.max()), reason)
    at = int(np.argmax(errors))
    error = float(errors.flat[at])
    if error <= tolerance:
        return Comparison(True, error)
    reason = f"the relative error{_place(at, got)} is {error:.3g}, above the tolerance of {tolerance:.3g}"
    return Comparison(False, error, reason)


def _compare_texts(computed: NDArray[Any], expected: NDArray[Any], tolerance: float) -> Comparison:
    for at, (got, want) in enumerate(zip(computed.flat, expected.flat, strict=True)):
        if got != want and not _differ_by_rounding(got, want, tolerance):
            reason = f"the text{_place(at, expected)} is {got!r:.200}, but {want!r:.200} was expected"
            return Comparison(False, None, reason)
    return Comparison(True, 0.0)


def _differ_by_rounding(got: str, want: str, tolerance: float) -> bool:
    """Compare the decimals in two texts as numbers. Rounding may also flip a last digit that says little."""
    first, second = (re.split(r"(\d+\.\d+)", text) for text in (got, want))
    if first[::2] != second[::2]:
        return False
    for one, other in zip(first[1::2], second[1::2], strict=True):
        allowed, last_digit = tolerance * float(other), 10.0 ** -len(other.partition(".")[2])
        if last_digit <= 10 * allowed:
            allowed = max(allowed, 1.5 * last_digit)
        if abs(float(one) - float(other)) > allowed:
            return False
    return True


def _place(flat_index: int, array: NDArray[Any]) -> str:
    return f" at {[int(i) for i in np.unravel_index(flat_index, array.shape)]}" if array.ndim else ""
