"""The known faults of the libraries' base classes, which a user's metric inherits without any of its own."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor

from ..plugins.contract import Unsupported
from .outcome import Outcome


@dataclass(frozen=True)
class KnownFault:
    name: str
    base: str
    remedy: str
    conditions: frozenset[str]
    """A failing program must hold one of these."""
    apply: Callable[[Any], None] | None = None
    """Makes the remedy on an instance. The fault is inherited only if the program then passes."""
    frame: str = ""
    """Where no remedy can be tried: the library's file in which the ranks must have hung or crashed."""
    distributed: bool = True
    """Whether it needs several ranks to show."""


def known_faults(outcome: Outcome, conditions: set[str], distributed: bool) -> list[KnownFault]:
    """List the faults that could explain a failure whose program holds these conditions."""
    stacks = "".join(rank.stack for rank in outcome.failure.ranks) if outcome.failure else ""
    stopped = outcome.status in ("hang", "crash")
    return [
        fault
        for fault in _FAULTS
        if fault.conditions & conditions and fault.distributed == distributed
        if (fault.apply or (stopped and fault.frame in stacks))
    ]


def _torchmetrics_in(metric: Any) -> list[Any]:
    """Find the torchmetrics objects in a metric, such as those of a collection or a wrapper."""
    from torchmetrics import Metric

    found = [one for one in getattr(metric, "modules", tuple)() if isinstance(one, Metric)]
    if not found:
        raise Unsupported("it is not built on torchmetrics")
    return found


def _without_cache(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one.compute_with_cache = False


def _with_object_gather(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one.compute_with_cache, one.dist_sync_fn = False, _gather_objects


def _gather_objects(state: Tensor, group: Any = None) -> list[Tensor]:
    """Gather a state, without the placeholder that torchmetrics sends for a list that is empty."""
    parts: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(parts, state.cpu(), group=group)
    filled = [part.to(state.device) for part in parts if part.shape != (0,)] or [state]
    if len({(part.dtype, part.ndim) for part in filled}) > 1:
        raise Unsupported("the ranks' states differ in type, which is the metric's own doing")
    return filled


def _without_casts(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one._apply = lambda *_, **__: None


def _forward_on_a_copy(metric: Any) -> None:
    _torchmetrics_in(metric)
    metric.forward = lambda *inputs, **named: type(metric).forward(deepcopy(metric), *inputs, **named)


def _without_sync(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one._to_sync = False


_FAULTS = (
    KnownFault(
        "torchmetrics caches compute() on each rank",
        "torchmetrics.Metric",
        "pass compute_with_cache=False, so that a rank with no new rows still joins the others in compute()",
        frozenset({"one-rank-updates"}),
        _without_cache,
    ),
    KnownFault(
        "torchmetrics gathers a list state that is empty on some rank",
        "torchmetrics.Metric",
        "give every rank a batch before compute(), or pass a dist_sync_fn that uses all_gather_object",
        frozenset({"empty-rank"}),
        _with_object_gather,
    ),
    KnownFault(
        "torchmetrics casts its states with the parent module",
        "torchmetrics.Metric",
        "keep the metric out of the module that is cast, or override _apply() to keep the states' types",
        frozenset({"cast"}),
        _without_casts,
        distributed=False,
    ),
    KnownFault(
        "torchmetrics loses its state when forward() raises",
        "torchmetrics.Metric",
        "call update() in place of forward() wherever a batch may have no value of its own",
        frozenset({"after-exception"}),
        _forward_on_a_copy,
        distributed=False,
    ),
    KnownFault(
        "torchmetrics stays synced when compute() raises",
        "torchmetrics.Metric",
        "call unsync() after catching the exception",
        frozenset({"after-exception"}),
        _without_sync,
        distributed=False,
    ),
    KnownFault(
        "ignite gathers rows without padding",
        "ignite.metrics.EpochMetric",
        "give every rank the same number of rows, or gather them with all_gather_object yourself",
        frozenset({"uneven-rows", "empty-rank"}),
        frame="ignite/metrics/epoch_metric.py",
    ),
)
