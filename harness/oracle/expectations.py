"""The expectations that are not just a reference's value, such as what one process gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..catalog import Comparison, Expectation
from ..catalog.expectation import Either, form_mismatch
from ..inputs.batch import leaves, map_leaves

_SPREADS = 4
"""Merging ranks is one more order of summing, so it may be this many times as far off as those tried."""
_MOST_ROUNDING = 10
"""In tolerances. Orders that differ by more than this show a dependence on order, and not rounding."""


@dataclass(frozen=True)
class Refused(Expectation):
    """Undefined because one process raises on these inputs too, which is no distributed fault."""


@dataclass(frozen=True)
class AnyValue(Expectation):
    """For a metric that is random. Only a hang, a crash or an exception can fail it."""

    def _judge(self, computed: Any) -> Comparison:
        return Comparison(True, None)


@dataclass(frozen=True)
class AnyOrder(Expectation):
    """The value of one process for some order of the batches, or, if it lists rows, those in any order."""

    others: tuple[Any, ...] = field(kw_only=True)
    """The values in other orders, where they differ from `value` by more than rounding."""

    @classmethod
    def of(cls, values: Sequence[Any], parts: Sequence[Any], tolerance: float) -> "AnyOrder":
        """`values` come from all batches in several orders, and `parts` from each rank's batches alone."""
        first = values[0]
        alike = [one for one in values if not form_mismatch(one, first)]
        sizes = [one for one in parts if not form_mismatch(one, first)] or [first]
        # A sum that cancels over all ranks is held to the size of a rank's part.
        terms = map_leaves(lambda *each: np.sort(np.abs(_floats(each)), axis=0)[(len(each) - 1) // 2], *sizes)
        scale = map_leaves(lambda size, *each: _with_rounding(size, _floats(each), tolerance), terms, *alike)
        exact = Expectation(first, scale, tolerance=tolerance)
        others = tuple(one for one in values[1:] if not exact.compare(one).passed)
        return cls(first, scale, tolerance=tolerance, others=others, fault="one-process")

    def alternatives(self) -> list[Expectation]:
        first = Expectation(self.value, self.scale, tolerance=self.tolerance)
        return [first, *(Expectation(one, tolerance=self.tolerance) for one in self.others)]

    def _judge(self, computed: Any) -> Comparison:
        comparisons = [one.compare(computed) for one in self.alternatives()]
        if self.others and not any(form_mismatch(one, self.value) for one in (computed, *self.others)):
            comparisons.append(self._in_any_row_order(computed))
        if passed := [one for one in comparisons if one.passed]:
            return passed[0]
        depends = " (in one process too it depends on the order of the batches)" * bool(self.others)
        return replace(comparisons[0], reason=comparisons[0].reason + depends)

    def _in_any_row_order(self, computed: Any) -> Comparison:
        """Sort each array along the dimension that the order of the batches only permutes, and compare."""

        def close(first: Any, second: Any) -> bool:
            return Expectation(first, tolerance=self.tolerance).compare(second).passed

        def aligned(got: Any, first: Any, *others: Any) -> Any:
            if not all(close(first, other) for other in others):
                for axis in range(np.ndim(first)):
                    if all(close(_sorted(first, axis), _sorted(other, axis)) for other in others):
                        return np.take(_sorted(got, axis), np.argsort(_order(first, axis)), axis)
            return got

        return self.alternatives()[0].compare(map_leaves(aligned, computed, self.value, *self.others))


@dataclass(frozen=True)
class Both(Expectation):
    """The reference's value. If a result misses it, one process tells whether the ranks are to blame."""

    reference: Expectation = field(kw_only=True)
    one_process: Expectation = field(kw_only=True)

    def deciding(self, computed: Any) -> Expectation:
        if self.reference.compare(computed).passed or self.one_process.compare(computed).passed:
            return replace(self.reference, fault="definition")
        return self.one_process

    def _judge(self, computed: Any) -> Comparison:
        return self.deciding(computed).compare(computed)


def or_nan(expectation: Expectation) -> Expectation:
    """Accept NaN for an infinite value, as a compensated sum gives. Neither hides that a model diverged."""
    if type(expectation) is not Expectation or not expectation.defined:
        return expectation
    if not any(np.isinf(one).any() for one in leaves(expectation.value)):
        return expectation
    value = map_leaves(lambda one: np.where(np.isinf(one), np.nan, one), expectation.value)
    return Either.of(expectation, replace(expectation, value=value))


def agree(first: Any, second: Any, tolerance: float) -> bool:
    """Tell whether two results are equal, each array to within `tolerance` of its largest element."""
    if form_mismatch(second, first):
        return False
    scale = map_leaves(lambda one: np.abs(_floats(one)).max(initial=0.0), first)
    return Expectation(first, scale, tolerance=0.0).loosened(tolerance).compare(second).passed


def _floats(values: Any) -> Any:
    return np.nan_to_num(np.array(values, dtype=np.float64), posinf=0.0, neginf=0.0)


def _with_rounding(size: Any, values: Any, tolerance: float) -> Any:
    spread = np.ptp(values, axis=0)
    rounding = spread <= _MOST_ROUNDING * tolerance * np.maximum(size, np.abs(values[0]))
    return np.maximum(size, np.where(rounding, _SPREADS * spread / tolerance, 0.0))


def _order(array: Any, axis: int) -> Any:
    """Order the slices along `axis` by a fixed weighted sum, which rounding hardly ever swaps."""
    rows = np.moveaxis(_floats(array), axis, 0)
    rows = rows.reshape(len(rows), -1) if rows.size else np.zeros((len(rows), 1))
    return np.argsort(rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1]), kind="stable")


def _sorted(array: Any, axis: int) -> Any:
    return np.take(array, _order(array, axis), axis)
