"""References that add up totals over pieces of the rows, so that they never hold all rows at once."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..inputs.kind import Params
from ..judge.expectation import Expectation

Totals = dict[str, Any]
"""Numbers, arrays and other values that `+` combines over rows. `rows` is the number of rows that count."""
Tally = list[Totals]
"""The totals by the definition, followed by those under any other convention that passes too."""


@dataclass(frozen=True)
class Summed:
    """A reference in two steps. Each function gets those of the metric's parameters that it names."""

    count: Callable[..., Totals | Tally]
    """Takes the columns of some flat rows. It may also name `dtype`, the type that the metric saw."""
    finish: Callable[..., Expectation]
    """Takes the totals of all rows, at least one of which counts."""

    @property
    def __name__(self) -> str:
        return self.finish.__name__

    def __call__(self, *columns: Any, **params: Any) -> Expectation:
        return self.expectation(self.tally(columns, params)[0], params)

    def tally(self, columns: Iterable[Any], params: Params) -> Tally:
        counted = self.count(*columns, **_named(self.count, params))
        return counted if isinstance(counted, list) else [counted]

    def expectation(self, totals: Totals, params: Params) -> Expectation:
        if not totals["rows"]:
            return Expectation(float("nan"), undefined="every label is ignored")
        return self.finish(totals, **_named(self.finish, params))


def add_up(tallies: Iterable[Tally]) -> Tally:
    """Add tallies, of which any may be empty."""
    whole: Tally = []
    for tally in filter(None, tallies):
        pairs = zip(whole, tally, strict=bool(whole))
        whole = [{name: held[name] + more[name] for name in held} for held, more in pairs] or tally
    return whole


def _named(function: Callable[..., Any], params: Params) -> dict[str, Any]:
    return {name: params[name] for name in _parameters(function) if name in params}


@cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
