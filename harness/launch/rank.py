"""The `Rank` object, which is the first argument of every function that a group runs."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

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
    """One process of a group. Its collectives use a second gloo group, which tested code cannot disturb."""

    def __init__(
        self,
        index: int,
        world_size: int,
        device: torch.device,
        backend: str | None,
        side_group: ProcessGroup | None,
        status: StatusBuffer,
    ) -> None:
        import torch

        self.index = index
        self.world_size = world_size
        self.device = device
        self.backend = backend
        self.state: dict[str, Any] = {}
        """Whatever a function wants to keep for the next call on this rank."""
        self.note = status.write
        """Say what comes next: a failure is reported with the last note, and each restarts the deadline."""
        self._group = side_group
        self.subgroups: list[ProcessGroup] = []
        """The process groups from `new_group` that this rank is a member of."""
        self._torch = torch
        self._on_gpu = device.type == "cuda"

    def new_group(self, ranks: Sequence[int]) -> ProcessGroup | None:
        """Create a process group that `clear` will destroy. All ranks must call it; non-members get None."""
        group: ProcessGroup = self._torch.distributed.new_group(list(ranks))
        if self.index not in ranks:
            return None
        self.subgroups.append(group)
        return group

    def clear(self) -> None:
        """Drop `state` and destroy the subgroups, which hold threads, sockets and GPU memory."""
        self.state.clear()
        while self.subgroups:
            self._torch.distributed.destroy_process_group(self.subgroups.pop(0))

    def barrier(self) -> None:
        if self._group is not None:
            # dist.barrier() would pick a GPU for itself on some versions of torch, even for gloo.
            self._group.barrier().wait()

    def gather(self, item: T) -> list[T]:
        """Return every rank's item, on every rank."""
        items = [item] * self.world_size
        if self._group is not None:
            self._torch.distributed.all_gather_object(items, item, group=self._group)
        return items

    def broadcast(self, item: T | None) -> T:
        """Return rank 0's item. The other ranks may pass None."""
        items: list[Any] = [item]
        if self._group is not None:
            self._torch.distributed.broadcast_object_list(items, src=0, group=self._group)
        return cast(T, items[0])

    def synchronize(self) -> None:
        if self._on_gpu:
            self._torch.cuda.synchronize(self.device)
