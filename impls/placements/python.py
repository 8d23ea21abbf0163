"""`python-float`: state in Python numbers and lists of them, copied to the host at every update."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from metricbench import Context

from ..accumulator import Accumulator
from ..state import Merge, State
from ..statistics import Extremes, Tally
from ..storage import Storage, check_row_shape


class PythonMetric(Accumulator):
    """The tensors of `state` serve `compute()` alone, since collectives take nothing else."""

    def __init__(self, ctx: Context, metric: str) -> None:
        super().__init__(ctx, metric, "cpu")
        self._extremes = self.statistic if isinstance(self.statistic, Extremes) else None
        self.reset()

    def reset(self) -> None:
        super().reset()
        statistic = self.statistic
        self._rows = 0
        self._cells = [
            _cell(name, statistic.states[name], name in statistic.tallied) for name in statistic.measured
        ]

    def update(self, *inputs: Any) -> None:
        inputs = self.statistic.check(*inputs)
        rows = inputs[0].shape[0]
        if not rows:
            return
        pairs = list(zip(self._cells, self.statistic.measure(*inputs), strict=True))
        if self._extremes:
            self._keep_extremes(self._extremes, pairs)
        else:
            for cell, increment in pairs:
                cell.add(increment)
        self._rows += rows

    def _keep_extremes(self, extremes: Extremes, pairs: list[tuple[Any, Tensor]]) -> None:
        # All are checked before any is changed, so that a refused batch leaves the columns in step.
        for cell, increment in pairs:
            cell.check(increment)
        for cell, increment in pairs:
            cell.add(increment)
        kept = extremes.select(self._cells[0].tensor()).tolist()
        for cell, _ in pairs:
            cell.keep(kept)

    def _storage(self) -> Storage:
        self.state["rows"] = self._rows
        for name, cell in zip(self.statistic.measured, self._cells, strict=True):
            self.state[name] = cell.tensor()
        return super()._storage()


class Number:
    def __init__(self, initial: Tensor) -> None:
        self.value = initial.tolist()
        self._dtype, self._shape = initial.dtype, initial.shape

    def add(self, increment: Any) -> None:
        self.value += increment.item()

    def tensor(self) -> Tensor:
        return torch.tensor(self.value, dtype=self._dtype, device="cpu").view(self._shape)


class Largest(Number):
    def add(self, increment: Tensor) -> None:
        candidate = increment.item()
        if candidate > self.value or candidate != candidate:
            self.value = candidate


class Sums(Number):
    def add(self, increment: Tensor) -> None:
        self.value = [held + more for held, more in zip(self.value, increment.tolist(), strict=True)]


class Merged(Number):
    def __init__(self, initial: Tensor, merge: Merge) -> None:
        super().__init__(initial)
        self._merge = merge

    def add(self, increment: Tensor) -> None:
        self.value = self._merge(self.tensor(), increment.cpu()).tolist()


class Counts:
    """By place, without the zeros: a confusion matrix of 1000 classes would be a list of a million."""

    def __init__(self, initial: Tensor) -> None:
        self.value: dict[int, int] = {}
        self._shape = initial.shape

    def add(self, tally: Tally) -> None:
        counts = self.value
        for place, amount in zip(tally.places.tolist(), tally.amounts.tolist(), strict=True):
            counts[place] = counts.get(place, 0) + amount

    def tensor(self) -> Tensor:
        counts = torch.zeros(self._shape, dtype=torch.int64, device="cpu")
        counts.view(-1)[counts.new_tensor(list(self.value))] = counts.new_tensor(list(self.value.values()))
        return counts


class Rows:
    def __init__(self, name: str) -> None:
        self.value: list[Any] = []
        self._name = name
        # Every dtype is at least as wide as bool.
        self._dtype, self._shape = torch.bool, torch.Size()

    def check(self, rows: Tensor) -> None:
        if self.value:
            check_row_shape(self._name, rows, self._shape)

    def add(self, rows: Tensor) -> None:
        self.value += rows.tolist()
        self._dtype, self._shape = torch.promote_types(self._dtype, rows.dtype), rows.shape[1:]

    def keep(self, places: Iterable[int]) -> None:
        self.value = [self.value[place] for place in places]

    def tensor(self) -> Tensor:
        return torch.tensor(self.value, dtype=self._dtype, device="cpu").view(len(self.value), *self._shape)


def _cell(name: str, state: State, tallied: bool) -> Number | Counts | Rows:
    if state.initial is None:
        return Rows(name)
    if tallied:
        return Counts(state.initial)
    if callable(state.reduce):
        return Merged(state.initial, state.reduce)
    if state.initial.ndim:
        return Sums(state.initial)
    return {"sum": Number, "max": Largest}[state.reduce](state.initial)
