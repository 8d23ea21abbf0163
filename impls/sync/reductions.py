"""From every rank's value of a state to the one that the formula gets."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import Reduction
from ..storage import Pile, Storage, concatenate

Merged = dict[str, Any]


def reduce_stacked(stacked: Tensor, reduce: Reduction) -> Tensor:
    """`stacked` has one value a rank, and is no rank's own memory."""
    if reduce == "sum":
        return stacked.sum(0, dtype=stacked.dtype)
    if reduce == "mean":
        return stacked.mean(0)
    if reduce == "max":
        return stacked.amax(0)
    if reduce == "min":
        return stacked.amin(0)
    return functools.reduce(reduce, stacked.unbind()) if callable(reduce) else stacked


def reduce_rows(parts: Sequence[Tensor], pile: Pile) -> Tensor | list[Tensor]:
    """A rank without rows knows neither their shape nor their dtype, so it has no say in them."""
    filled = [part.to(pile.device) for part in parts if len(part)] or [parts[0].to(pile.device)]
    if len({part.shape[1:] for part in filled}) > 1:
        shapes = ", ".join(
            f"rank {rank}: {tuple(part.shape)}" for rank, part in enumerate(parts) if len(part)
        )
        raise UsageError(
            f'state "{pile.name}": the ranks hold rows of different shapes ({shapes}). '
            "Give every batch the same shape apart from its length."
        )
    if pile.state.reduce == "concat":
        return concatenate(filled) if len(filled) > 1 else filled[0]
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in filled])
    if callable(pile.state.reduce):
        return functools.reduce(pile.state.reduce, [part.to(dtype) for part in filled])
    return [part.to(pile.device, dtype).reshape(len(part), *filled[0].shape[1:]) for part in parts]


def merge_alone(storage: Storage) -> Merged:
    """What every strategy comes to in a group of one."""
    merged: Merged = {}
    for block in storage.blocks:
        copy = block.data.clone()
        merged |= block.split(copy.unsqueeze(0) if block.reduce == "gather" else copy)
    for name, pile in storage.piles.items():
        merged[name] = reduce_rows([pile.joined()], pile)
    return merged
