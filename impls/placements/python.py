"""`python-float`: state in Python numbers and lists of them, copied to the host at every update."""

from typing import Any

from torch import Tensor

from metricbench import Context

from ..accumulator import Accumulator
from ..statistics import Extremes
from .cells import Cell, Counts, Largest, Merging, Rows, Sum, Sums


class PythonMetric(Accumulator):
    """The tensors of `state` serve `compute()` alone, since collectives take nothing else."""

    def __init__(self, ctx: Context, metric: str) -> None:
        super().__init__(ctx, metric, "cpu")
        self._extremes = self.statistic if isinstance(self.statistic, Extremes) else None
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._rows = 0
        self._cells = [self._cell(name) for name in self.statistic.measured]

    def update(self, *inputs: Any, **named: Any) -> None:
        inputs = self.statistic.check(*(self.statistic.in_order(inputs, named) if named else inputs))
        rows = inputs[0].shape[0]
        if not rows:
            return
        pairs = list(zip(self._cells, self.statistic.measure(*inputs), strict=True))
        if self._extremes:
            _keep_extremes(self._extremes, pairs)
        else:
            for cell, increment in pairs:
                cell.add(increment)
        self._rows += rows

    def _publish(self) -> None:
        self.state.views["rows"].fill_(self._rows)
        for cell in self._cells:
            cell.publish()

    def _cell(self, name: str) -> Cell:
        if name not in self.state.views:
            return Rows(self.state.storage.piles[name])
        view, reduce = self.state.views[name], self.statistic.states[name].reduce
        if name in self.statistic.tallied:
            return Counts(view)
        if callable(reduce):
            return Merging(view, reduce)
        return {("sum", 0): Sum, ("max", 0): Largest, ("sum", 1): Sums}[reduce, view.ndim](view)


def _keep_extremes(extremes: Extremes, pairs: list[tuple[Any, Tensor]]) -> None:
    # All are checked before any is changed, so that a refused batch leaves the columns in step.
    for cell, increment in pairs:
        cell.check(increment)
    for cell, increment in pairs:
        cell.add(increment)
    kept = extremes.select(pairs[0][0].tensor()).tolist()
    for cell, _ in pairs:
        cell.keep(kept)
