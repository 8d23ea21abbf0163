"""Gathers every rank's states as bytes, in one collective, or two if some are ragged."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ..merged import MergedState
from ..storage import Storage
from . import packing
from .communicator import Communicator
from .reductions import reduce_rows, reduce_stacked


class GatheredState(NamedTuple):
    """Holds all ranks' states, unmerged. Merging can raise, which no rank may do between collectives."""

    storage: Storage
    stacked: list[Tensor]
    """This has the ranks' values of each block."""
    rows: list[list[Tensor]]
    """This has each rank's rows of each ragged state."""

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
    """Gather the states, the last message by `gather`. Only a rank that receives it may merge the result."""
    fixed = [block.data for block in storage.blocks]
    rows = [ragged.joined() for ragged in storage.ragged.values()]
    if not fixed and not rows:
        return GatheredState(storage, [], [])
    device = comm.device_for((rows or fixed)[0].device)
    if not rows:
        return GatheredState(storage, packing.unpack(gather(packing.pack(fixed, device)), fixed), [])
    # Every rank needs the others' lengths, to pad its rows to the longest. The fixed states go with them.
    first = [*fixed, packing.describe(rows)]
    *stacked, described = packing.unpack(comm.all_gather(packing.pack(first, device)), first)
    headers = packing.read_headers(described)
    messages = gather(packing.pack(rows, device, max(map(packing.message_size, headers))))
    by_rank = [packing.unpack(*rank) for rank in zip(messages, headers, strict=False)]
    return GatheredState(storage, stacked, by_rank)


def gather_everywhere(storage: Storage, comm: Communicator) -> MergedState:
    return gather_state(storage, comm, comm.all_gather).merge()
