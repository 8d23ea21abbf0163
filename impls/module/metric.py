"""The `torchmetrics.Metric` whose states live in a fused kernel's accumulator, or else in tensor code's."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
import torchmetrics
from torch import Tensor
from torch.compiler import is_compiling
from torchmetrics.metric import jit_distributed_available
from torchmetrics.utilities.distributed import gather_all_tensors

import metricbench as mb

from .. import build, kernels_of
from ..metrics import METRICS
from ..metrics.base import ListStatistic
from ..placements.base import Accumulator
from ..placements.tensor import TensorMetric
from ..state import MergedState
from ..state.declaration import Merge
from ..state.settings import FixedSettings, as_given
from ..state.sync import joined
from . import operator

_IDENTITY = "identity"
"""A constant state that differs between modules, so that a MetricCollection never groups them. After every
update it would copy the first member's states to the others, which costs more than their own updates."""
_REBUILT = """_accumulator _add _backend _batch _blocks _defaults _device _handle _identity _not_pickled
    _reductions _settings process_group"""


class MetricModule(FixedSettings, torchmetrics.Metric):
    """Reading a state such as `hits` gives a copy, and assigning to one copies the value in."""

    if TYPE_CHECKING:  # TorchScript reads a class's annotations, and does not know these types.
        metric: ClassVar[str]
        _identity: Tensor
        _batch: Accumulator | None
    # TorchScript would compile an accumulator's class, and could not load what it made of it.
    __jit_ignored_attributes__ = ["device", "_accumulator", "_batch"]  # noqa: RUF012
    is_differentiable = False
    full_state_update = False

    def __init__(self, ctx: mb.Context) -> None:
        super().__init__(process_group=ctx.group, compute_with_cache=False)
        self._build(ctx.device, ctx.params, {})
        for name, state in self._accumulator.state.states.items():
            merge = partial(_merge_stacked, state.reduce) if callable(state.reduce) else state.reduce
            if state.initial is None:
                self.add_state(name, [], "cat")
            else:
                self.add_state(name, state.initial, merge)
        self.add_state(_IDENTITY, self._identity, "max")
        self._fix_settings(settings := self._accumulator.resolved_params())
        self._not_pickled = {*_REBUILT.split(), *settings}

    def update(self, *inputs: Any, **named: Any) -> None:
        if not is_compiling():
            self._add(*inputs, **named)
            self.__dict__["_update_count"] += 1  # nn.Module's assignment takes longer than a small update.
        elif isinstance(statistic := self._accumulator.statistic, ListStatistic):
            torch.compiler.disable(self.update)(*inputs, **named)
        else:
            checked = statistic.check(*(statistic.in_order(inputs, named) if named else inputs))
            operator.update(self._blocks, list(checked), self._handle)

    @torch.jit.unused
    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Add a batch, and return the value of that batch alone."""
        if is_compiling():
            return torch.compiler.disable(self.forward)(*inputs, **named)
        self._follow_group()
        if self._batch is None:
            self._batch = _fastest(self.metric, self._accumulator.ctx)[0]
        self._batch.reset()
        self._batch.update(*inputs, **named)
        if self._batch.state.storage.ragged:
            self._add(*inputs, **named)
        else:
            for name, value in self._batch.state.views.items():
                self._accumulator.state.adder(name)(value)
        self.__dict__["_update_count"] += 1
        merged = self._merged(self._batch, self.dist_sync_on_step and self._is_distributed())
        self.__dict__["_forward_cache"] = self._batch.value_or_nan(merged)
        return self._forward_cache

    def compute(self) -> Any:
        """Return the value over all ranks' rows. It is never cached, so all ranks always meet here."""
        self._follow_group()
        over_ranks = self.sync_on_compute and not self._is_synced and self._is_distributed()
        merged = self._merged(self._accumulator, over_ranks)
        if not merged.numbers["rows"]:
            warnings.warn(
                f"{self.metric}: compute() found no rows, so it returns NaN. Call update() first.",
                stacklevel=2,
            )
        return self._accumulator.value_or_nan(merged)

    def reset(self) -> None:
        self._accumulator.reset()
        vars(self).update(_update_count=0, _forward_cache=None, _cache=None, _is_synced=False)

    def sync(
        self,
        dist_sync_fn: Any = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Any = None,
    ) -> None:
        super().sync(dist_sync_fn, process_group, should_sync, distributed_available or self._is_distributed)

    def attach(
        self, engine: Any, name: str, usage: Any = "epoch_wise", *, output_transform: Any = lambda x: x
    ) -> None:
        """Update from an ignite Engine's output, and put the value in `engine.state.metrics[name]`."""
        from .engine import EngineMetric

        EngineMetric(self, output_transform).attach(engine, name, usage)

    def persistent(self, mode: bool = False) -> None:
        super().persistent(mode)
        self._persistent[_IDENTITY] = False

    def extra_repr(self) -> str:
        params = (f"{name}={value!r}" for name, value in self._accumulator.ctx.params.items())
        return ", ".join([*params, f"on {self.device} by {self._backend}"])

    def __hash__(self) -> int:
        return id(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_defaults", ()):
            return super().__getattr__(name)
        views, ragged = self._accumulator.state.views, self._accumulator.state.storage.ragged
        return list(ragged[name].chunks) if name in ragged else views.get(name, self._identity).clone()

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._accumulator.state if "_accumulator" in self.__dict__ else None
        if name == "_computed":  # A MetricCollection sets it at every update, and nn.Module's way is slow.
            self.__dict__[name] = value
        elif state is not None and name in state.views:
            state[name] = value
        elif state is not None and name in state.storage.ragged:
            chunks = [value] if isinstance(value, Tensor) else value
            state.storage.ragged[name].chunks[:] = [one.to(state.device) for one in chunks if len(one)]
        elif name != _IDENTITY:
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the metric's public name, settings and values, torchmetrics' options and a user's own."""
        ctx = replace(as_given(self._accumulator.ctx), group=self.process_group)
        state = self._accumulator.state.copy_values(), self.device
        options = {name: one for name, one in self.__getstate__().items() if name not in self._not_pickled}
        return mb.restore, (self.metric, "module", ctx, state), options

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.process_group)] = self.process_group  # A process group cannot be copied.
        restore, arguments, options = self.__reduce__()
        twin: Self = restore(*deepcopy(arguments, memo))
        memo[id(self)] = twin
        twin.__setstate__(deepcopy(options, memo))
        return twin

    def _load(self, ctx: mb.Context, values: Mapping[str, Any]) -> None:
        """Build the module on the device of `values`, which `torch.load` may have moved, and copy them in."""
        MetricModule.__init__(self, replace(ctx, device=values["rows"].device))
        for name, value in values.items():
            setattr(self, name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}rows" in state_dict:
            self._accumulator.reset()  # The checkpoint may be older than one of the states.
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _build(self, device: torch.device, params: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        """Create the accumulator on `device`, and give its states these values."""
        ctx = mb.Context(device=device, group=self.process_group, params=dict(params))
        accumulator, self._backend = _fastest(self.metric, ctx)
        self._accumulator, self._add, self._device = accumulator, accumulator.update, accumulator.state.device
        self._batch = None
        self._blocks, self._handle = operator.blocks_of(accumulator), operator.handle_for(accumulator)
        # As bytes, since a MetricCollection takes large numbers that are close for equal.
        self._identity = torch.tensor(list(id(self).to_bytes(8)), device=device)
        for name, value in values.items():
            setattr(self, name, value)

    def _follow_group(self) -> None:
        if self.process_group is not self._accumulator.ctx.group:
            self._build(self.device, self._accumulator.ctx.params, self.metric_state)

    def _is_distributed(self) -> bool:
        """torchmetrics' default would not see a Horovod job, over which the states merge as well."""
        ask = self.distributed_available_fn
        return joined() if ask in (None, jit_distributed_available) else bool(ask())

    def _merged(
        self, accumulator: Accumulator, over_ranks: bool, sync_fn: Any = None, whole: bool = False
    ) -> MergedState:
        """Merge by torchmetrics' `dist_sync_fn` if the user has one, as on a TPU."""
        sync_fn = sync_fn or self.dist_sync_fn
        if sync_fn is not None:
            return accumulator.merged(
                over_ranks, lambda tensor, group: sync_fn(tensor, group=group), whole=whole
            )
        if over_ranks and not joined():
            raise mb.UsageError(
                f"{self.metric}: distributed_available_fn says that there are other ranks, but "
                "neither torch.distributed nor Horovod is initialised. "
                "Give a dist_sync_fn that gathers a tensor from them."
            )
        return accumulator.merged(over_ranks, whole=whole)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = "") -> Self:
        """Follow a model to its device, but keep the states' types whatever it is cast to."""
        if (device := fn(torch.zeros(1, device=self.device)).device) != self.device:
            values = {} if self.device.type == "meta" else self.metric_state
            self._build(device, self._accumulator.ctx.params, values)
        return self

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        usual, self.process_group = self.process_group, process_group or self.process_group
        self._follow_group()
        self.process_group = usual
        sync_fn = None if dist_sync_fn is gather_all_tensors else dist_sync_fn  # That is `sync()`'s default.
        for name, value in self._merged(self._accumulator, True, sync_fn, whole=True).items():
            setattr(self, name, value)

    def _filter_kwargs(self, **named: Any) -> dict[str, Any]:
        return {name: named[name] for name in self._accumulator.statistic.columns if name in named}

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute


