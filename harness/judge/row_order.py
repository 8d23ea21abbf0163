"""The expectation of a metric that breaks ties by the order of its rows, as COCO's average precision does.

One rank's rows have an order, and so one right value. The rows of several ranks have none: each way of
merging them may give another value, and all of those are right. There are too many to try. So a value passes
if one of the usual ways gives it, is wrong if it lies outside the range of all orders, and is otherwise not
judged.

Reproducers embed `Tied`, so that uses NumPy alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..inputs.batch import Rows, arguments, concatenate, map_arguments
from .expectation import Comparison, Expectation
from .values import entries, form_mismatch, map_entries

T = TypeVar("T")


@dataclass(frozen=True)
class Tied(Expectation):
    """The value of the rows in the order in which they were given, where another order may change it."""

    least: Any = field(kw_only=True)
    """No order gives less in any entry."""
    most: Any = field(kw_only=True)
    others: tuple[Any, ...] = field(default=(), kw_only=True)
    """The values for the other usual ways of merging ranks. There are none if one rank had all the rows."""

    def _compare(self, computed: Any) -> Comparison:
        first = super()._compare(computed)
        if first.passed or not self.others or form_mismatch(computed, self.value):
            return first
        for other in self.others:
            if (found := Expectation(other, tolerance=self.tolerance).compare(computed)).passed:
                return found
        least, most = entries(self.least), entries(self.most)
        nearest = map_entries(lambda path, one: np.fmin(np.fmax(one, least[path]), most[path]), computed)
        if not Expectation(nearest, tolerance=self.tolerance).compare(computed).passed:
            return replace(
                first, reason=f"{first.reason} (some scores are tied, but no order of them gives that value)"
            )
        reason = (
            "tied scores make the value depend on the order in which the ranks' rows are merged. This value "
            "may come from some order, but not from one of the three that were tried: rank after rank, batch "
            "by batch and row by row"
        )
        return Comparison(False, None, reason, undecided=True)


def over_ranks(
    expect: Callable[[Sequence[Any]], Expectation], shards: Sequence[Sequence[Any]]
) -> Expectation:
    """Return what `expect` makes of all ranks' batches, widened by other orders if ties make those differ.

    `shards` has each rank's batches, as objects with `expand()`.
    """
    first = expect(list(chain(*shards)))
    if not isinstance(first, Tied) or all(first.compare(one).passed for one in (first.least, first.most)):
        return first
    if not (rows := rows_in_turns(shards)):
        return first
    orders = [batch for _, batch in in_turns(dict(enumerate(shards)))], [rows]
    return replace(first, others=tuple(expect(order).value for order in orders))


def in_turns(ranks: Mapping[int, Sequence[T]]) -> list[tuple[int, T]]:
    """List the ranks' batches step by step, each with its rank, as they come in a loop."""
    steps = zip_longest(*([(rank, batch) for batch in batches] for rank, batches in ranks.items()))
    return [one for step in steps for one in step if one]


def rows_in_turns(shards: Sequence[Sequence[Any]]) -> Rows | None:
    """Join batches of lists into one, a row of each rank at a time, which undoes a `DistributedSampler`.

    Return None unless several ranks have rows, and every argument is a list of them.
    """
    if sum(map(bool, shards)) < 2:
        return None
    batches = [[map_arguments(_as_list, batch.expand()) for batch in shard] for shard in shards if shard]
    if not all(isinstance(one, list) for batch in chain(*batches) for one in arguments(batch)):
        return None
    try:
        joined = list(map(concatenate, batches))
        rows = Rows.of(concatenate(joined))
    except ValueError:  # The batches differ in their arguments.
        return None
    counts = [len(Rows.of(batch)) for batch in joined]
    if rows.whole or np.count_nonzero(counts) < 2:
        return None
    return rows.select(order_in_turns(counts))


def order_in_turns(counts: Iterable[int]) -> NDArray[np.intp]:
    """Index the ranks' rows, which lie one rank after another, so as to take a row of each rank at a time."""
    return np.argsort(np.concatenate([np.arange(count) for count in counts]), kind="stable")


def _as_list(argument: Any) -> Any:
    """A DataLoader collates the dictionaries of images into a tuple."""
    collated = isinstance(argument, tuple) and all(isinstance(item, Mapping) for item in argument)
    return list(argument) if collated else argument
