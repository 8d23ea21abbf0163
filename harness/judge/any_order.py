"""The expectation of one process's value, which may depend on the order of the batches.

Reproducers embed this code, so it uses NumPy alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from .expectation import Comparison, Expectation, finite
from .values import Path, entries, form_mismatch, is_text, map_entries

Entries = Mapping[Path, NDArray[Any]]
Table = dict[Path, int]
"""The entries that list the same rows, each with the dimension along which it does."""

_SPREADS = 4
"""Merging ranks is one more order of summing, so it may be this many times as far off as those tried."""
_MOST_ROUNDING = 10
"""In tolerances. Orders that differ by more than this show a dependence on order, and not rounding."""


@dataclass(frozen=True)
class AnyOrder(Expectation):
    """The value for some order of the batches. Columns that list rows may share any other order too."""

    others: tuple[Any, ...] = field(kw_only=True)
    """The values in other orders, where they differ from `value` by more than rounding."""

    def _compare(self, computed: Any) -> Comparison:
        first = super()._compare(computed)
        if first.passed or not self.others:
            return first
        comparisons = [
            Expectation(one, tolerance=self.tolerance, wider=self.wider).compare(computed)
            for one in self.others
        ]
        if not any(form_mismatch(one, self.value) for one in (computed, *self.others)):
            got, expected = entries(computed), entries(self.value)
            for table in self._tables():
                got |= _in_order_of(expected, got, table)
            comparisons.append(super()._compare(map_entries(lambda path, _: got[path], computed)))
        depends = f"{first.reason} (even in one process, the value depends on the order of the batches)"
        return next((one for one in comparisons if one.passed), replace(first, reason=depends))

    def _tables(self) -> list[Table]:
        """Find the entries that the order of the batches only permutes. Those permuted alike are a table."""
        first, others = entries(self.value), [entries(one) for one in self.others]

        def equal(found: Entries) -> bool:
            return (
                Expectation({str(one): first[one] for one in found}, tolerance=self.widest)
                .compare({str(path): one for path, one in found.items()})
                .passed
            )

        def only_permuted(table: Table) -> bool:
            lengths = {first[path].shape[axis] for path, axis in table.items()}
            return len(lengths) == 1 and all(equal(_in_order_of(first, one, table)) for one in others)

        steady = [path for path in first if all(equal({path: one[path]}) for one in others)]
        tables: list[Table] = [{}]
        # A steady entry starts no table. It may belong to one, if the orders that were tried left it alone.
        for path in sorted(first, key=steady.__contains__):
            places = ((table, axis) for table in tables for axis in range(first[path].ndim))
            for table, axis in places:
                if (table or path not in steady) and only_permuted(table | {path: axis}):
                    table[path] = axis
                    break
            if tables[-1]:
                tables.append({})
        return tables[:-1]


def in_any_order(first: Expectation, others: Sequence[Any], parts: Sequence[Any]) -> AnyOrder:
    """Widen `first` by the values of the batches in other orders, and of each rank's part alone."""
    alike, sizes = (
        [entries(one) for one in some if not form_mismatch(one, first.value)] for some in (others, parts)
    )

    def scale(path: Path, entry: NDArray[Any]) -> Any:
        # A sum that cancels over all ranks is held to the size of a rank's part.
        terms = np.sort(np.abs([finite(one[path]) for one in sizes] or [finite(entry)]), axis=0)
        size, tolerance = terms[(len(terms) - 1) // 2], max(first.tolerance, first.wider.get(path, 0.0))
        spread = np.ptp([finite(entry), *(finite(one[path]) for one in alike)], axis=0)
        rounding = spread <= _MOST_ROUNDING * tolerance * np.maximum(size, np.abs(finite(entry)))
        return np.maximum(size, np.where(rounding, _SPREADS * spread / tolerance, 0.0))

    scaled = replace(first, scale=map_entries(scale, first.value))
    return AnyOrder(**vars(scaled), others=tuple(one for one in others if not scaled.compare(one).passed))


def _in_order_of(expected: Entries, got: Entries, table: Table) -> dict[Path, NDArray[Any]]:
    """Move the rows of a table, with all their columns, to the places where `expected` has them."""
    rows = _sorted_rows(got, table)[np.argsort(_sorted_rows(expected, table))]
    return {path: np.take(got[path], rows, axis) for path, axis in table.items()}


def _sorted_rows(found: Entries, table: Table) -> NDArray[np.intp]:
    """Order the rows by a fixed weighted sum of their columns, which rounding hardly ever swaps."""
    rng, sums = np.random.default_rng(0), []
    for path, axis in table.items():
        column = np.moveaxis(found[path], axis, 0)
        if is_text(column):
            column = np.reshape([crc32(ascii(text).encode()) for text in column.flat], column.shape)
        column = column / (np.abs(finite(column)).max(initial=0.0) or 1.0)
        column = np.nan_to_num(column.astype(np.float64), nan=2.0, posinf=3.0, neginf=-3.0)
        sums.append((column * rng.uniform(1, 2, column.shape[1:])).sum(tuple(range(1, column.ndim))))
    return np.argsort(np.sum(sums, axis=0), kind="stable")