def _fastest(metric: str, ctx: mb.Context) -> tuple[Accumulator, str]:
    """Return the fused kernel for the device or else tensor code, and the words that say which it is."""
    kernel = next((name for name, devices in kernels_of(metric).items() if ctx.device.type in devices), None)
    try:
        if not kernels_of(metric):
            reason = "this metric has no fused kernel"
        elif kernel is None:
            reason = f"there is no kernel for {ctx.device.type}"
        else:
            return build(metric, kernel, ctx), f"{kernel} kernel"
    except (mb.Unsupported, RuntimeError) as error:  # Such as a failed build, or a missing driver.
        reason = f"kernel unavailable: {str(error).splitlines()[0].rstrip('.:')}"
    made = TensorMetric(ctx, metric, ctx.device)
    return made, made.statistic.computed_by or f"tensor code ({reason})"


def _merge_stacked(merge: Merge, stacked: Tensor) -> Tensor:
    return reduce(merge, stacked.unbind())


# A class for each metric, such as `TopKAccuracy`, since a MetricCollection names its members by their class.
CLASSES: dict[str, type[MetricModule]] = {}
for _metric, _entry in METRICS.items():
    _fields = {"metric": _metric, "higher_is_better": _entry.higher_is_better, "__module__": __name__}
    CLASSES[_metric] = type(_metric.title().replace("_", ""), (MetricModule,), _fields)
