"""What a function that runs on a rank is given."""

from __future__ import annotations

import mmap
import struct
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

T = TypeVar("T")

_NOTE = struct.Struct("Q248s")


class StatusBuffer:
    """A rank's last note, in memory that its warden can read whatever has become of the rank."""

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
    """Its collectives use a gloo group of their own, which the code under test cannot disturb."""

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
        """Lives from one call to the next."""
        self.note = status.write
        """Say what comes next: a failure is reported with the last note, and each restarts the deadline."""
        self._group = side_group
        self._torch = torch
        self._on_gpu = device.type == "cuda"

    def barrier(self) -> None:
        if self._group is not None:
            # dist.barrier() would pick a GPU for itself on some versions of torch, even for gloo.
            self._group.barrier().wait()

    def gather(self, item: T) -> list[T]:
        """Every rank's item, on every rank."""
        items = [item] * self.world_size
        if self._group is not None:
            self._torch.distributed.all_gather_object(items, item, group=self._group)
        return items

    def broadcast(self, item: T | None) -> T:
        """Rank 0's item; the others may give None."""
        items: list[Any] = [item]
        if self._group is not None:
            self._torch.distributed.broadcast_object_list(items, src=0, group=self._group)
        return cast(T, items[0])

    def synchronize(self) -> None:
        if self._on_gpu:
            self._torch.cuda.synchronize(self.device)
