"""Binds a strategy to a metric's states and a process group."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from metricbench import Context, UsageError

from .. import SYNCS
from ..merged import MergedState
from ..storage import Storage
from .communicator import Communicator, CustomGather, Gather, joined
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

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # The process that loads this may be another rank, or in no job at all.
        Synchronizer.__init__(self, fields["_ctx"], fields["_storage"])

    def run(self, finish: Callable[[MergedState], Any], gather: Gather | None) -> Any:
        """Merge the states of all ranks, and return what `finish` makes of them."""
        if gather is not None:
            return finish(self._merge_with(gather))
        comm = self._comm or self._connect()
        if comm is None:
            return finish(merge_alone(self._storage))
        if self._merge is None:
            return rank_zero(self._storage, comm, finish)
        return finish(self._merge())

    def _connect(self) -> Communicator | None:
        """Bind the strategy. Alone, return None and try again later: a metric may predate its group."""
        size = _group_size(self._ctx)
        if size < 0:
            raise UsageError("compute(): this rank is not in the metric's group. Call it on members only.")
        if size == 1:
            return None
        self._comm = Communicator(self._ctx)
        if self._strategy == "packed":
            self._merge = bind_packed(self._storage, self._comm)
        elif self._strategy in _PER_STATE:
            self._merge = partial(_PER_STATE[self._strategy], self._storage, self._comm)
        return self._comm

    def _merge_with(self, gather: Gather) -> MergedState:
        if self._strategy != "per-state-gather":
            raise UsageError(
                f'the "{self._strategy}" strategy would not call your gather function. '
                'Create the metric with sync="per-state-gather".'
            )
        return per_state_gather(self._storage, CustomGather(self._ctx, gather))


def _group_size(ctx: Context) -> int:
    """Ask torch, since a Context made by hand leaves `world_size` at 1. Outside the group it is negative."""
    return dist.get_world_size(ctx.group) if joined() else 1
