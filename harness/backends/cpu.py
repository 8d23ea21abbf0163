"""The back end for CPUs, whose ranks join over gloo."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .backend import Backend, Meeting, Peers

if TYPE_CHECKING:
    import torch

_UNKNOWN_CACHE_BYTES = 64 << 20


class Cpu(Backend):
    device = "cpu"
    hardware = "CPU"
    requirement = "takes CPU inputs only"
    advice = "Run with --device cpu to include it."

    def claim(self, local_rank: int) -> torch.device:
        import torch

        return torch.device(self.device)

    def join(self, device: torch.device, meeting: Meeting) -> Peers:
        from .process_group import TorchPeers, open_store

        return TorchPeers(meeting, open_store(meeting), "gloo")

    def cache_bytes(self, device: torch.device) -> int:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = (int(file.read_text().strip().removesuffix("K")) << 10 for file in files)
        return max(sizes, default=_UNKNOWN_CACHE_BYTES)

    def peak_bytes(self, device: torch.device, work: Callable[[], object]) -> int:
        # Never stop it: stopping crashes CPython if a gloo thread is waiting for the GIL to free a tensor.
        tracemalloc.start()
        tracemalloc.reset_peak()
        held = tracemalloc.get_traced_memory()[0]
        work()
        return tracemalloc.get_traced_memory()[1] - held
