"""torchmetrics: what an audit records of it, and its known faults. Its metrics need no adapter."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from .library import KnownFault, Library, Watched, instances_in

if TYPE_CHECKING:
    from torch import Tensor

    from ..plugins.contract import Context


def _control(ctx: Context, *, keeps_rows: bool = False, least_rows: int = 0) -> Any:
    """Build a sound weighted sum. With `least_rows` it refuses to compute from fewer, as R2Score does."""
    import torch
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat

    class Sum(Metric):
        total: Tensor
        rows: Tensor
        weights: list[Tensor]

        def __init__(self) -> None:
            super().__init__(process_group=ctx.group)
            self.add_state("total", torch.tensor(0.0), "sum")
            self.add_state("rows", torch.tensor(0), "sum")
            if keeps_rows:
                self.add_state("weights", [], "cat")

        def update(self, values: Tensor, weights: Tensor) -> None:
            self.total += (values * weights).sum()
            self.rows += len(weights)
            if keeps_rows:
                self.weights.append(weights.clone())

        def compute(self) -> Tensor:
            if (len(dim_zero_cat(self.weights)) if keeps_rows else self.rows) < least_rows:
                raise ValueError(f"it needs {least_rows} rows")
            return self.total

    return Sum().to(ctx.device)


def _torchmetrics_in(metric: Any) -> list[Any]:
    from torchmetrics import Metric

    return instances_in(metric, Metric)


def _without_cache(metric: Any) -> bool:
    caching = [one for one in _torchmetrics_in(metric) if one.compute_with_cache]
    for one in caching:
        one.compute_with_cache = False
    return bool(caching)


def _with_object_gather(metric: Any) -> bool:
    affected = list(filter(_sends_placeholders, _torchmetrics_in(metric)))
    for one in affected:
        one.dist_sync_fn = _gather_objects
    return bool(affected)


def _sends_placeholders(metric: Any) -> bool:
    """Tell whether torchmetrics itself gathers a list state, and no other state looks like a placeholder."""
    defaults = metric._defaults.values()
    has_list = any(isinstance(one, list) for one in defaults)
    has_empty_tensor = any(getattr(one, "shape", None) == (0,) for one in defaults)
    return has_list and not has_empty_tensor and metric.dist_sync_fn is None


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


def _with_horovod_hooks(metric: Any) -> bool:
    """The cache goes too, since it would make ranks hang that have only now begun to merge."""
    for one in (found := _torchmetrics_in(metric)):
        if one.dist_sync_fn is None or not one.distributed_available_fn():
            one.dist_sync_fn, one.distributed_available_fn = _gather_over_horovod, _is_distributed
            one.compute_with_cache = False
    return bool(found)


def _gather_over_horovod(state: Tensor, group: Any = None) -> list[Tensor]:
    import horovod.torch as hvd

    parts = hvd.allgather_object(state)
    return _without_placeholders([parts[rank] for rank in group.ranks] if group else parts, state)


def _is_distributed() -> bool:
    return True


def _without_casts(metric: Any) -> bool:
    for one in (found := _torchmetrics_in(metric)):
        one._apply = lambda *_, **__: None
    return bool(found)


def _forward_on_a_copy(metric: Any) -> bool:
    forward = getattr(type(metric), "forward", None)
    if forward is None or not forward.__module__.startswith("torchmetrics."):
        return False
    metric.forward = lambda *inputs, **named: forward(deepcopy(metric), *inputs, **named)
    return True


def _unsynced_after_errors(metric: Any) -> bool:
    for one in (found := _torchmetrics_in(metric)):
        one.compute = partial(_compute_or_unsync, one, one.compute)
    return bool(found)


def _compute_or_unsync(metric: Any, compute: Any) -> Any:
    try:
        return compute()
    except Exception:
        metric.unsync(should_unsync=metric._is_synced)
        raise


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
            "torchmetrics looks for other ranks only in torch.distributed, so under Horovod each rank keeps "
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
            _control,
        ),
        KnownFault(
            "torchmetrics gathers a list state that is empty on some rank",
            "torchmetrics.Metric",
            "give every rank a batch before compute(), or pass a dist_sync_fn that uses all_gather_object "
            "and leaves out the empty tensors",
            frozenset({"empty-rank"}),
            _with_object_gather,
            partial(_control, keeps_rows=True),
        ),
        KnownFault(
            "torchmetrics casts its states with the parent module",
            "torchmetrics.Metric",
            "keep the metric outside the module on which you call .half() or .to(dtype), or override "
            "_apply() so that the states keep their dtypes",
            frozenset({"cast"}),
            _without_casts,
            _control,
        ),
        KnownFault(
            "torchmetrics loses its state when forward() raises",
            "torchmetrics.Metric",
            "call update() in place of forward() wherever compute() could raise on a single batch",
            frozenset({"after-exception"}),
            _forward_on_a_copy,
            partial(_control, least_rows=2),
        ),
        KnownFault(
            "torchmetrics stays synced when compute() raises",
            "torchmetrics.Metric",
            "call unsync() after catching the exception",
            frozenset({"after-exception"}),
            _unsynced_after_errors,
            partial(_control, least_rows=2),
        ),
    )

    def merges_ranks(self, metric: Any) -> bool:
        return vars(metric).get("sync_on_compute") is not False

    def members(self, metric: Any) -> Mapping[str, Any]:
        from torchmetrics import MetricCollection

        return dict(metric.items()) if isinstance(metric, MetricCollection) else {}
