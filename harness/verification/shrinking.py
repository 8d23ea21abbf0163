"""Shrinks a failing program to one with the fewest ranks, batches and rows that still fails.

A *reduction* yields candidates that are smaller than a program, and a *cut* shortens one update. Neither
reads the rows, so shrinking works on any batch.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..inputs.batch import Rows
from .outcome import Outcome
from .program import Apply, Build, Program, Step, Update

Attempt = Callable[[Program], Outcome | None]
"""Runs a candidate, and returns its outcome if that shows the same fault."""


def shrink(outcome: Outcome, attempt: Attempt, deadline: float) -> Outcome:
    """Apply the reductions until none helps or the deadline has passed."""
    while True:
        before = outcome
        for reduction in (_few_rows, _fewer_ranks, _fewer_rounds, _all_shorter, _fewer_steps, _one_shorter):
            while smaller := _first(reduction(outcome.program), attempt, deadline):
                outcome = smaller
        if outcome is before:
            return outcome


def _first(candidates: Iterator[Program], attempt: Attempt, deadline: float) -> Outcome | None:
    for candidate in candidates:
        if time.monotonic() > deadline:
            break
        if outcome := attempt(candidate):
            return outcome
    return None


def _few_rows(program: Program) -> Iterator[Program]:
    """Cut every batch to a few rows at once. If each attempt is a hang, there is time for little else."""
    for count in (1, 2, 4):
        if any(len(update.rows) > count for update in program.updates):
            yield program.with_steps(
                replace(step, rows=_first_rows(step.rows, count)) if isinstance(step, Update) else step
                for step in program.steps
            )


def _first_rows(rows: Rows, count: int) -> Rows:
    first = rows.select(slice(count))
    return replace(first, copies=np.ones_like(first.copies))


def _fewer_ranks(program: Program) -> Iterator[Program]:
    if program.world_size == 1 or any(isinstance(step, Build) and step.groups for step in program.steps):
        return
    for gone in reversed(range(program.world_size)):
        steps = (
            replace(step, rank=step.rank - (step.rank > gone)) if isinstance(step, Update) else step
            for step in program.steps
            if not (isinstance(step, Update) and step.rank == gone)
        )
        yield replace(program.with_steps(steps), world_size=program.world_size - 1)


def _fewer_rounds(program: Program) -> Iterator[Program]:
    """Drop every rank's n-th update, which keeps even shards even."""
    counts: Counter[int] = Counter()
    rounds = []
    for step in program.steps:
        counts.update([step.rank] if isinstance(step, Update) else [])
        rounds.append(counts[step.rank] if isinstance(step, Update) else 0)
    for gone in range(max(rounds), 0, -1):
        yield program.with_steps(step for step, n in zip(program.steps, rounds, strict=True) if n != gone)


def _fewer_steps(program: Program) -> Iterator[Program]:
    for part in _parts(len(program.steps) - 1):
        steps = [step for position, step in enumerate(program.steps) if position not in part]
        if _builds_come_first(steps):
            yield program.with_steps(steps)


def _builds_come_first(steps: list[Step]) -> bool:
    """Tell whether each step has its instance, and each batch the parameters that it was drawn for."""
    builds: dict[int, Build] = {}
    for step in steps:
        if isinstance(step, Build):
            builds[step.instance] = step
        elif step.instance not in builds or (
            isinstance(step, Update) and not _suits(step, builds[step.instance])
        ):
            return False
        elif isinstance(step, Apply):
            builds[step.into] = builds[step.instance]
    return True


def _suits(update: Update, build: Build) -> bool:
    in_a_group = not build.groups or any(update.rank in group for group in build.groups)
    return in_a_group and update.params in (None, build.params)


def _all_shorter(program: Program) -> Iterator[Program]:
    """Make the same cut in every batch."""
    longest = max(len(update.rows.copies) for update in program.updates)
    for cut in _cuts(longest):
        steps = [cut(step) if isinstance(step, Update) else step for step in program.steps]
        if any(new is not old for new, old in zip(steps, program.steps, strict=True)):
            yield program.with_steps(steps)


def _one_shorter(program: Program) -> Iterator[Program]:
    for position, step in enumerate(program.steps):
        if isinstance(step, Update):
            for cut in _cuts(len(step.rows.copies)):
                if (shorter := cut(step)) is not step:
                    yield program.with_steps(
                        (*program.steps[:position], shorter, *program.steps[position + 1 :])
                    )


def _cuts(listed: int) -> Iterator[Callable[[Update], Update]]:
    """Yield the cuts. None leaves a batch empty, and each returns the update itself if it cannot apply."""
    for divisor in (1 << 30, 2):
        yield partial(_fewer_times, divisor=divisor)
        yield partial(_shorter_runs, divisor=divisor)
    for part in _parts(listed):
        yield partial(_without, gone=part)


def _fewer_times(update: Update, divisor: int) -> Update:
    return replace(update, times=max(1, update.times // divisor)) if update.times > 1 else update


def _shorter_runs(update: Update, divisor: int) -> Update:
    if (update.rows.copies == 1).all():
        return update
    return replace(update, rows=replace(update.rows, copies=np.maximum(1, update.rows.copies // divisor)))


def _without(update: Update, gone: range) -> Update:
    kept = np.array([index not in gone for index in range(len(update.rows.copies))], dtype=bool)
    return replace(update, rows=update.rows.select(kept)) if kept.any() and not kept.all() else update


def _parts(length: int) -> Iterator[range]:
    """Yield the halves of a range, then its quarters, down to single places; each size from the end."""
    size = length
    while size > 0:
        size = (size + 1) // 2
        yield from (range(start, min(start + size, length)) for start in reversed(range(0, length, size)))
        if size == 1:
            return
