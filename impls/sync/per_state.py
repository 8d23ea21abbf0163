"""`per-state-gather`, `per-state-reduce` and `coalesced`: the strategies that see states one by one."""

from typing import Any

from ..merged import Merged
from ..state import ELEMENTWISE
from ..storage import Block, Storage, concatenate
from .channel import Channel
from .collecting import gather_everywhere
from .reductions import reduce_stacked


def per_state_gather(storage: Storage, channel: Channel) -> Merged:
    return Merged([_gather(state, channel) for state in _states(storage)], _gather_piles(storage, channel))


def per_state_reduce(storage: Storage, channel: Channel) -> Merged:
    """What no all-reduce can do (rows, a merge function, "gather") is gathered."""
    return Merged([_reduce(state, channel) for state in _states(storage)], _gather_piles(storage, channel))


def coalesced(storage: Storage, channel: Channel) -> Merged:
    states = _states(storage)
    kinds = [(state.data.dtype, state.data.shape, state.reduce) for state in states]
    if storage.piles or not kinds or any(kind != kinds[0] for kind in kinds):
        return per_state_reduce(storage, channel)
    device, reduce = channel.carrier(states[0].data.device), states[0].reduce
    together = concatenate([state.data.to(device).unsqueeze(0) for state in states])
    if reduce in ELEMENTWISE:
        parts = zip(states, channel.all_reduce(together, str(reduce)).unbind(), strict=True)
        return Merged([state.holding(part.to(state.data.device)) for state, part in parts], {})
    parts = zip(states, channel.all_gather(together).unbind(1), strict=True)
    return Merged([reduce_stacked(part.to(state.data.device), state) for state, part in parts], {})


def _states(storage: Storage) -> list[Block]:
    return [state for block in storage.blocks for state in block.singles()]


def _gather(state: Block, channel: Channel) -> Block:
    return reduce_stacked(channel.all_gather(state.data), state)


def _reduce(state: Block, channel: Channel) -> Block:
    if state.reduce not in ELEMENTWISE:
        return _gather(state, channel)
    return state.holding(channel.all_reduce(state.data, str(state.reduce)))


def _gather_piles(storage: Storage, channel: Channel) -> dict[str, Any]:
    return {
        name: gather_everywhere(Storage([], {name: pile}), channel).rows[name]
        for name, pile in storage.piles.items()
    }
