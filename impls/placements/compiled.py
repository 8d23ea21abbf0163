"""`torch-compile` runs the tensor code of an update, with its additions to the state, as one graph."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from metricbench import Context, Unsupported

from ..metrics.base import SparseCounts, Statistic
from .base import Accumulator


class CompiledMetric(Accumulator):
    """Accumulates in tensors of its own, since a graph that writes to views of one block copies the block."""

    def __init__(self, ctx: Context, metric: str) -> None:
        super().__init__(ctx, metric, ctx.device)

    def reset(self) -> None:
        super().reset()
        for name, total in self._totals.items():
            total.copy_(self.state.views[name].view(-1))

    def update(self, *inputs: Any, **named: Any) -> None:
        inputs = self.statistic.check(*(self.statistic.in_order(inputs, named) if named else inputs))
        if not inputs[0].numel():
            return
        # Generated C++ takes a bool's byte to be 0 or 1, but PIL writes 255. So the graph gets the bytes.
        bools = [one.dtype == torch.bool for one in inputs]
        given = [one.view(torch.uint8) if one.dtype == torch.bool else one for one in inputs]
        try:
            self._add(self.statistic, self._totals, bools, *given)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            if "compiler" not in str(error.inner_exception).lower():
                raise
            raise Unsupported(f"torch.compile needs a compiler: {error.inner_exception}") from error

    def _bind(self) -> None:
        with torch.inference_mode(False):
            # They are flat, since Inductor loses what is added to a float64 tensor without dimensions.
            self._totals = {name: view.view(-1).clone() for name, view in self.state.views.items()}
        self._add = _compiled(self.metric, repr(sorted(self.ctx.params.items())), self.ctx.device.type)

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        super()._load(values, saved_on)
        self._bind()

    def _publish(self) -> None:
        for name, total in self._totals.items():
            self.state.views[name].view(-1).copy_(total)


def _add(statistic: Statistic, totals: dict[str, Tensor], bools: list[bool], *given: Tensor) -> None:
    inputs = [one != 0 if is_bool else one for one, is_bool in zip(given, bools, strict=True)]
    for name, increment in zip(statistic.measured, statistic.measure(*inputs), strict=True):
        total, reduce = totals[name], statistic.states[name].reduce
        if isinstance(increment, SparseCounts):
            total.scatter_add_(0, *increment)
        elif reduce == "sum":
            total.add_(increment)
        else:
            total.copy_(reduce(total, increment) if callable(reduce) else torch.maximum(total, increment))
    totals["rows"].add_(statistic.count_rows(*inputs))


@cache
def _compiled(metric: str, params: str, device: str) -> Callable[..., None]:
    """Compile a copy of `_add`. torch keeps few graphs for one function, and then stops compiling it."""
    code = _add.__code__.replace(co_name=f"add_to_{metric}_{crc32(params.encode())}")
    return torch.compile(FunctionType(code, globals()), backend="openxla" if device == "xla" else "inductor")
