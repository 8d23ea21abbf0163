"""`packed` sends all states in one message, since a small collective costs the same whatever it carries."""

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from ..declaration import ELEMENTWISE
from ..merged import MergedState
from ..storage import Block, Storage
from .communicator import Communicator
from .gathering import gather_everywhere
from .reductions import OVER_RANKS

SMALL = 256 * 1024
"""Up to this many bytes from all ranks together are gathered. An all-reduce has more steps but moves less."""


def bind_packed(storage: Storage, comm: Communicator) -> Callable[[], MergedState]:
    """Choose how to merge. Once is enough, since fixed-size states never change their size or place."""
    blocks = storage.blocks
    if not storage.ragged and comm.size * sum(block.data.nbytes for block in blocks) > SMALL:
        return partial(_reduce_blocks, storage, comm)
    alone = len(blocks) == 1 and not storage.ragged
    if alone and blocks[0].reduce in ELEMENTWISE and comm.in_one_step(blocks[0].data):
        return OneBlock(blocks[0], comm).merge
    return partial(gather_everywhere, storage, comm)


class OneBlock:
    """Merges a few counts, the commonest case, where Python could cost as much as the collective."""

    def __init__(self, block: Block, comm: Communicator) -> None:
        self._block, self._group = block, comm.group
        self._over_ranks = OVER_RANKS[str(block.reduce)]
        with torch.inference_mode(False):
            self._sent = block.data.new_empty(comm.size, *block.data.shape)
            self._received = torch.empty_like(self._sent)

    def merge(self) -> MergedState:
        data, reduce, shapes = self._block
        dist.all_to_all_single(self._received, self._sent.copy_(data), group=self._group)
        return MergedState([Block(self._over_ranks(self._received), reduce, shapes)], {})


def _reduce_blocks(storage: Storage, comm: Communicator) -> MergedState:
    reduced = [
        block.holding(comm.all_reduce(block.data, str(block.reduce)))
        for block in storage.blocks
        if block.reduce in ELEMENTWISE
    ]
    others = Storage([block for block in storage.blocks if block.reduce not in ELEMENTWISE], {})
    return MergedState(reduced + gather_everywhere(others, comm).blocks, {})
