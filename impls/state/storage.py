"""Holds the memory of declared states: blocks for the fixed-size ones, and lists of rows for ragged ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from metricbench import UsageError

from .declaration import DTYPES, Reduction, State

MAX_DIMENSIONS = 8
"""The most that a ragged state may have, since ranks send its shape in a header of fixed size."""


class Block(NamedTuple):
    """Holds fixed-size states of one dtype and reduction end to end, so one call resets or sends them all."""

    data: Tensor
    """It is flat unless it holds one state. Only write in place: kernels and CUDA graphs hold its address."""
    reduce: Reduction
    shapes: dict[str, torch.Size]

    def holding(self, data: Tensor) -> "Block":
        return Block(data, self.reduce, self.shapes)

    def views(self) -> dict[str, Tensor]:
        if len(self.shapes) == 1:
            return dict.fromkeys(self.shapes, self.data)
        pieces = self.data.split_with_sizes([shape.numel() for shape in self.shapes.values()])
        return {
            name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def singles(self) -> list["Block"]:
        return [Block(view, self.reduce, {name: self.shapes[name]}) for name, view in self.views().items()]


@dataclass
class RaggedState:
    """Holds a state that grows, as private copies of the rows that it was given."""

    name: str
    state: State
    device: torch.device
    chunks: list[Tensor] = field(default_factory=list)

    def add(self, rows: Tensor) -> None:
        self.check(rows)
        rows = self._copy(rows)
        if not len(rows):
            return
        if self.chunks and callable(self.state.reduce):
            self.replace(self.state.reduce(self.joined(), rows))
        else:
            self.chunks.append(rows)

    def check(self, rows: Tensor) -> None:
        """Refuse rows that `compute()` could not join, since an error there would hang the other ranks."""
        self._check_can_keep(rows)
        if self.chunks and rows.shape[:1] != (0,):
            check_row_shape(self.name, rows, self.chunks[0].shape[1:])

    def replace(self, rows: Tensor) -> None:
        self._check_can_keep(rows)
        rows = self._copy(rows)
        self.chunks[:] = [rows] if len(rows) else []

    def joined(self) -> Tensor:
        """Return all rows in a new tensor. With no rows their shape is unknown, and the result's is (0,)."""
        if self.chunks:
            return concatenate(self.chunks)
        return torch.empty(0, dtype=self.state.dtype or torch.float64, device=self.device)

    def joined_with(self, rows: Tensor) -> Tensor:
        self.check(rows)
        return concatenate([*self.chunks, rows])

    def _check_can_keep(self, rows: Tensor) -> None:
        if rows.ndim > MAX_DIMENSIONS or rows.dtype not in DTYPES:
            raise UsageError(
                f'state "{self.name}" cannot keep {rows.dtype} rows of shape {tuple(rows.shape)}. '
                f"Give real numbers in at most {MAX_DIMENSIONS} dimensions."
            )
        if not rows.is_cpu and _is_capturing(rows.device):
            raise UsageError(
                f'state "{self.name}" keeps rows, so its update cannot be captured in a CUDA graph: a replay '
                "would overwrite the captured batch and add no rows. Call update() outside the graph."
            )

    def _copy(self, rows: Tensor) -> Tensor:
        rows = rows.detach().to(
            self.device, self.state.dtype, copy=True, memory_format=torch.contiguous_format
        )
        return rows if rows.ndim else rows.unsqueeze(0)


class Storage(NamedTuple):
    """Holds all of one rank's states of a metric, in the form that a sync strategy reads."""

    blocks: list[Block]
    ragged: dict[str, RaggedState]


def _is_capturing(device: torch.device) -> bool:
    """Ask torch's module for the device whether a graph is being captured, if the device has graphs."""
    module: Any = getattr(torch, device.type, None)
    if not (hasattr(module, "is_current_stream_capturing") and module.is_initialized()):
        return False
    return bool(module.is_current_stream_capturing())


def check_row_shape(name: str, rows: Tensor, held: torch.Size) -> None:
    if rows.shape[1:] != held:
        raise UsageError(
            f'state "{name}": got rows of shape {tuple(rows.shape[1:])} after rows of shape {tuple(held)}. '
            "Give every batch the same shape apart from its length."
        )


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """Call `torch.cat` outside CPU autocast, where it would refuse the half type that is not autocast's."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.cat(tuple(tensors))
    with torch.autocast("cpu", enabled=False):
        return torch.cat(tuple(tensors))
