"""Reduces all ranks' values of a state to the one that `finish()` gets."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from metricbench import UsageError

from ..merged import MergedState
from ..storage import Block, RaggedState, Storage, concatenate


def _sum(stacked: Tensor) -> Tensor:
    return stacked.sum(0, dtype=stacked.dtype)


OVER_RANKS: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": _sum,
    "mean": functools.partial(torch.mean, dim=0),
    "max": functools.partial(torch.amax, dim=0),
    "min": functools.partial(torch.amin, dim=0),
    "gather": torch.clone,
}


def reduce_stacked(stacked: Tensor, block: Block) -> Block:
    """Reduce a block's values, stacked by rank. The result may alias `stacked`, so that must be a copy."""
    if callable(block.reduce):
        return block.holding(functools.reduce(block.reduce, stacked.unbind()))
    return block.holding(OVER_RANKS[block.reduce](stacked))


def reduce_rows(parts: Sequence[Tensor], ragged: RaggedState) -> Tensor | list[Tensor]:
    """Reduce a ragged state. Only ranks with rows decide the shape and dtype, since no other knows them."""
    filled = [part.to(ragged.device) for part in parts if len(part)] or [parts[0].to(ragged.device)]
    if len({part.shape[1:] for part in filled}) > 1:
        shapes = ", ".join(
            f"rank {rank}: {tuple(part.shape)}" for rank, part in enumerate(parts) if len(part)
        )
        raise UsageError(
            f'state "{ragged.name}": the ranks hold rows of different shapes ({shapes}). '
            "Give every batch the same shape apart from its length."
        )
    if ragged.state.reduce == "concat":
        return concatenate(filled) if len(filled) > 1 else filled[0]
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in filled])
    if callable(ragged.state.reduce):
        return functools.reduce(ragged.state.reduce, [part.to(dtype) for part in filled])
    return [part.to(ragged.device, dtype).reshape(len(part), *filled[0].shape[1:]) for part in parts]


def merge_alone(storage: Storage) -> MergedState:
    """Copy the states without any collective, as every strategy does in a group of one."""
    blocks = [
        block.holding(block.data.unsqueeze(0).clone() if block.reduce == "gather" else block.data.clone())
        for block in storage.blocks
    ]
    rows = {name: reduce_rows([ragged.joined()], ragged) for name, ragged in storage.ragged.items()}
    return MergedState(blocks, rows)
