"""Says whether rounding explains the difference between two runs' values of a reported number."""

from dataclasses import dataclass
from typing import Literal

from ..judge.expectation import EXACT, HALF_TOLERANCE, RELATIVE, Expectation

Closeness = Literal["equal", "rounded", "unclear", "different"]
"""A "rounded" value is as far off as rounding often takes one. It takes one as far as "unclear" rarely."""

_SUMS = 1e-5
"""How far a sum in float32 may move when its terms come in another order."""
_NEAR_TIES = 3
"""How many rows' predictions may flip."""


@dataclass(frozen=True)
class Rounding:
    resolution: float
    """One unit of the number's last printed digit, or 0."""
    rows: int
    half: str = ""
    """The half-precision type in which the model ran, if it did."""
    on_accelerator: bool = False
    """An accelerator may multiply float32 with as few digits as float16 has."""

    def closeness(self, value: float, other: float) -> Closeness:
        if _within(value, other, _SUMS):
            return "equal"
        # A whole number is mostly a count, which is not rounded.
        digit = self.resolution if self.resolution < 1 else 0.0
        if _within(value, other, HALF_TOLERANCE.get(self.half, RELATIVE), digit):
            return "rounded"
        if self.half or self.on_accelerator:
            if self._flips_near_ties(value, other):
                return "rounded"
            one_row = 2 / self.rows if self.half else 0.0
            if _within(value, other, max(HALF_TOLERANCE["float16"], one_row), digit):
                return "unclear"
        # Near zero, a sum's terms may be far larger than the sum.
        return "unclear" if _within(value, other, _SUMS, max(self.resolution, EXACT)) else "different"

    def counts_other_rows(self, value: float, rows: int, other: float) -> bool:
        """Tell whether `value` is a share of `rows` rows, and cannot be one of `self.rows` as `other` is."""
        return any(
            self._is_share(value / whole, rows, whole)
            and self._is_share(other / whole, self.rows, whole)
            and not self._is_share(value / whole, self.rows, whole)
            for whole in (1, 100)
        )

    def _flips_near_ties(self, value: float, other: float) -> bool:
        """Tell whether both are a count, a share or a percentage of the rows, and a few rows apart."""
        return any(
            self._is_share(value / whole, self.rows, whole)
            and self._is_share(other / whole, self.rows, whole)
            and _within(value, other, _SUMS, self.resolution + _NEAR_TIES * whole / self.rows)
            for whole in (1, 100, self.rows)
            if self.resolution <= whole / self.rows  # Otherwise any number would seem to be one.
        )

    def _is_share(self, share: float, rows: int, whole: int) -> bool:
        return 0 <= share <= 1 and _within(
            share, round(share * rows) / rows, EXACT, self.resolution / whole / 2
        )


def _within(value: float, other: float, relative: float, absolute: float = 0.0) -> bool:
    scale = abs(other) + absolute / relative
    return Expectation(float(other), scale, tolerance=relative).compare(value).passed
