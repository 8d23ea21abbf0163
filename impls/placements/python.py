"""`python-float` keeps state in Python numbers and lists, so every update copies to the host."""

from typing import Any

import torch
from torch import Tensor

from metricbench import Context

from ..metrics.base import SparseCounts
from ..metrics.examples import Extremes
from .base import Accumulator
from .python_states import CountDict, MergedVector, PythonState, RowList, ScalarMax, ScalarSum, VectorSum


class PythonMetric(Accumulator):
    """Fills the tensors of `state` only for `compute()`, since collectives take nothing but tensors."""

    def __init__(self, ctx: Context, metric: str) -> None:
        super().__init__(ctx, metric, "cpu")

    def reset(self) -> None:
        super().reset()
        self._rows = 0
        self._python_states = [self._python_state(name) for name in self.statistic.measured]

    def update(self, *inputs: Any, **named: Any) -> None:
        inputs = self.statistic.check(*(self.statistic.in_order(inputs, named) if named else inputs))
        if not inputs[0].numel():
            return
        pairs = list(zip(self._python_states, self.statistic.measure(*inputs), strict=True))
        if self._extremes:
            _keep_extremes(self._extremes, pairs)
        else:
            for held, increment in pairs:
                held.add(increment)
        self._rows += int(self.statistic.count_rows(*inputs))

    def _bind(self) -> None:
        self._extremes = self.statistic if isinstance(self.statistic, Extremes) else None
        self.reset()

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        super().__init__(self.ctx, self.metric, "cpu")
        self._rows = int(values["rows"])
        # Adding a value to an initial state gives that value.
        for name, held in zip(self.statistic.measured, self._python_states, strict=True):
            if (value := values.get(name)) is None:  # The metric was pickled before it had this state.
                continue
            if name in self.statistic.sparse:
                held.add(SparseCounts(value.view(-1).nonzero().view(-1), value[value != 0]))
            elif self._rows:
                held.add(value)

    def _publish(self) -> None:
        self.state.views["rows"].fill_(self._rows)
        for held in self._python_states:
            held.publish()

    def _python_state(self, name: str) -> PythonState:
        if name not in self.state.views:
            return RowList(self.state.storage.ragged[name])
        view, reduce = self.state.views[name], self.statistic.states[name].reduce
        if name in self.statistic.sparse:
            return CountDict(view)
        if callable(reduce):
            return MergedVector(view, reduce)
        return {("sum", 0): ScalarSum, ("max", 0): ScalarMax, ("sum", 1): VectorSum}[reduce, view.ndim](view)


def _keep_extremes(extremes: Extremes, pairs: list[tuple[Any, Tensor]]) -> None:
    # All are checked before any is changed, so that a refused batch leaves the columns in step.
    for held, increment in pairs:
        held.check(increment)
    for held, increment in pairs:
        held.add(increment)
    kept = extremes.select(pairs[0][0].tensor()).tolist()
    for held, _ in pairs:
        held.keep(kept)
