"""The workloads whose batches exist before a pass: `metric-only`, `predictions` and `own-batches`."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from torch import Tensor

from ..errors import UsageError
from ..inputs import InputKind
from ..inputs.batch import Batch, leaves
from ..inputs.saved import OneHot
from ..inputs.tensors import draw_batch, to_tensors
from ..plugins import registry
from ..plugins.contract import Context
from ..plugins.own_batches import load_batches
from ..store import Case
from . import saved
from .one_hot import OneHotBatches
from .shards import dataset_rows, shard
from .workload import KeywordFeeding, Workload, copy_batch, detach_batch

_MOST_POOLED_BYTES = 128 << 20
_COPIES = 4
"""How often a run holds the scores: for the metric, to notice changes, and twice for the reference."""


class FixedBatches(Workload):
    """Cycles through a pool of batches, the same ones in every pass. A `last` batch then follows once."""

    def __init__(
        self, pool: list[Batch], updates: int, padded_rows: int = 0, *, last: Batch | None = None
    ) -> None:
        self.pool = pool if last is None else [*pool, last]
        self.order = list(islice(cycle(range(len(pool))), updates))
        """The index in the pool of each update's batch."""
        if last is not None:
            self.order.append(len(pool))
        self.schedule = [self.pool[index] for index in self.order]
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
        self.schedule[:] = [detach_batch(self.pool[index]) for index in self.order]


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
    distinct, dtype = case.pool_size, case.dtype or "float32"
    rng = np.random.default_rng([case.seed, ctx.rank])

    def draw(rows: int) -> Batch:
        return draw_batch(kind, rng, (rows, *case.dims), case.params, dtype, ctx.device)

    share = len(range(ctx.rank, dataset_rows(case, ctx), ctx.world_size))
    whole_batches, rows_left = divmod(share, case.batch_size)
    pool = [draw(case.batch_size) for _ in range(min(distinct, whole_batches))]
    # No round reaches these. They are there to push the others out of the cache.
    pool += [copy_batch(pool[0]) for _ in range(distinct - case.batches if pool else 0)]
    return FixedBatches(pool, whole_batches, last=draw(rows_left) if rows_left else None)


def predictions(case: Case, kind: InputKind, ctx: Context) -> Workload:
    assert case.batch_size is not None
    assert case.predictions is not None
    params = {**registry.find_definition(case.metric.name).defaults, **case.params}
    parts = saved.read_parts(Path(case.predictions), kind.name, params, case.columns)
    starts = np.cumsum([0, *(len(columns[0]) for columns in parts)])
    mine = shard(starts[-1], ctx, padding=bool(case.padding))
    # A batch has one shape, so it ends where the rows go on in another part of the file.
    batches: list[tuple[int, Any]] = []
    indices = mine.indices.numpy()
    part_of_row = np.searchsorted(starts, indices, side="right") - 1
    for places in np.split(np.arange(len(indices)), np.flatnonzero(np.diff(part_of_row)) + 1):
        for start in range(0, len(places), case.batch_size):
            part = part_of_row[places[0]]
            batches.append((part, indices[places[start : start + case.batch_size]] - starts[part]))

    def cut(parts: Sequence[Sequence[Any]]) -> list[Any]:
        return [tuple(_take(one, rows, ctx) for one in parts[part]) for part, rows in batches]

    first, *others = parts[0]
    if isinstance(first, OneHot) and first.labels.ndim == 1 and _one_batch_at_a_time(case, first):
        return OneHotBatches(cut([(first.labels, *others)]), first.classes, mine.padded_rows)
    return FixedBatches(cut(parts), len(batches), mine.padded_rows)


def _take(column: Any, rows: Any, ctx: Context) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    return to_tensors(column[rows], column.dtype.name, ctx.device)


def _one_batch_at_a_time(case: Case, scores: OneHot) -> bool:
    """Decide how to hold one-hot scores, alike on all ranks. Raise `UsageError` if they cannot be held."""
    takes_labels = registry.find_definition(case.metric.name).takes_labels
    row_bytes = scores.classes * scores.dtype.itemsize
    if len(scores) * row_bytes <= _MOST_POOLED_BYTES:
        return False
    rows = min(len(scores), (case.batch_size or 1) * case.world_size) if takes_labels else len(scores)
    if (needed := _COPIES * rows * row_bytes) > psutil.virtual_memory().total:
        way_out = "Lower batch_size." if takes_labels else "This metric needs all rows at once: save fewer."
        raise UsageError(
            f"{rows:,} labels of {scores.classes:,} classes need {needed / 2**30:,.0f} GiB of memory as "
            f"one-hot scores. {way_out}"
        )
    return takes_labels
