"""Binds a strategy to a metric's states and a process group."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from metricbench import Context, UsageError

from .. import SYNCS
from ..merged import MergedState
from ..storage import Storage
from .communicator import Communicator, CustomGather, Gather, torch_joined
from .horovod import HorovodCommunicator, running_horovod
from .packed import bind_packed
from .per_state import coalesced, per_state_gather, per_state_reduce
from .rank_zero import rank_zero
from .reductions import merge_alone

_PER_STATE = {
    "per-state-gather": per_state_gather,
    "per-state-reduce": per_state_reduce,
    "coalesced": coalesced,
}


class Synchronizer:
    def __init__(self, ctx: Context, storage: Storage) -> None:
        self._ctx, self._storage = ctx, storage
        self._strategy = ctx.sync or SYNCS[0]
        if self._strategy not in SYNCS:
            raise UsageError(f'no sync strategy "{self._strategy}". Choose from: {", ".join(SYNCS)}.')
        self._comm: Communicator | None = None
        self._merge: Callable[[], MergedState] | None = None
        if _group_size(ctx) > 1:
            self._connect()

    def __reduce__(self) -> tuple[Any, ...]:
        """Load as None, since the process that loads this may be another rank, or in no job at all."""
        return type(None), ()

    def run(self, finish: Callable[[MergedState], Any], gather: Gather | None) -> Any:
        """Merge the states of all ranks, and return what `finish` makes of them."""
        if gather is not None:
            if self._strategy != "per-state-gather":
                raise UsageError(
                    f'the "{self._strategy}" strategy would not call your gather function. '
                    'Create the metric with sync="per-state-gather".'
                )
            return finish(merge_by(gather, self._ctx, self._storage))
        # A metric may be made before its process group, and be used after that ends or is replaced.
        comm = self._comm if self._comm and self._comm.is_current() else self._connect()
        if comm is None:
            return finish(merge_alone(self._storage))
        if self._merge is None:
            return rank_zero(self._storage, comm, finish)
        return finish(self._merge())

    def _connect(self) -> Communicator | None:
        """Bind the strategy to the present process group. Return None if there is no other rank."""
        size = _group_size(self._ctx)
        if size < 0:
            raise UsageError(
                "compute(): this rank is not in the metric's group. Call compute() only on the group's ranks."
            )
        if size == 1 and not torch_joined() and _has_xla_replicas():
            raise UsageError(
                "compute(): this XLA job has several replicas, but their states cannot be merged, since "
                "torch.distributed is not initialised. "
                'Call init_process_group("xla", init_method="xla://"), or give '
                "mb.module a dist_sync_fn. For this replica's own value, give it sync_on_compute=False."
            )
        if size == 1:
            return None
        self._comm = comm = (HorovodCommunicator if _over_horovod(self._ctx) else Communicator)(self._ctx)
        if self._strategy == "packed":
            self._merge = bind_packed(self._storage, comm)
        elif self._strategy in _PER_STATE:
            self._merge = partial(_PER_STATE[self._strategy], self._storage, comm)
        return comm


def merge_by(gather: Gather, ctx: Context, storage: Storage) -> MergedState:
    """Merge with a user's function in place of the collective. It needs no torch.distributed."""
    return per_state_gather(storage, CustomGather(ctx, gather))


def joined() -> bool:
    """Say whether this process is a rank of torch.distributed, a worker of Horovod or a replica of XLA."""
    return torch_joined() or running_horovod() is not None or _has_xla_replicas()


def _has_xla_replicas() -> bool:
    """torch_xla's `world_size()` would start its runtime, and remember a 1 that is asked for too early."""
    xla = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    return bool(xla and xla._xla_runtime_is_initialized() and xla._xla_get_replication_devices_count() > 1)


def _group_size(ctx: Context) -> int:
    """Ask the job, since a Context made by hand leaves `world_size` at 1. Outside a group it is negative."""
    if _over_horovod(ctx):
        return HorovodCommunicator(ctx).size
    return dist.get_world_size(ctx.group) if torch_joined() else 1


def _over_horovod(ctx: Context) -> bool:
    """In a job that has both, the group decides. Without one, torch.distributed wins unless it is alone."""
    if (hvd := running_horovod()) is None:
        return False
    if ctx.group is not None:
        return isinstance(ctx.group, hvd.ProcessSet)
    return not torch_joined() or dist.get_world_size() == 1
