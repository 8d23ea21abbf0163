"""The interface of a statistic."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from metricbench import UsageError

from ..state.declaration import State
from .inputs import column, same_rows


class SparseCounts(NamedTuple):
    """Amounts to add at places of a flattened state, where a dense increment would be nearly all zeros."""

    places: Tensor
    amounts: Tensor


class Statistic:
    """Subclasses declare their states and say what a batch adds to each. Placements count the `rows`."""

    columns: tuple[str, ...] = ("preds", "target")
    num_classes: int
    """Of a statistic of labels or probabilities."""
    sparse: tuple[str, ...] = ()
    """The states to which a batch adds a `SparseCounts`."""

    measure: Callable[..., tuple[Any, ...]]
    """From checked inputs of at least one row to an increment for each declared state, in their order.

    It stays on the inputs' device and never waits for it: no `.item()`, `bincount` or boolean index.
    """

    def __init__(self, states: Mapping[str, State]) -> None:
        self.measured = tuple(states)
        self.states = {**states, "rows": count()}

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        """The inputs, detached and in the shapes that `measure` reads. Raises `UsageError`."""
        return same_rows(self.columns, inputs, column)

    def in_order(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """The arguments of an `update()` that was given some by keyword."""
        rest = self.columns[len(inputs) :]
        if named.keys() != set(rest):
            raise UsageError(
                f"update() takes ({', '.join(self.columns)}); got {len(inputs)} inputs and {list(named)}"
            )
        return (*inputs, *(named[name] for name in rest))


def count(*shape: int) -> State:
    return State(torch.zeros(shape, dtype=torch.int64))


def total(*shape: int) -> State:
    return State(torch.zeros(shape, dtype=torch.float64))
