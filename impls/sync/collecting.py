"""Bringing every rank's states together as bytes: in one collective, or two if some are ragged."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..merged import Merged
from ..storage import Storage
from . import wire
from .channel import Channel
from .reductions import reduce_rows, reduce_stacked


@dataclass(frozen=True)
class Collected:
    """Merging is a step of its own, since it can raise, and no rank may do so between collectives."""

    storage: Storage
    stacked: list[Tensor]
    """For each block, the ranks' values."""
    rows: list[list[Tensor]]
    """For each rank, the piles' rows."""

    def merge(self) -> Merged:
        blocks = [
            reduce_stacked(stacked.to(block.data.device), block)
            for block, stacked in zip(self.storage.blocks, self.stacked, strict=True)
        ]
        rows = {
            name: reduce_rows([rank[index] for rank in self.rows], pile)
            for index, (name, pile) in enumerate(self.storage.piles.items())
        }
        return Merged(blocks, rows)


def collect(storage: Storage, channel: Channel, gather: Callable[[Tensor], Tensor]) -> Collected:
    """`gather` brings the last message. Only a rank that receives it may merge the result."""
    fixed = [block.data for block in storage.blocks]
    rows = [pile.joined() for pile in storage.piles.values()]
    if not fixed and not rows:
        return Collected(storage, [], [])
    device = channel.carrier((rows or fixed)[0].device)
    if not rows:
        return Collected(storage, wire.unpack(gather(wire.pack(fixed, device)), fixed), [])
    # Every rank needs the others' lengths, to pad its rows to the longest. The fixed states ride along.
    first = [*fixed, wire.describe(rows)]
    *stacked, described = wire.unpack(channel.all_gather(wire.pack(first, device)), first)
    headers = wire.read_headers(described)
    messages = gather(wire.pack(rows, device, max(map(wire.message_size, headers))))
    return Collected(storage, stacked, [wire.unpack(*rank) for rank in zip(messages, headers, strict=False)])


def gather_everywhere(storage: Storage, channel: Channel) -> Merged:
    return collect(storage, channel, channel.all_gather).merge()
