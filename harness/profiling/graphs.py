"""Counts the graphs that a lazy device compiles and runs for a metric's updates, and its copies to the host.

The first steps all take the first batch. Whatever is compiled after them is compiled again: for a batch of a
new shape, or for a shape that changes inside `update()`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backends.backend import GraphCounts
from ..inputs.batch import Batch, call
from ..launch import Rank
from ..plugins.contract import Metric
from .replay import Replay, shapes_of

FIRST_STEPS = 4


def count_graphs(rank: Rank, metric: Metric, replay: Replay) -> dict[str, Any]:
    """Return the fields of a `Profile`. The rank must not have updated such a metric before."""
    # All ranks must make the same number of updates, since an update may call a collective.
    most_shapes = max(rank.gather(len(replay.other_shapes)))
    if not replay.batches:
        return {}
    first, counted = replay.batches[0], len(replay.counted)
    batches = [replay.batches[(1 + index) % len(replay.batches)] for index in range(counted)]
    batches += replay.other_shapes + [first] * (most_shapes - len(replay.other_shapes))
    metric.reset()
    steps = list(_update(rank, metric, [first] * FIRST_STEPS + batches))[FIRST_STEPS:]

    seen, new_shapes, known_shapes = {shapes_of(first)}, 0, 0
    for batch, step in zip(batches, steps, strict=True):
        if step.compilations and shapes_of(batch) in seen:
            known_shapes += 1
        elif step.compilations:
            new_shapes += 1
        seen.add(shapes_of(batch))
    compilations, executions, host_copies = np.mean(steps[:counted], axis=0).tolist()
    return {
        "compilations_per_update": compilations,
        "executions_per_update": executions,
        "host_copies_per_update": host_copies,
        "recompiled_for_new_shapes": new_shapes,
        "recompiled_for_known_shapes": known_shapes,
    }


def _update(rank: Rank, metric: Metric, batches: list[Batch]) -> Iterator[GraphCounts]:
    """Make each update a step of its own, and yield what that step added to the device's counters."""
    rank.synchronize()
    for batch in batches:
        rank.note("update()")
        before = rank.backend.graph_counts()
        call(metric.update, batch)
        rank.synchronize()
        yield GraphCounts(*np.subtract(rank.backend.graph_counts(), before).tolist())
