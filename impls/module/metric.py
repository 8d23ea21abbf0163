"""The `torchmetrics.Metric` whose states live in one of the own implementations."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial, reduce
from hashlib import sha256
from typing import Any, ClassVar, Self

import torch
import torchmetrics
from torch import Tensor
from torch.compiler import is_compiling

from metricbench import Context

from ..metrics import METRICS
from ..placements.base import Accumulator
from ..state.declaration import Merge
from . import operator
from .choice import fastest

_STATISTIC = "statistic"
"""A constant state that tells what is counted. A MetricCollection groups members whose states are equal
after one batch, which would else join accuracy with top-k accuracy on an easy one."""
_NOT_PICKLED = ("_accumulator", "_batch", "_add", "_blocks", "_handle", "_backend", "_statistic")


class MetricModule(torchmetrics.Metric):
    """Reading a state such as `hits` gives a copy, and assigning to one copies the value in."""

    metric: ClassVar[str]
    is_differentiable = False
    full_state_update = False
    _statistic: Tensor
    _batch: Accumulator | None

    def __init__(self, ctx: Context) -> None:
        super().__init__(process_group=ctx.group, compute_with_cache=False)
        self.params = dict(ctx.params)
        self._build(ctx.device, {})
        for name, state in self._accumulator.state.states.items():
            merge = partial(_merge_stacked, state.reduce) if callable(state.reduce) else state.reduce
            if state.initial is None:
                self.add_state(name, [], "cat")
            else:
                self.add_state(name, state.initial, merge)
        self.add_state(_STATISTIC, self._statistic, "max")

    def update(self, *inputs: Any, **named: Any) -> None:
        if is_compiling():
            statistic = self._accumulator.statistic
            checked = statistic.check(*(statistic.in_order(inputs, named) if named else inputs))
            operator.update(self._blocks, list(checked), self._handle)
        else:
            self._add(*inputs, **named)
            self.__dict__["_update_count"] += 1  # nn.Module's assignment takes longer than a small update.

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Add a batch, and return the value of that batch alone."""
        if is_compiling():
            return torch.compiler.disable(self.forward)(*inputs, **named)
        if self._batch is None:
            self._batch = fastest(self.metric, self._accumulator.ctx)[0]
        self._batch.reset()
        self._batch.update(*inputs, **named)
        if self._batch.state.storage.ragged:
            self._add(*inputs, **named)
        else:
            for name, value in self._batch.state.views.items():
                self._accumulator.state.adder(name)(value)
        self.__dict__["_update_count"] += 1
        self.__dict__["_forward_cache"] = self._batch.value_or_nan(self._batch.merged(self.dist_sync_on_step))
        return self._forward_cache

    def compute(self) -> Any:
        """Return the value over all ranks' rows. It is never cached, so all ranks always meet here."""
        merged = self._in_group(self.process_group).merged(self.sync_on_compute and not self._is_synced)
        if not merged.numbers["rows"]:
            warnings.warn(f"{self.metric}: compute() found no rows, and gives NaN.", stacklevel=2)
        return self._accumulator.value_or_nan(merged)

    def reset(self) -> None:
        self._accumulator.reset()
        vars(self).update(_update_count=0, _forward_cache=None, _cache=None, _is_synced=False)

    def attach(
        self, engine: Any, name: str, usage: Any = "epoch_wise", *, output_transform: Any = lambda x: x
    ) -> None:
        """Update from an ignite Engine's output, and put the value in `engine.state.metrics[name]`."""
        from .engine import EngineMetric

        EngineMetric(self, output_transform).attach(engine, name, usage)

    def persistent(self, mode: bool = False) -> None:
        super().persistent(mode)
        self._persistent[_STATISTIC] = False

    def extra_repr(self) -> str:
        params = (f"{name}={value!r}" for name, value in self.params.items())
        return ", ".join([*params, f"on {self.device} by {self._backend}"])

    def __hash__(self) -> int:
        return id(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_defaults", ()):
            return super().__getattr__(name)
        views, ragged = self._accumulator.state.views, self._accumulator.state.storage.ragged
        return list(ragged[name].chunks) if name in ragged else views.get(name, self._statistic).clone()

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._accumulator.state if "_accumulator" in self.__dict__ else None
        if state is not None and name in state.views:
            state[name] = value
        elif state is not None and name in state.storage.ragged:
            chunks = [value] if isinstance(value, Tensor) else value
            state.storage.ragged[name].chunks[:] = [one.to(state.device) for one in chunks if len(one)]
        elif name != _STATISTIC:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: one for name, one in super().__getstate__().items() if name not in _NOT_PICKLED}
        return fields | {"_values": self.metric_state}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        values = fields.pop("_values")
        super().__setstate__(fields)
        self._build(values["rows"].device, values)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.process_group)] = self.process_group  # A process group cannot be copied.
        memo[id(self)] = twin = type(self).__new__(type(self))
        twin.__setstate__(deepcopy(self.__getstate__(), memo))
        return twin

    def _build(self, device: torch.device, values: Mapping[str, Any]) -> None:
        """Create the accumulator on `device`, and give its states these values."""
        accumulator, self._backend = fastest(
            self.metric, Context(device=device, group=self.process_group, params=self.params)
        )
        self._accumulator, self._add, self._device = accumulator, accumulator.update, accumulator.state.device
        self._batch = None
        self._blocks, self._handle = operator.blocks_of(accumulator), operator.handle_for(accumulator)
        settings = {name: getattr(one, "__name__", one) for name, one in vars(accumulator.statistic).items()}
        counted = repr([type(accumulator.statistic), settings | {"states": None}])
        self._statistic = torch.tensor(list(sha256(counted.encode()).digest()[:8]), device=device)
        for name, value in values.items():
            setattr(self, name, value)

    def _in_group(self, group: Any) -> Accumulator:
        """Return the accumulator, after a change of `process_group` a new one."""
        if group is not self._accumulator.ctx.group:
            self._build(self.device, self.metric_state)
        return self._accumulator

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = "") -> Self:
        """Follow a model to its device, but keep the states' types whatever it is cast to."""
        if (device := fn(torch.zeros(1, device=self.device)).device) != self.device:
            self._build(device, {} if self.device.type == "meta" else self.metric_state)
        return self

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        usual, self.process_group = self.process_group, process_group or self.process_group
        merged, self.process_group = self._in_group(self.process_group).merged(True), usual
        for name, value in merged.items():
            setattr(self, name, value)

    def _filter_kwargs(self, **named: Any) -> dict[str, Any]:
        return {name: named[name] for name in self._accumulator.statistic.columns if name in named}

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute


def _merge_stacked(merge: Merge, stacked: Tensor) -> Tensor:
    return reduce(merge, stacked.unbind())


# A class for each metric, such as `TopKAccuracy`, since a MetricCollection names its members by their class.
CLASSES: dict[str, type[MetricModule]] = {}
for _metric, _entry in METRICS.items():
    _fields = {"metric": _metric, "higher_is_better": _entry.higher_is_better, "__module__": __name__}
    CLASSES[_metric] = type(_metric.title().replace("_", ""), (MetricModule,), _fields)
    globals()[CLASSES[_metric].__name__] = CLASSES[_metric]
