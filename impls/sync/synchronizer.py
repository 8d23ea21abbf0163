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
        # A metric is often made before init_process_group(), and must not then pass one rank's value for all.
        self._early = not joined()
        if ctx.world_size > 1:
            self._connect()

    def run(self, finish: Callable[[Merged], Any], gather: Gather | None) -> Any:
        """`finish` of the states of all ranks."""
        if gather is not None:
            return finish(self._merge_with(gather))
        if self._channel is None and not self._connect_late():
            return finish(merge_alone(self._storage))
        if self._merge is not None:
            return finish(self._merge())
        assert self._channel is not None
        return rank_zero(self._storage, self._channel, finish)

    def _connect(self) -> None:
        self._channel = Channel(self._ctx)
        if self._strategy == "packed":
            self._merge = bind_packed(self._storage, self._channel)
        elif self._strategy in _PER_STATE:
            self._merge = partial(_PER_STATE[self._strategy], self._storage, self._channel)

    def _connect_late(self) -> bool:
        if self._ctx.rank < 0:
            raise UsageError("compute(): this rank is not in the metric's group. Call it on members only.")
        if self._early and joined() and dist.get_world_size() > 1:
            self._connect()
        return self._channel is not None

    def _merge_with(self, gather: Gather) -> Merged:
        if self._strategy != "per-state-gather":
            raise UsageError(
                f'the "{self._strategy}" strategy would not call your gather function. '
                'Create the metric with sync="per-state-gather".'
            )
        return per_state_gather(self._storage, ReplacedChannel(self._ctx, gather))
