"""`packed`: all states in one message, since a small collective costs its latency, whatever it carries."""

from ..state import ELEMENTWISE
from ..storage import Storage
from .channel import Channel
from .collecting import gather_everywhere
from .reductions import Merged

SMALL = 256 * 1024
"""Up to this many bytes from all ranks together are gathered. An all-reduce has more steps but moves less."""


def packed(storage: Storage, channel: Channel) -> Merged:
    if storage.piles or channel.size * sum(block.data.nbytes for block in storage.blocks) <= SMALL:
        return gather_everywhere(storage, channel)
    others = [block for block in storage.blocks if block.reduce not in ELEMENTWISE]
    merged = gather_everywhere(Storage(others, {}), channel)
    for block in storage.blocks:
        if block.reduce in ELEMENTWISE:
            merged |= block.split(channel.all_reduce(block.data, str(block.reduce)))
    return merged
