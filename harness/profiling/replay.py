"""Captures a workload's first batches, and feeds them to a metric without the workload's model or loop."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch

from ..backends import Backend
from ..inputs.batch import Batch, arguments, call, count_bytes, count_rows, leaves, map_leaves
from ..launch import Rank
from ..plugins.contract import Metric
from ..workloads.workload import Workload, copy_batch

_UPDATES, _FEW_UPDATES = 20, 4
_MOST_GROWTH_UPDATES = 320
_BUDGET_BYTES = 192 << 20
"""Limits the data that a replay keeps and feeds. A time limit would make counts depend on the machine."""


@dataclass(frozen=True)
class Replay:
    batches: list[Batch]
    """The captured batches, which are fed in a cycle. A rank that gets no rows has none."""
    other_shapes: list[Batch]
    """On a lazy device, the epoch's first batch of each further shape, such as a short last batch."""
    steps: int
    """The number of batches that this rank gets in one epoch of the workload."""
    updates: int
    """The number of updates before a `compute()`. Only the second half is counted, to skip one-off work."""
    growth_updates: int
    """The number of updates over which the growth of the state is measured."""
    note: Callable[[str], None]
    backend: Backend

    @classmethod
    def capture(cls, workload: Workload, rank: Rank) -> "Replay":
        batches: list[Batch] = []
        by_shape: dict[Hashable, Batch] = {}
        steps = kept_bytes = 0
        workload.rewind()
        for batch in rank.backend.in_steps(workload.stream()):
            rank.note("the workload")
            steps += 1
            if len(batches) < _UPDATES and kept_bytes < _BUDGET_BYTES:
                batches.append(copy_batch(batch))
                kept_bytes += count_bytes(batch)
            if rank.backend.is_lazy and len(by_shape) < _UPDATES and shapes_of(batch) not in by_shape:
                by_shape[shapes_of(batch)] = copy_batch(batch)
        # All ranks must make the same number of updates, since an update may call a collective.
        affordable = _BUDGET_BYTES // max(1, *rank.gather(max(map(count_bytes, batches), default=0)))
        growth_updates = updates = _UPDATES if affordable >= _UPDATES else _FEW_UPDATES
        while 2 * growth_updates <= min(affordable, _MOST_GROWTH_UPDATES):
            growth_updates *= 2
        return cls(batches, [*by_shape.values()][1:], steps, updates, growth_updates, rank.note, rank.backend)

    @property
    def counted(self) -> range:
        return range(self.updates // 2, self.updates)

    def to(self, device: torch.device) -> "Replay":
        def move(leaf: object) -> object:
            return leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf

        return replace(self, batches=[map_leaves(move, one) for one in self.batches])

    def feed_uncounted(self, metric: Metric) -> None:
        """Reset the metric, and make the updates that come before the counted ones."""
        metric.reset()
        self.feed(metric, range(self.counted.start))

    def feed(self, metric: Metric, updates: range, *, fresh: bool = False) -> None:
        """Make these updates. `fresh` copies each batch, so that a metric that keeps them is seen to grow."""
        for index in self.backend.in_steps(updates if self.batches else ()):
            self.note("update()")
            batch = self.batches[index % len(self.batches)]
            call(metric.update, copy_batch(batch) if fresh else batch)

    def first_input_bytes(self) -> int:
        """Add up the size of the first argument in the updates before a `compute()`."""
        return sum(count_bytes(arguments(batch)[:1]) for batch in islice(cycle(self.batches), self.updates))

    def rows(self, updates: range) -> int:
        return sum(count_rows(self.batches[index % len(self.batches)]) or 1 for index in updates)


def shapes_of(batch: Batch) -> Hashable:
    return tuple((one.shape, one.dtype) for one in leaves(batch) if isinstance(one, torch.Tensor))
