"""`per-state-gather`, `per-state-reduce` and `coalesced` are the strategies that take states one by one."""

from typing import Any

from ..declaration import ELEMENTWISE
from ..merged import MergedState
from ..storage import Block, Storage, concatenate
from .communicator import Communicator
from .gathering import gather_everywhere
from .reductions import reduce_stacked


def per_state_gather(storage: Storage, comm: Communicator) -> MergedState:
    return MergedState([_gather(state, comm) for state in _states(storage)], _gather_ragged(storage, comm))


def per_state_reduce(storage: Storage, comm: Communicator) -> MergedState:
    """All-reduce each state. Gather those that allow none: rows, a merge function and "gather"."""
    return MergedState([_reduce(state, comm) for state in _states(storage)], _gather_ragged(storage, comm))


def coalesced(storage: Storage, comm: Communicator) -> MergedState:
    """Use one collective if all states share a dtype, shape and reduction, and otherwise one for each."""
    states = _states(storage)
    kinds = [(state.data.dtype, state.data.shape, state.reduce) for state in states]
    if storage.ragged or not kinds or any(kind != kinds[0] for kind in kinds):
        return per_state_reduce(storage, comm)
    device, reduce = comm.device_for(states[0].data.device), states[0].reduce
    together = concatenate([state.data.to(device).unsqueeze(0) for state in states])
    if reduce in ELEMENTWISE:
        parts = zip(states, comm.all_reduce(together, str(reduce)).unbind(), strict=True)
        return MergedState([state.holding(part.to(state.data.device)) for state, part in parts], {})
    parts = zip(states, comm.all_gather(together).unbind(1), strict=True)
    return MergedState([reduce_stacked(part.to(state.data.device), state) for state, part in parts], {})


def _states(storage: Storage) -> list[Block]:
    return [state for block in storage.blocks for state in block.singles()]


def _gather(state: Block, comm: Communicator) -> Block:
    return reduce_stacked(comm.all_gather(state.data), state)


def _reduce(state: Block, comm: Communicator) -> Block:
    if state.reduce not in ELEMENTWISE:
        return _gather(state, comm)
    return state.holding(comm.all_reduce(state.data, str(state.reduce)))


def _gather_ragged(storage: Storage, comm: Communicator) -> dict[str, Any]:
    return {
        name: gather_everywhere(Storage([], {name: ragged}), comm).rows[name]
        for name, ragged in storage.ragged.items()
    }
