"""Bringing every rank's states together as bytes: in one collective, or two if some are ragged."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..merged import MergedState
from ..storage import Storage
from . import packing
from .communicator import Communicator
from .reductions import reduce_rows, reduce_stacked


@dataclass(frozen=True)
class GatheredState:
    """Merging is a step of its own, since it can raise, and no rank may do so between collectives."""

    storage: Storage
    stacked: list[Tensor]
    """For each block, the ranks' values."""
    rows: list[list[Tensor]]
    """For each rank, the piles' rows."""

    def merge(self) -> MergedState:
        blocks = [
            reduce_stacked(stacked.to(block.data.device), block)
            for block, stacked in zip(self.storage.blocks, self.stacked, strict=True)
        ]
        rows = {
            name: reduce_rows([rank[index] for rank in self.rows], ragged)
            for index, (name, ragged) in enumerate(self.storage.ragged.items())
        }
        return MergedState(blocks, rows)


def gather_state(storage: Storage, comm: Communicator, gather: Callable[[Tensor], Tensor]) -> GatheredState:
    """`gather` brings the last message. Only a rank that receives it may merge the result."""
    fixed = [block.data for block in storage.blocks]
    rows = [ragged.joined() for ragged in storage.ragged.values()]
    if not fixed and not rows:
        return GatheredState(storage, [], [])
    device = comm.device_for((rows or fixed)[0].device)
    if not rows:
        return GatheredState(storage, packing.unpack(gather(packing.pack(fixed, device)), fixed), [])
    # Every rank needs the others' lengths, to pad its rows to the longest. The fixed states ride along.
    first = [*fixed, packing.describe(rows)]
    *stacked, described = packing.unpack(comm.all_gather(packing.pack(first, device)), first)
    headers = packing.read_headers(described)
    messages = gather(packing.pack(rows, device, max(map(packing.message_size, headers))))
    return GatheredState(
        storage, stacked, [packing.unpack(*rank) for rank in zip(messages, headers, strict=False)]
    )


def gather_everywhere(storage: Storage, comm: Communicator) -> MergedState:
    return gather_state(storage, comm, comm.all_gather).merge()
