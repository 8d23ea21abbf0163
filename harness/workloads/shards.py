"""Splits a dataset's rows among the ranks, and brings a rank's batches to its device."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from ..backends import backend_for
from ..plugins.contract import Context
from ..store import Case


@dataclass(frozen=True)
class Shard:
    indices: Tensor
    padded_rows: int
    """How many of the last indices repeat rows that are already in some shard."""


def dataset_rows(case: Case, ctx: Context) -> int:
    """Count the rows of all ranks. With `padding` and no `total_rows`, all ranks but the first lack one."""
    if case.total_rows:
        return case.total_rows
    assert case.batch_size is not None
    assert case.batches is not None
    missing = ctx.world_size - 1 if case.padding else 0
    return ctx.world_size * case.batches * case.batch_size - missing


def shard(rows: int, ctx: Context, *, padding: bool) -> Shard:
    """Give this rank every `world_size`-th row. With `padding`, `DistributedSampler` evens out the sizes."""
    indices = torch.arange(rows)[ctx.rank :: ctx.world_size]
    if not padding:
        return Shard(indices, 0)
    dataset = TensorDataset(torch.arange(rows))
    padded = list(DistributedSampler[int](dataset, ctx.world_size, ctx.rank, shuffle=False))
    return Shard(torch.tensor(padded), len(padded) - len(indices))


class LabelledImages:
    """A shard's batches. They are on the device already, or with `case.loader` are copied at each step."""

    def __init__(self, images: Tensor, labels: Tensor, part: Shard, case: Case, device: torch.device) -> None:
        assert case.batch_size is not None
        self.padded_rows = part.padded_rows
        self._device = device
        self._batches: DataLoader[tuple[Tensor, ...]] | list[tuple[Tensor, Tensor]]
        size = case.batch_size
        if case.loader:
            self._batches = DataLoader(
                TensorDataset(images, labels), size, pin_memory=backend_for(device).pins_memory
            )
        else:
            spans = [slice(start, start + size) for start in range(0, len(labels), size)]
            self._batches = [(images[span].to(device), labels[span].to(device, copy=True)) for span in spans]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if isinstance(self._batches, list):
            yield from self._batches
            return
        for images, labels in self._batches:
            yield images.to(self._device, non_blocking=True), labels.to(self._device, non_blocking=True)
