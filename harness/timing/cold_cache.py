"""Empties the last level of cache before each update, outside the timed span, as nvbench does on a GPU."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from ..inputs.batch import Batch
from ..launch import Rank
from ..workloads.fixed import FixedBatches
from .pauses import PauseClock
from .recorder import FixedRecorder

_UNKNOWN_CACHE_BYTES = 64 << 20


class ColdRecorder(FixedRecorder):
    """Each update starts on an idle device and is awaited, so its time is a latency and not a throughput."""

    def __init__(self, workload: FixedBatches, rank: Rank) -> None:
        super().__init__(workload)
        self._rank = rank
        self._clock = PauseClock()
        # Twice the size, since a cache does not always evict its oldest line.
        self._filler = torch.zeros(2 * cache_bytes(rank.device) // 8, dtype=torch.int64, device=rank.device)

    def follow(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._clock.pause()
            self._filler.add_(1)  # A CPU would fill memory with zeros without passing through its cache.
            self._rank.synchronize()
            self._clock.resume()
            yield batch
            self._rank.synchronize()

    def take_seconds(self) -> float:
        return self._clock.take()


def cache_bytes(device: torch.device) -> int:
    """Return the size of a GPU's L2 cache, or of a CPU's largest."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).L2_cache_size)
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = (int(file.read_text().strip().removesuffix("K")) << 10 for file in files)
    return max(sizes, default=_UNKNOWN_CACHE_BYTES)
