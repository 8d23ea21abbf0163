"""Each case's table: who is correct, how long each takes, and which differences noise does not explain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from ..store import Case, Contender, Role, Run, Verdict
from .estimates import Estimate, Mean
from .series import (
    PHASES,
    ContenderTimes,
    Phase,
    Series,
    Summary,
    collect,
    differences,
    log_ratios,
    summarise,
)

Claim = Literal["faster", "slower", "no detectable difference"]


@dataclass(frozen=True)
class Measurement:
    """One phase of one contender. Only a ranked contender has more than its times."""

    round: Summary
    """Seconds for the phase in a whole round."""
    call: Summary
    """Seconds for one `update()` in the phase `update`; otherwise the same as `round`."""
    speedup: Estimate | None = None
    """The baseline's time over this one's. None for the baseline itself."""
    claim: Claim | None = None
    """None without an interval."""
    added_seconds: Estimate | None = None
    """What the metric adds to one step of the loop without a metric."""
    added_share: Estimate | None = None
    """The same as a share of that loop's step: 0.06 is 6%."""
    over_plain_read: Estimate | None = None
    """This one's time over that of only reading the inputs."""


@dataclass(frozen=True)
class Entry:
    contender: Contender
    verdict: Verdict | None
    """On this case's data. None for a baseline loop, and where the run ended first."""
    ranked: bool
    scenario_failures: tuple[Verdict, ...]
    samples: ContenderTimes | None
    """The raw rounds. None if it was not timed, or is a metric that did not pass."""
    phases: dict[Phase, Measurement]


@dataclass(frozen=True)
class Fastest:
    label: str
    ties: tuple[str, ...]
    """The ranked contenders that it is not shown to beat; from a single launch, all of them."""
    runner_up: str | None
    lead: Estimate | None
    """The runner-up's time over its own."""


@dataclass(frozen=True)
class Ranking:
    case: Case
    baseline: str | None
    """The label of the contender that serves as baseline; None if none is correct."""
    entries: tuple[Entry, ...]
    """In the case's order."""
    fastest: dict[Phase, Fastest]

    def entry(self, label: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.contender.label == label), None)

    def ranked(self, phase: Phase = "total") -> list[Entry]:
        """The fastest first."""
        return _in_order(self.entries, phase)

    def lost_in_reset(self) -> list[tuple[Entry, Entry]]:
        """Pairs of which the first is ahead only because its long `reset()` is not counted."""
        rounds = [
            (one, one.phases["total"].round.median, one.samples.reset) for one in self.ranked() if one.samples
        ]
        return [
            (first, second)
            for (first, own, reset), (second, other, its_reset) in combinations(rounds, 2)
            if reset > own / 2
            and own < other
            and own + reset > (other + its_reset) * (1 + self.case.min_effect)
        ]


def rank(run: Run) -> list[Ranking]:
    """One for each planned case, in the plan's order."""
    timed = collect(run.records.timings)
    verdicts = {
        (verdict.case, verdict.contender): verdict for verdict in run.records.verdicts if verdict.case
    }
    failures = defaultdict(list)
    for verdict in run.records.verdicts:
        if verdict.case is None and verdict.failed:
            failures[verdict.metric].append(verdict)
    return [_rank(case, timed, verdicts, failures[case.metric.label]) for case in run.manifest.cases]


def claim(speedup: Estimate, min_effect: float) -> Claim | None:
    if speedup.interval is None:
        return None
    low, high = speedup.interval
    if low > 1 and speedup.value > 1 + min_effect:
        return "faster"
    if high < 1 and 1 / speedup.value > 1 + min_effect:
        return "slower"
    return "no detectable difference"


def choose_baseline(asked: str | None, correct: Sequence[Contender]) -> Contender | None:
    named = [contender for contender in correct if asked in (contender.label, contender.impl)]
    return next(iter(named or correct), None)


