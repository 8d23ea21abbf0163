"""Binds a strategy to a process group."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from metricbench import Context, UsageError

from ..names import SYNCS
from ..storage import Storage
from .channel import Channel, Gather, ReplacedChannel, joined
from .packed import packed
from .per_state import coalesced, per_state_gather, per_state_reduce
from .rank_zero import rank_zero
from .reductions import Merged, merge_alone

_MERGES = {
    "packed": packed,
    "per-state-gather": per_state_gather,
    "per-state-reduce": per_state_reduce,
    "coalesced": coalesced,
}
"""The strategies that leave the merged states on every rank."""


class Synchronizer:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._strategy = ctx.sync or SYNCS[0]
        if self._strategy not in SYNCS:
            raise UsageError(f'no sync strategy "{self._strategy}". Choose from: {", ".join(SYNCS)}.')
        self._merge = _MERGES.get(self._strategy)
        self._channel = Channel(ctx) if ctx.world_size > 1 else None
        # A metric is often made before init_process_group(), and must not then pass one rank's value for all.
        self._early = not joined()

    def __call__(self, storage: Storage, finish: Callable[[Merged], Any], gather: Gather | None) -> Any:
        if gather is not None:
            return finish(self._merge_with(gather, storage))
        channel = self._channel or self._late_channel()
        if channel is None:
            return finish(merge_alone(storage))
        if self._merge is None:
            return rank_zero(storage, channel, finish)
        return finish(self._merge(storage, channel))

    def _late_channel(self) -> Channel | None:
        if self._ctx.rank < 0:
            raise UsageError(
                "compute(): this rank is not in the metric's process group. Call it on members only."
            )
        if self._early and joined() and dist.get_world_size() > 1:
            self._channel = Channel(self._ctx)
        return self._channel

    def _merge_with(self, gather: Gather, storage: Storage) -> Merged:
        if self._merge is not per_state_gather:
            raise UsageError(
                f'the "{self._strategy}" strategy would not call your gather function. '
                'Create the metric with sync="per-state-gather".'
            )
        return per_state_gather(storage, ReplacedChannel(self._ctx, gather))
