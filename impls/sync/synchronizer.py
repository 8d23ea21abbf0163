"""Binds a strategy to a metric's states and a process group."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from metricbench import Context, UsageError

from ..merged import Merged
from ..names import SYNCS
from ..storage import Storage
from .channel import Channel, Gather, ReplacedChannel, joined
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
        self._channel: Channel | None = None
        self._merge: Callable[[], Merged] | None = None
        if _group_size(ctx) > 1:
            self._connect()

    def run(self, finish: Callable[[Merged], Any], gather: Gather | None) -> Any:
        """`finish` of the states of all ranks."""
        if gather is not None:
            return finish(self._merge_with(gather))
        channel = self._channel or self._connect()
        if channel is None:
            return finish(merge_alone(self._storage))
        if self._merge is None:
            return rank_zero(self._storage, channel, finish)
        return finish(self._merge())

    def _connect(self) -> Channel | None:
        """None in a group of one. Asked anew each time: metrics are often made before the process group."""
        size = _group_size(self._ctx)
        if size < 0:
            raise UsageError("compute(): this rank is not in the metric's group. Call it on members only.")
        if size == 1:
            return None
        self._channel = Channel(self._ctx)
        if self._strategy == "packed":
            self._merge = bind_packed(self._storage, self._channel)
        elif self._strategy in _PER_STATE:
            self._merge = partial(_PER_STATE[self._strategy], self._storage, self._channel)
        return self._channel

    def _merge_with(self, gather: Gather) -> Merged:
        if self._strategy != "per-state-gather":
            raise UsageError(
                f'the "{self._strategy}" strategy would not call your gather function. '
                'Create the metric with sync="per-state-gather".'
            )
        return per_state_gather(self._storage, ReplacedChannel(self._ctx, gather))


def _group_size(ctx: Context) -> int:
    """Not `ctx.world_size`, which a Context made by hand leaves at 1. Negative outside the group."""
    return dist.get_world_size(ctx.group) if joined() else 1
