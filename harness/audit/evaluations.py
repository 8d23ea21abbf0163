"""Finds the points at which a script asked a metric for a result, and each rank's updates up to them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from ..analysis.grouping import group_by
from .events import Computed, Origin, Updated
from .logs import RankLog, RecordedJob
from .snapshots import Reference

Key = tuple[Origin | None, int]
"""The pass of a window's last update, and how many of the rank's earlier windows end in that pass."""
Updates = dict[int, list[Updated]]
"""The updates of each rank that made any."""


@dataclass
class Loop:
    """What one rank did with a metric in one pass."""

    updates: list[Updated] = field(default_factory=list)
    steps: Counter[int] = field(default_factory=Counter)
    """How many updates were made after each of the pass's batches."""
    computed: set[int] = field(default_factory=set)
    """The places of the updates that a `compute()` followed."""


Loops = dict[Origin | None, Loop]


@dataclass
class RecordedEvaluation:
    updates: dict[Origin, Updates]
    """By source. Those that are `held` are not among them."""
    matched: bool
    """Whether the ranks reset it equally often, so that these updates are known to belong together."""
    shares_pass: bool
    """Whether its last pass also feeds other evaluations, so that it is not meant to have all rows."""
    computes: dict[int, list[Computed]] = field(default_factory=dict)
    """By rank."""
    held: dict[Origin, Updates] = field(default_factory=dict)
    """What the metric still holds from training, or from passes that an earlier `compute()` reported on."""
    held_passes: int = 0
    holds_training: bool = False
    discarded: Updates = field(default_factory=dict)
    """The updates of its last pass that a `reset()` within the loop threw away."""

    @property
    def passes(self) -> list[Origin | None]:
        updates = (one for ranks in self.updates.values() for of_rank in ranks.values() for one in of_rank)
        return list(dict.fromkeys(one.during for one in updates))

    @property
    def last_pass(self) -> Origin | None:
        return next(iter(next(iter(self.updates.values())).values()))[-1].during

    @property
    def ranks(self) -> set[int]:
        return {*self.computes, *(rank for updates in self.updates.values() for rank in updates)}


class Windows:
    """One rank's windows: its runs of updates from a `reset()` to the end of a pass."""

    def __init__(self, log: RankLog, loops: Loops, reference: Reference) -> None:
        source, part = reference
        self._updates = log.updates(source)
        self._times = [update.at for update in self._updates]
        resets = (call for call in log.calls.get(source, []) if not isinstance(call, Updated))
        self._resets = [-1, *(one.at for one in resets if not part or one.part in (0, part))]
        self.counts = dict.fromkeys((update.during for update in self._updates), 0)
        """The number of windows that end in each pass that fed it."""
        self.sharing: set[Key] = set()
        self.discarded: dict[Key, list[Updated]] = {}
        self._by_key: dict[Key, slice] = {}
        self._by_end: dict[int, Key] = {}
        runs: dict[tuple[int, Origin | None], list[int]] = defaultdict(list)
        for index, update in enumerate(self._updates):
            runs[self._start(update.at), update.during].append(index)
        for (start, during), run in sorted(runs.items(), key=lambda item: item[1][-1]):
            first, last, loop = self._updates[run[0]], self._updates[run[-1]], loops[during]
            begins_late = bool(during and loop.steps[first.step - 1])
            if during and loop.steps[last.step + 1]:
                continue  # A reset came between two batches of the pass.
            if begins_late and loop.computed != {last.at}:
                continue  # The script computes a value for each batch, or for each group of batches.
            self._by_end[run[-1] + 1] = key = during, self.counts[during]
            self._by_key[key] = slice(start, run[-1] + 1)
            self.counts[during] += 1
            if begins_late:
                self.discarded[key] = [one for one in loop.updates if one.at < first.at]
            elif loop.steps.total() > len(run):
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


def find_loops(job: RecordedJob, instances: Iterable[Origin]) -> dict[int, Loops]:
    """Sort each rank's updates of all instances by pass, since a script may build one in place of a reset."""
    loops: dict[int, Loops] = {rank: defaultdict(Loop) for rank in job.ranks}
    for source, metrics in group_by(instances, lambda instance: job.sources(instance)[0]).items():
        for rank, log in job.ranks.items():
            updates = log.updates(source)
            for update in updates:
                loops[rank][update.during].updates.append(update)
                loops[rank][update.during].steps[update.step] += 1
            for call in (call for metric in metrics for call in log.computes.get(metric, [])):
                if before := bisect_left(updates, call.at, key=lambda update: update.at):
                    loops[rank][updates[before - 1].during].computed.add(updates[before - 1].at)
    return loops


