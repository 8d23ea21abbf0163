"""The workloads whose batches exist before a pass: `metric-only`, `predictions` and `own-batches`."""

from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from torch import Tensor

from ..inputs import InputKind
from ..inputs.batch import Batch, leaves, map_leaves
from ..inputs.tensors import to_tensors
from ..plugins.contract import Context
from ..plugins.own_batches import load_batches
from ..store import Case
from . import saved
from .shards import shard
from .workload import KeywordFeeding, Workload, copy_batch, detach_batch


class FixedBatches(Workload):
    """Cycles through a pool of batches, the same ones in every pass."""

    def __init__(self, pool: list[Batch], updates: int, padded_rows: int = 0) -> None:
        self.pool = pool
        self.schedule = list(islice(cycle(pool), updates))
        self.padded_rows = padded_rows

    def stream(self) -> Iterable[Batch]:
        return self.schedule

    def rewind(self) -> None:
        """Read the pool in order: what fits in the cache is then warm, and a larger pool starts cold."""
        for batch in self.pool:
            for leaf in leaves(batch):
                if isinstance(leaf, Tensor):
                    leaf.sum()
        # New objects on the same memory, or a cache keyed by a tensor's identity would look fast.
        batches = islice(cycle(self.pool), len(self.schedule))
        self.schedule[:] = [detach_batch(batch) for batch in batches]


class FixedOwnBatches(KeywordFeeding, FixedBatches):
    pass


def own_batches(case: Case, kind: InputKind, ctx: Context) -> FixedBatches:
    """Deal the user's batches in turn, and cycle through each rank's to make at least `batches` updates."""
    given, dealt = load_batches(case.metric.name, case.seed).batches, []
    for index in range(ctx.rank, max(len(given), ctx.world_size), ctx.world_size):
        rows = given[index % len(given)]
        if index >= len(given) and len(rows):  # Ranks with equal rows could not show a lack of merging.
            rows = rows.select(np.sort(np.random.default_rng(index).integers(len(rows), size=len(rows))))
        dealt.append(to_tensors(rows.expand(), None, ctx.device))
    return FixedOwnBatches(dealt, max(case.batches or 1, -(-len(given) // ctx.world_size)))


def metric_only(case: Case, kind: InputKind, ctx: Context) -> FixedBatches:
    assert case.batch_size is not None
    assert case.batches is not None
    assert case.dtype is not None
    distinct = case.distinct_batches or 1
    rng = np.random.default_rng([case.seed, ctx.rank])
    pool = [
        to_tensors(kind.draw(rng, case.batch_size, case.params), case.dtype, ctx.device)
        for _ in range(min(distinct, case.batches))
    ]
    # No round reaches these. They are there to push the others out of the cache.
    pool += [copy_batch(pool[0]) for _ in range(distinct - len(pool))]
    return FixedBatches(pool, case.batches)


def predictions(case: Case, kind: InputKind, ctx: Context) -> FixedBatches:
    assert case.batch_size is not None
    assert case.predictions is not None
    columns = saved.read(Path(case.predictions), kind.name, case.params)
    part = shard(len(leaves(columns)[0]), ctx, padding=bool(case.padding))
    indices = part.indices.numpy()

    def batch(start: int, stop: int) -> Batch:
        rows: Batch = map_leaves(
            lambda column: to_tensors(column[indices[start:stop]], column.dtype.name, ctx.device), columns
        )
        return rows

    pool = [batch(start, start + case.batch_size) for start in range(0, len(indices), case.batch_size)]
    return FixedBatches(pool, len(pool), part.padded_rows)
