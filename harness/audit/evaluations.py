"""Finds the points at which a script asked a metric for a result, and each rank's updates up to them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from .events import Computed, Origin, Updated
from .logs import RankLog, RecordedJob
from .snapshots import Reference

Key = tuple[Origin | None, int]
"""The pass of a window's last update, and how many of the rank's earlier windows end in that pass."""
Updates = dict[int, list[Updated]]
"""The updates of each rank that made any."""
Steps = dict[Origin | None, Counter[int]]
"""For each pass: how many updates were made after each of its batches."""


@dataclass
class RecordedEvaluation:
    updates: dict[Origin, Updates]
    """By source."""
    matched: bool
    """Whether the ranks reset it equally often, so that these updates are known to belong together."""
    shares_pass: bool
    """Whether its last pass also feeds other evaluations, so that it is not meant to have all rows."""
    computes: dict[int, list[Computed]] = field(default_factory=dict)
    """By rank."""
    stale: frozenset[Origin | None] = frozenset()
    """The passes that an earlier evaluation has reported on, with no `reset()` since."""

    @property
    def ranks(self) -> set[int]:
        return {*self.computes, *(rank for updates in self.updates.values() for rank in updates)}


class Windows:
    """One rank's windows: its runs of updates from a `reset()` to the end of a pass."""

    def __init__(self, log: RankLog, steps: Steps, reference: Reference) -> None:
        source, part = reference
        self._updates = log.updates(source)
        self._times = [update.at for update in self._updates]
        resets = (call for call in log.calls.get(source, []) if not isinstance(call, Updated))
        self._resets = [-1, *(one.at for one in resets if not part or one.part in (0, part))]
        self.counts = dict.fromkeys((update.during for update in self._updates), 0)
        """The number of windows that end in each pass that fed it."""
        self.sharing: set[Key] = set()
        self._by_key: dict[Key, slice] = {}
        self._by_end: dict[int, Key] = {}
        runs: dict[tuple[int, Origin | None], list[int]] = defaultdict(list)
        for index, update in enumerate(self._updates):
            runs[self._start(update.at), update.during].append(index)
        for (start, during), run in sorted(runs.items(), key=lambda item: item[1][-1]):
            first, last = self._updates[run[0]].step, self._updates[run[-1]].step
            if during and (steps[during][first - 1] or steps[during][last + 1]):
                continue  # A reset came between two batches of the pass.
            self._by_end[run[-1] + 1] = key = during, self.counts[during]
            self._by_key[key] = slice(start, run[-1] + 1)
            self.counts[during] += 1
            if steps[during].total() > len(run):
                self.sharing.add(key)

    def updates(self, key: Key) -> list[Updated]:
        return self._updates[self._by_key.get(key, slice(0))]

    def is_empty(self, at: int) -> bool:
        return self._start(at) == bisect_left(self._times, at)

    def key(self, at: int) -> Key | None:
        """Return the window that a `compute()` at this time ends, or None if it is a running one."""
        return self._by_end.get(bisect_left(self._times, at))

    def _start(self, at: int) -> int:
        """Return the first update after the last `reset()` before this time."""
        return bisect_left(self._times, self._resets[bisect_left(self._resets, at) - 1])


def count_steps(job: RecordedJob, instances: Iterable[Origin]) -> dict[int, Steps]:
    """Count each rank's updates of all instances, since a script may build one in place of a reset."""
    steps: dict[int, Steps] = {rank: defaultdict(Counter) for rank in job.ranks}
    for source in {job.sources(instance)[0] for instance in instances}:
        for rank, log in job.ranks.items():
            for update in log.updates(source):
                steps[rank][update.during][update.step] += 1
    return steps


def find_evaluations(
    job: RecordedJob, metric: Origin, steps: dict[int, Steps]
) -> tuple[list[RecordedEvaluation], int]:
    """Return a metric's evaluations in order, and the most running `compute()` calls that a rank made."""
    windows = {rank: cache(partial(Windows, log, steps[rank])) for rank, log in job.ranks.items()}
    found: dict[object, RecordedEvaluation] = {}
    running: Counter[int] = Counter()
    idle: dict[int, list[Computed]] = {}
    for rank, log in job.ranks.items():
        for call in log.computes.get(metric, []):
            by_source = [windows[rank](reference) for reference in call.sources]
            if all(one.is_empty(call.at) for one in by_source):
                idle.setdefault(rank, []).append(call)
                continue
            key, *others = {one.key(call.at) for one in by_source}
            everyone = {ref: {other: of(ref) for other, of in windows.items()} for ref in call.sources}
            if key is None or others or not (evaluation := _evaluation(everyone, key)):
                running[rank] += 1
                continue
            # Parts of a collection that were reset together are computed in one evaluation.
            firsts = tuple(one[0].at for updates in evaluation.updates.values() for one in updates.values())
            found.setdefault((key, firsts), evaluation).computes.setdefault(rank, []).append(call)
    evaluations = list(found.values())
    for rank, calls in idle.items():  # A rank that had no rows computes with the others.
        if len(without := [one for one in evaluations if rank not in one.ranks]) == len(calls):
            for evaluation, call in zip(without, calls, strict=True):
                evaluation.computes[rank] = [call]
    _mark_stale(evaluations)
    return evaluations, max(running.values(), default=0)


def _evaluation(windows: dict[Reference, dict[int, Windows]], key: Key) -> RecordedEvaluation | None:
    """Gather all ranks' windows. Return None if, on some rank, this is the middle of a pass."""
    every = [one for ranks in windows.values() for one in ranks.values()]
    counts = {one.counts[key[0]] for one in every if key[0] in one.counts}
    if 0 in counts:
        return None
    updates = {
        source: {rank: found for rank, one in ranks.items() if (found := one.updates(key))}
        for (source, _), ranks in windows.items()
    }
    return RecordedEvaluation(updates, len(counts) == 1, any(key in one.sharing for one in every))


def _mark_stale(evaluations: list[RecordedEvaluation]) -> None:
    """Note in each evaluation the passes of an earlier one that began with the same update."""
    reported: dict[Updated, frozenset[Origin | None]] = {}
    for evaluation in evaluations:
        updates = [one for ranks in evaluation.updates.values() for some in ranks.values() for one in some]
        passes = frozenset(one.during for one in updates)
        if (earlier := reported.get(updates[0], passes)) < passes:
            evaluation.stale = earlier
        reported[updates[0]] = passes