def find_evaluations(
    job: RecordedJob, metric: Origin, loops: dict[int, Loops]
) -> tuple[list[RecordedEvaluation], int]:
    """Return a metric's evaluations in order, and the most running `compute()` calls that a rank made."""
    windows = {rank: cache(partial(Windows, log, loops[rank])) for rank, log in job.ranks.items()}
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
    evaluations = _join_leftovers(job, list(found.values()))
    for rank, calls in idle.items():  # A rank that had no rows computes with the others.
        if len(without := [one for one in evaluations if rank not in one.ranks]) == len(calls):
            for evaluation, call in zip(without, calls, strict=True):
                evaluation.computes[rank] = [call]
    _set_aside_held(job, evaluations)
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
    first_source = next(iter(windows.values()))
    return RecordedEvaluation(
        updates,
        len(counts) == 1,
        any(key in one.sharing for one in every),
        discarded={rank: one.discarded[key] for rank, one in first_source.items() if key in one.discarded},
    )


def _join_leftovers(job: RecordedJob, evaluations: list[RecordedEvaluation]) -> list[RecordedEvaluation]:
    """Make one evaluation of two, where only some ranks go on to a further pass before all compute."""
    joined: list[RecordedEvaluation] = []
    by_first_update: dict[Updated, RecordedEvaluation] = {}
    for evaluation in evaluations:
        firsts = [of_rank[0] for ranks in evaluation.updates.values() for of_rank in ranks.values()]
        other = next(filter(None, map(by_first_update.get, firsts)), None)
        if other and other.computes.keys().isdisjoint(evaluation.computes):
            for source, ranks in evaluation.updates.items():
                known = other.updates.setdefault(source, {})
                known |= {rank: max(own, known.get(rank, []), key=len) for rank, own in ranks.items()}
            other.computes |= evaluation.computes
        else:
            joined.append(evaluation)
            if len(evaluation.computes) < job.world_size:
                by_first_update |= dict.fromkeys(firsts, evaluation)
    return joined


def _set_aside_held(job: RecordedJob, evaluations: list[RecordedEvaluation]) -> None:
    """Move to `held` the updates that an earlier evaluation has reported on, and those of training."""
    latest: dict[Updated, tuple[RecordedEvaluation, dict[Origin, Updates]]] = {}
    for evaluation in evaluations:
        whole = evaluation.updates
        first = next(iter(next(iter(whole.values())).values()))[0]
        earlier, reported = latest.get(first, (None, {}))
        latest[first] = evaluation, whole
        fresh = _select(whole, reported, lambda updates, known: updates[len(known) :])
        if earlier and all(fresh.values()):
            evaluation.updates = fresh
            evaluation.held = _select(whole, reported, lambda updates, known: updates[: len(known)])
            evaluation.held_passes = earlier.held_passes + len(earlier.passes)
            evaluation.holds_training = earlier.holds_training or bool(_training(job, earlier))
        if (training := _training(job, evaluation)) and evaluation.last_pass not in training:
            _set_aside_training(evaluation, training)


def _set_aside_training(evaluation: RecordedEvaluation, training: set[Origin | None]) -> None:
    both = evaluation.updates
    rest = _select(both, {}, lambda updates, _: [one for one in updates if one.during not in training])
    if all(rest.values()):
        evaluation.held = _select(
            both,
            evaluation.held,
            lambda updates, held: held + [one for one in updates if one.during in training],
        )
        evaluation.updates, evaluation.holds_training = rest, True


def _training(job: RecordedJob, evaluation: RecordedEvaluation) -> set[Origin | None]:
    return {origin for origin in evaluation.passes if origin and job.purpose(origin) == "training"}


def _select(
    updates: dict[Origin, Updates],
    others: dict[Origin, Updates],
    choose: Callable[[list[Updated], list[Updated]], list[Updated]],
) -> dict[Origin, Updates]:
    """Call `choose` with a rank's updates in both, for each source. Leave out ranks for which it has none."""
    return {
        source: {
            rank: chosen
            for rank, own in ranks.items()
            if (chosen := choose(own, others.get(source, {}).get(rank, [])))
        }
        for source, ranks in updates.items()
    }
