"""The two hooks without which a torchmetrics object does not merge under Horovod."""

from typing import Any

from .pickling import pickled_by_name


def with_horovod_hooks(made: Any) -> Any:
    """Set the hooks on a metric, or on each metric in a collection or an expression."""
    from torchmetrics import Metric

    for metric in (one for one in made.modules() if isinstance(one, Metric)):
        metric.dist_sync_fn, metric.distributed_available_fn = _gather, _has_other_ranks
    return made


@pickled_by_name
def _gather(state: Any, group: Any = None) -> Any:
    """`hvd.allgather` needs one dtype on all ranks, and does not say which rows are whose."""
    import horovod.torch as hvd

    return hvd.allgather_object(state)


@pickled_by_name
def _has_other_ranks() -> bool:
    import horovod.torch as hvd

    return bool(hvd.is_initialized() and hvd.size() > 1)
