"""Detects the hard conditions in a program, such as an empty rank or uneven rows.

Each condition is named after the scenario that is about it. Two failures that look alike have one cause if
the later one's program holds the earlier one's condition. A shrinker that brings in a condition which is
known to fail has swapped one fault for another.
"""

from collections.abc import Iterator
from itertools import pairwise

from .program import Apply, Compute, ComputeScope, Program, Reset, Step, Update

_SCENARIO_OF_OPERATION = {
    "checkpoint": "checkpoint",
    "deep_copy": "copied",
    "pickled": "copied",
    "cast_to_float16": "cast",
    "cast_to_bfloat16": "cast",
    "failed_compute": "after-exception",
}


def conditions(program: Program) -> set[str]:
    scopes = [scope for scope in program.scopes() if not scope.of_batch]
    found = {name for step in program.steps if (name := _of_step(step))}
    for scope in scopes:
        for group in scope.groups:
            found.update(_of_shards(scope, group))
            found.update(program.source.conditions(scope.counted(group)))
    for earlier, later in pairwise(scopes):
        if earlier.build is later.build:
            found.update(_between(program, earlier, later))
    return found


def _of_step(step: Step) -> str | None:
    match step:
        case Reset():
            return "reset"
        case Apply():
            return _SCENARIO_OF_OPERATION[step.operation]
        case Update() if step.raises or step.forward:
            return "after-exception" if step.raises else "forward"
    return None


def _of_shards(scope: ComputeScope, group: tuple[int, ...]) -> Iterator[str]:
    shards = [scope.counted((rank,)) for rank in group]
    sizes = {len(update.rows) for shard in shards for update in shard}
    totals = {sum(len(update.rows) * update.times for update in shard) for shard in shards}
    held = {
        "uneven-rows": len(totals) > 1 or len(sizes) > 1,
        "uneven-batches": len({sum(update.times for update in shard) for shard in shards}) > 1,
        "empty-rank": not all(shards),
        "empty-batch": 0 in sizes,
        "single-row": 1 in sizes,
    }
    return (name for name, holds in held.items() if holds)


def _between(program: Program, earlier: ComputeScope, later: ComputeScope) -> Iterator[str]:
    steps = [
        step for step in program.steps[earlier.position : later.position] if not isinstance(step, Compute)
    ]
    updating = {step.rank for step in steps if isinstance(step, Update)}
    if not steps:
        yield "compute-twice"
    elif not any(isinstance(step, Reset) for step in steps):
        yield "update-after-compute"
        if len(updating) < program.world_size:
            yield "one-rank-updates"
