"""`cpu-tensor` and `gpu-tensor` keep state in tensors, which torch's own operations update in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..metrics.base import SparseCounts, Statistic
from ..metrics.examples import Extremes
from ..state.local import LocalState
from .base import Accumulator


class TensorCode:
    """Measures a batch on its own device. If the state is there too, `update()` never waits for it."""

    statistic: Statistic
    state: LocalState

    def _bind(self) -> None:
        statistic, state = self.statistic, self.state
        self._rows = state.views["rows"]
        self._adders: list[Callable[[Any], object]] = [
            partial(_add_sparse, state.views[name]) if name in statistic.sparse else state.adder(name)
            for name in statistic.measured
        ]
        self._extremes = statistic if isinstance(statistic, Extremes) else None

    def update(self, *inputs: Any, **named: Any) -> None:
        inputs = self.statistic.check(*(self.statistic.in_order(inputs, named) if named else inputs))
        if self.statistic.is_empty(inputs[0]):
            return
        increments, rows = self.statistic.measure(*inputs), self.statistic.count_rows(*inputs)
        if getattr(inputs[0], "device", None) != self.state.device:  # A list has no one device.
            increments = tuple(_move(increment, self.state.device) for increment in increments)
            rows = _move(rows, self.state.device)
        if self._extremes:
            self._keep_extremes(self._extremes, increments)
        else:
            for adder, increment in zip(self._adders, increments, strict=True):
                adder(increment)
        self._rows.add_(rows)

    def _keep_extremes(self, extremes: Extremes, increments: tuple[Tensor, ...]) -> None:
        columns = list(self.state.storage.ragged.values())
        # All are joined before any is stored, so that a refused batch leaves the columns in step.
        candidates = [column.joined_with(rows) for column, rows in zip(columns, increments, strict=True)]
        for column, rows in zip(columns, extremes.measure(*candidates), strict=True):
            column.replace(rows)


class TensorMetric(TensorCode, Accumulator):
    pass


def _add_sparse(counts: Tensor, increment: SparseCounts) -> None:
    counts.view(-1).scatter_add_(0, increment.places, increment.amounts)


def _move(increment: Any, device: torch.device) -> Any:
    if isinstance(increment, SparseCounts):
        return SparseCounts(increment.places.to(device), increment.amounts.to(device))
    return increment.to(device) if isinstance(increment, Tensor) else increment