@dataclass(frozen=True)
class _Baselines:
    """What the ranked contenders of a case are held against."""

    baseline: ContenderTimes | None
    loops: dict[Role, ContenderTimes]
    ranked: int
    min_effect: float

    def measure(self, timed: ContenderTimes, phase: Phase, *, ranked: bool) -> Measurement:
        series = timed.phases[phase]
        whole = summarise(series)
        call = whole.per(timed.updates) if phase == "update" else whole
        if not ranked:
            return Measurement(whole, call)
        baseline = _series(None if self.baseline is timed else self.baseline, phase)
        speedup = _ratio(baseline, series, (self.ranked - 1) * len(PHASES))
        bare = _series(self.loops.get("no-metric"), phase)
        added = differences(series, bare)
        slowdown = _ratio(series, bare, self.ranked)
        steps = max(timed.updates, 1)
        return Measurement(
            whole,
            call,
            speedup=speedup,
            claim=claim(speedup, self.min_effect) if speedup else None,
            added_seconds=Mean.of(added).estimate(self.ranked).map(lambda s: s / steps) if added else None,
            added_share=slowdown.map(lambda ratio: ratio - 1) if slowdown else None,
            over_plain_read=_ratio(series, _series(self.loops.get("plain-read"), phase), self.ranked),
        )


def _rank(
    case: Case,
    timings: Mapping[tuple[str, str], ContenderTimes],
    verdicts: Mapping[tuple[str, str], Verdict],
    failures: Sequence[Verdict],
) -> Ranking:
    def counts(contender: Contender) -> bool:
        verdict = verdicts.get((case.id, contender.label))
        passed = verdict is not None and verdict.status == "pass"
        return (case.id, contender.label) in timings and (passed or contender.role != "metric")

    timed = {contender: timings[case.id, contender.label] for contender in filter(counts, case.contenders)}
    correct = [contender for contender in timed if contender.role == "metric"]
    baseline = choose_baseline(case.baseline, correct)
    loops: dict[Role, ContenderTimes] = {
        one.role: times for one, times in timed.items() if one.role != "metric"
    }
    baselines = _Baselines(timed[baseline] if baseline else None, loops, len(correct), case.min_effect)

    def entry(contender: Contender) -> Entry:
        times, ranked = timed.get(contender), contender in correct
        phases = {p: baselines.measure(times, p, ranked=ranked) for p in times.phases} if times else {}
        own_failures = tuple(failure for failure in failures if _concerns(failure, contender))
        return Entry(contender, verdicts.get((case.id, contender.label)), ranked, own_failures, times, phases)

    entries = tuple(map(entry, case.contenders))
    orders = {phase: _in_order(entries, phase) for phase in PHASES}
    fastest = {phase: _fastest(order, phase, case.min_effect) for phase, order in orders.items() if order}
    return Ranking(case, baseline.label if baseline else None, entries, fastest)


def _fastest(order: list[Entry], phase: Phase, min_effect: float) -> Fastest:
    first, *others = order
    # The data chose the winner, so any pair could have been the one compared: correct for all of them.
    pairs = len(order) * len(others) // 2 * len(PHASES)
    leads = {
        other.contender.label: _ratio(_series(other.samples, phase), _series(first.samples, phase), pairs)
        for other in others
    }
    ties = tuple(label for label, lead in leads.items() if not lead or claim(lead, min_effect) != "faster")
    runner_up, lead = next(iter(leads.items()), (None, None))
    return Fastest(first.contender.label, ties, runner_up, lead)


def _in_order(entries: Sequence[Entry], phase: Phase) -> list[Entry]:
    def speed(entry: Entry) -> float:
        speedup = entry.phases[phase].speedup
        return speedup.value if speedup else 1.0

    timed = (entry for entry in entries if entry.ranked and phase in entry.phases)
    return sorted(timed, key=speed, reverse=True)


def _concerns(failure: Verdict, contender: Contender) -> bool:
    same_sync = failure.sync == contender.sync or None in (failure.sync, contender.sync)
    return contender.role == "metric" and failure.impl == contender.impl and same_sync


def _series(timed: ContenderTimes | None, phase: Phase) -> Series:
    return timed.phases.get(phase, {}) if timed else {}


def _ratio(top: Series, bottom: Series, comparisons: int) -> Estimate | None:
    launches = log_ratios(top, bottom)
    return Mean.of(launches).estimate(comparisons).exp() if launches else None
