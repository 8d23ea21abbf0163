"""`python-float` keeps state in Python numbers and lists, so every update copies to the host."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from metricbench import Context

from ..metrics.base import SparseCounts
from ..metrics.examples import Extremes
from ..state.declaration import Merge
from ..state.storage import RaggedState, check_row_shape
from .base import Accumulator


class PythonState(Protocol):
    """Holds one state in Python numbers. There is a class for each way in which a batch adds to a state."""

    def add(self, increment: Any, /) -> None: ...

    def publish(self) -> None:
        """Write the value to the state's tensor."""


class ScalarSum:
    def __init__(self, view: Tensor) -> None:
        self.view = view
        self.value: Any = view.tolist()

    def add(self, increment: Any) -> None:
        self.value += increment.item() if isinstance(increment, Tensor) else increment

    def publish(self) -> None:
        self.view.fill_(self.value)


class ScalarMax(ScalarSum):
    def add(self, increment: Tensor) -> None:
        candidate = increment.item()
        # A NaN stays for good, since nothing compares greater.
        if candidate > self.value or candidate != candidate:
            self.value = candidate


class VectorSum(ScalarSum):
    def add(self, increment: Tensor) -> None:
        self.value = [held + more for held, more in zip(self.value, increment.tolist(), strict=True)]

    def publish(self) -> None:
        self.view.copy_(self.view.new_tensor(self.value))


class MergedVector(VectorSum):
    def __init__(self, view: Tensor, merge: Merge) -> None:
        super().__init__(view)
        self.merge = merge

    def add(self, increment: Tensor) -> None:
        self.value = self.merge(self.view.new_tensor(self.value), increment.cpu()).tolist()


class CountDict:
    """Keeps only the counts that a batch has touched: a confusion matrix of 1000 classes has a million."""

    def __init__(self, view: Tensor) -> None:
        self.view = view
        self.value: dict[int, int] = {}

    def add(self, increment: SparseCounts) -> None:
        counts = self.value
        for place, amount in zip(increment.places.tolist(), increment.amounts.tolist(), strict=True):
            counts[place] = counts.get(place, 0) + amount

    def publish(self) -> None:
        self.view.view(-1).numpy()[list(self.value)] = list(self.value.values())


class RowList:
    def __init__(self, ragged: RaggedState) -> None:
        self.ragged = ragged
        self.value: list[Any] = []
        # The dtype starts as bool, which promotes to any other.
        self.dtype, self.shape = torch.bool, torch.Size()

    def check(self, rows: Tensor) -> None:
        self.ragged.check(rows)
        if self.value:
            check_row_shape(self.ragged.name, rows, self.shape)

    def add(self, rows: Tensor) -> None:
        self.value += rows.tolist()
        self.dtype, self.shape = torch.promote_types(self.dtype, rows.dtype), rows.shape[1:]

    def keep(self, places: Iterable[int]) -> None:
        self.value = [self.value[place] for place in places]

    def tensor(self) -> Tensor:
        # NumPy reads a long list several times as fast as torch does.
        return torch.from_numpy(np.array(self.value)).to(self.dtype).view(len(self.value), *self.shape)

    def publish(self) -> None:
        self.ragged.replace(self.tensor())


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
        if self.statistic.is_empty(inputs[0]):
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
