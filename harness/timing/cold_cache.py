"""Empties the last level of cache before each update, outside the timed span, as nvbench does on a GPU."""

from collections.abc import Iterable, Iterator

import torch

from ..backends import backend_for
from ..inputs.batch import Batch
from ..launch import Rank
from ..workloads.fixed import FixedBatches
from .pauses import PauseClock
from .recorder import FixedRecorder


class ColdRecorder(FixedRecorder):
    """Each update starts on an idle device and is awaited, so its time is a latency and not a throughput."""

    def __init__(self, workload: FixedBatches, rank: Rank) -> None:
        super().__init__(workload)
        self._rank = rank
        self._clock = PauseClock()
        size = backend_for(rank.device).cache_bytes(rank.device)
        # Twice the size, since a cache does not always evict its oldest line.
        self._filler = torch.zeros(2 * size // 8, dtype=torch.int64, device=rank.device)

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
