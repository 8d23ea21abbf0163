"""A workload's first batches, fed to a metric again with no loop around it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ..inputs.batch import Batch, leaves, map_leaves
from ..launch import Rank
from ..plugins.contract import Metric
from ..workloads.workload import Workload, copy_batch

_UPDATES, _FEW_UPDATES = 20, 4
_LONGEST_STREAM = 320
_BUDGET_BYTES = 192 << 20
"""What a replay may feed. A budget of time would make the counts depend on the machine."""


@dataclass(frozen=True)
class Replay:
    batches: list[Batch]
    """Empty on a rank that the workload gives no rows."""
    steps: int
    """In one epoch of the workload, on this rank."""
    updates: int
    """Before a compute. The second half is counted, so that what only the first updates do is left out."""
    growth_updates: int
    """The updates over which growth is looked for."""
    note: Callable[[str], None]

    @classmethod
    def capture(cls, workload: Workload, rank: Rank) -> "Replay":
        batches: list[Batch] = []
        steps = kept_bytes = 0
        workload.rewind()
        for batch in workload.stream():
            rank.note("the workload")
            steps += 1
            if len(batches) < _UPDATES and kept_bytes < _BUDGET_BYTES:
                batches.append(copy_batch(batch))
                kept_bytes += _bytes(batch)
        # All ranks make as many updates, since an update may hold a collective.
        affordable = _BUDGET_BYTES // max(1, *rank.gather(max(map(_bytes, batches), default=0)))
        stream = updates = _UPDATES if affordable >= _UPDATES else _FEW_UPDATES
        while 2 * stream <= min(affordable, _LONGEST_STREAM):
            stream *= 2
        return cls(batches, steps, updates, stream, rank.note)

    @property
    def counted(self) -> range:
        return range(self.updates // 2, self.updates)

    def to(self, device: torch.device) -> "Replay":
        return replace(self, batches=[map_leaves(lambda leaf: leaf.to(device), one) for one in self.batches])

    def feed_uncounted(self, metric: Metric) -> None:
        """From a reset to where counting starts."""
        metric.reset()
        self.feed(metric, range(self.counted.start))

    def feed(self, metric: Metric, updates: range, *, fresh: bool = False) -> None:
        """`fresh` gives each update tensors of its own, so that a metric that keeps them is seen to grow."""
        for index in updates if self.batches else ():
            self.note("update()")
            batch = self.batches[index % len(self.batches)]
            metric.update(*(copy_batch(batch) if fresh else batch))

    def rows(self, updates: range) -> int:
        return sum(len(leaves(self.batches[index % len(self.batches)])[0]) for index in updates)


def _bytes(batch: Batch) -> int:
    return sum(int(leaf.nbytes) for leaf in leaves(batch))
