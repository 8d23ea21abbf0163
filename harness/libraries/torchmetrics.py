"""torchmetrics: what an audit records of it, and its known faults. Its metrics need no adapter."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from .library import KnownFault, Library, Watched

if TYPE_CHECKING:
    from torch import Tensor


def _torchmetrics_in(metric: Any) -> list[Any]:
    """Find the torchmetrics objects in a metric, such as those of a collection or a wrapper."""
    from torchmetrics import Metric

    found = [one for one in getattr(metric, "modules", tuple)() if isinstance(one, Metric)]
    if not found:
        raise TypeError("it is not built on torchmetrics")
    return found


def _without_cache(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one.compute_with_cache = False


def _with_object_gather(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one.compute_with_cache, one.dist_sync_fn = False, _gather_objects


def _gather_objects(state: Tensor, group: Any = None) -> list[Tensor]:
    """Gather a state, without the placeholder that torchmetrics sends for a list that is empty."""
    import torch.distributed as dist

    parts: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(parts, state.cpu(), group=group)
    return _without_placeholders(parts, state)


def _without_placeholders(parts: list[Tensor], state: Tensor) -> list[Tensor]:
    filled = [part.to(state.device) for part in parts if part.shape != (0,)] or [state]
    if len({(part.dtype, part.ndim) for part in filled}) > 1:
        raise TypeError("the ranks' states differ in type, which is the metric's own doing")
    return filled


def _with_horovod_hooks(metric: Any) -> None:
    """The cache goes too, since it would make ranks hang that have only now begun to merge."""
    for one in _torchmetrics_in(metric):
        if one.dist_sync_fn is None or not one.distributed_available_fn():
            one.dist_sync_fn, one.distributed_available_fn = _gather_over_horovod, _is_distributed
            one.compute_with_cache = False


def _gather_over_horovod(state: Tensor, group: Any = None) -> list[Tensor]:
    import horovod.torch as hvd

    parts = hvd.allgather_object(state)
    return _without_placeholders([parts[rank] for rank in group.ranks] if group else parts, state)


def _is_distributed() -> bool:
    return True


def _without_casts(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one._apply = lambda *_, **__: None


def _forward_on_a_copy(metric: Any) -> None:
    _torchmetrics_in(metric)
    metric.forward = lambda *inputs, **named: type(metric).forward(deepcopy(metric), *inputs, **named)


def _without_sync(metric: Any) -> None:
    for one in _torchmetrics_in(metric):
        one._to_sync = False


class Torchmetrics(Library):
    name = distribution = "torchmetrics"
    packages = preload = metric_modules = ("torchmetrics",)
    watched = (
        # An instance has its own update() and compute(), and the latter does the merging.
        Watched("torchmetrics.metric", "Metric", ("forward", "reset", "merge_state"), ("update", "compute")),
        Watched("torchmetrics.collections", "MetricCollection", ("update", "forward", "compute", "reset")),
    )
    function_modules = ("torchmetrics.functional",)
    parameter_attributes = (
        ("k", "top_k"),
        ("threshold", "threshold"),
        ("ignore_index", "ignore_index"),
        ("bins", "n_bins"),
        ("data_range", "data_range"),
    )
    faults = (
        KnownFault(
            "torchmetrics does not see Horovod's ranks",
            "torchmetrics.Metric",
            "torchmetrics looks for other ranks in torch.distributed alone, so under Horovod each rank keeps "
            "its own value. Pass dist_sync_fn=lambda state, group: hvd.allgather_object(state) and "
            "distributed_available_fn=lambda: hvd.size() > 1",
            frozenset(),
            _with_horovod_hooks,
            backend="horovod",
        ),
        KnownFault(
            "torchmetrics caches compute() on each rank",
            "torchmetrics.Metric",
            "pass compute_with_cache=False, so that a rank with no new rows still joins the others in "
            "compute()",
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
    )

    def merges_ranks(self, metric: Any) -> bool:
        return vars(metric).get("sync_on_compute") is not False

    def members(self, metric: Any) -> Mapping[str, Any]:
        from torchmetrics import MetricCollection

        return dict(metric.items()) if isinstance(metric, MetricCollection) else {}
