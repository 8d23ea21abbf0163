"""The `Rank` object, which is the first argument of every function that a group runs."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..backends.backend import Backend, Peers

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

T = TypeVar("T")

_NOTE = struct.Struct("Q248s")


class StatusBuffer:
    """Holds a rank's last note in shared memory, where the node agent can read it even if the rank dies."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _NOTE.size)
        self._count = 0

    def write(self, text: str) -> None:
        self._count += 1
        _NOTE.pack_into(self._memory, 0, self._count, text.encode(errors="replace"))

    def read(self) -> tuple[int, str]:
        count, text = _NOTE.unpack_from(self._memory)
        return count, text.rstrip(b"\0").decode(errors="ignore")


class Rank:
    """One process of a group. Its collectives go through `peers`, which tested code cannot disturb."""

    def __init__(
        self,
        index: int,
        world_size: int,
        device: torch.device,
        backend: Backend,
        peers: Peers,
        status: StatusBuffer,
    ) -> None:
        self.index = index
        self.world_size = world_size
        self.device = device
        self.backend = backend
        self.transport = peers.transport
        """What carries the tested code's collectives, such as gloo. None if the rank has no process group."""
        self.state: dict[str, Any] = {}
        """Whatever a function wants to keep for the next call on this rank."""
        self.note = status.write
        """Say what comes next: a failure is reported with the last note, and each restarts the deadline."""
        self.subgroups: list[ProcessGroup] = []
        """The process groups from `new_group` that this rank is a member of."""
        self._peers = peers

    def new_group(self, ranks: Sequence[int]) -> ProcessGroup | None:
        """Create a process group that `clear` will destroy. All ranks must call it; non-members get None."""
        group = self._peers.new_group(ranks)
        if self.index not in ranks:
            return None
        self.subgroups.append(group)
        return group

    def clear(self) -> None:
        """Drop `state` and destroy the subgroups, which hold threads, sockets and GPU memory."""
        self.state.clear()
        while self.subgroups:
            self._peers.destroy_group(self.subgroups.pop(0))
        self._peers.clear()

    def barrier(self) -> None:
        self._peers.barrier()

    def gather(self, item: T) -> list[T]:
        """Return every rank's item, on every rank."""
        return self._peers.gather(item)

    def broadcast(self, item: T | None) -> T:
        """Return rank 0's item. The other ranks may pass None."""
        return cast(T, self._peers.broadcast(item))

    def synchronize(self) -> None:
        self.backend.synchronize(self.device)
