"""`per-state-gather`, `per-state-reduce` and `coalesced`: the strategies that see states one by one."""

import torch
from torch import Tensor

from ..state import ELEMENTWISE, Reduction
from ..storage import Storage, concatenate
from .channel import Channel
from .collecting import gather_everywhere
from .reductions import Merged, reduce_stacked


def per_state_gather(storage: Storage, channel: Channel) -> Merged:
    merged = {
        name: reduce_stacked(channel.all_gather(value), reduce) for name, value, reduce in _fixed(storage)
    }
    return merged | _gather_piles(storage, channel)


def per_state_reduce(storage: Storage, channel: Channel) -> Merged:
    """What no all-reduce can do (rows, a merge function, "gather") is gathered."""
    merged = {
        name: channel.all_reduce(value, str(reduce))
        if reduce in ELEMENTWISE
        else reduce_stacked(channel.all_gather(value), reduce)
        for name, value, reduce in _fixed(storage)
    }
    return merged | _gather_piles(storage, channel)


def coalesced(storage: Storage, channel: Channel) -> Merged:
    states = _fixed(storage)
    kinds = [(value.dtype, value.shape, reduce) for _, value, reduce in states]
    if storage.piles or not kinds or any(kind != kinds[0] for kind in kinds):
        return per_state_reduce(storage, channel)
    _, first, reduce = states[0]
    device = channel.carrier(first.device)
    together = concatenate([value.to(device).unsqueeze(0) for _, value, _ in states])
    if reduce in ELEMENTWISE:
        parts = channel.all_reduce(together, str(reduce)).unbind()
        return {name: part.to(value.device) for (name, value, _), part in zip(states, parts, strict=True)}
    parts = torch.unbind(channel.all_gather(together), 1)
    return {
        name: reduce_stacked(part.to(value.device), reduce)
        for (name, value, _), part in zip(states, parts, strict=True)
    }


def _fixed(storage: Storage) -> list[tuple[str, Tensor, Reduction]]:
    return [
        (name, value, block.reduce)
        for block in storage.blocks
        for name, value in block.split(block.data).items()
    ]


def _gather_piles(storage: Storage, channel: Channel) -> Merged:
    merged: Merged = {}
    for name, pile in storage.piles.items():
        merged |= gather_everywhere(Storage([], {name: pile}), channel)
    return merged
