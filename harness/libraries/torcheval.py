"""torcheval: its adapter, and what an audit records of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .library import Library, Watched

if TYPE_CHECKING:
    from ..plugins.contract import Context, Metric


class TorchevalAdapter:
    """Merges through torcheval's toolkit, since a torcheval metric's own `compute()` sees one rank only."""

    def __init__(self, metric: Any, ctx: Context) -> None:
        from torcheval.metrics.toolkit import sync_and_compute

        self.metric = metric
        self.reset = metric.reset
        self.update = torcheval_update(metric)
        self.state_dict, self.load_state_dict = metric.state_dict, metric.load_state_dict
        self.compute = partial(sync_and_compute, metric, ctx.group) if ctx.world_size > 1 else metric.compute


def torcheval_update(metric: Any) -> Callable[..., object]:
    """Return an `update` that takes every input by position. Mean and Sum take their weight by keyword."""
    update: Callable[..., object] = metric.update
    parameters = list(inspect.signature(update).parameters.values())
    if len(parameters) == 2 and parameters[1].name == "weight":
        return partial(weighted_update, update)  # A copy of the metric would share a closure.
    return update


def weighted_update(update: Callable[..., object], input: Any, weight: Any = 1.0) -> object:
    return update(input, weight=weight)


class Torcheval(Library):
    name = distribution = "torcheval"
    packages = ("torcheval",)
    preload = ("torcheval.metrics.toolkit",)
    adapter = TorchevalAdapter
    unsupported_on = MappingProxyType(
        {"horovod": "torcheval merges ranks only through torch.distributed, and has no hook for Horovod"}
    )
    watched = (Watched("torcheval.metrics.metric", "Metric", ("update", "compute", "reset", "merge_state")),)
    # Every way to merge a torcheval metric goes through these two.
    merging_functions = (
        ("torcheval.metrics.toolkit", "get_synced_metric"),
        ("torcheval.metrics.toolkit", "get_synced_metric_collection"),
    )
    function_modules = ("torcheval.metrics.functional",)
    metric_modules = ("torcheval.metrics",)
    parameter_attributes = (
        ("k", "k"),
        ("threshold", "threshold"),
        ("ignore_index", "ignore_index"),
        ("data_range", "data_range"),
    )

    def adapt_dictionary(self, members: Mapping[str, Any], ctx: Context, one_by_one: Any) -> Metric:
        """Merge all members in one collective."""
        from torcheval.metrics.toolkit import sync_and_compute_collection

        if ctx.world_size > 1:
            one_by_one.compute = partial(sync_and_compute_collection, dict(members), ctx.group)
        return super().adapt_dictionary(members, ctx, one_by_one)
