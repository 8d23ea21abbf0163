"""Rank each case's correct contenders by time, and find the differences that noise does not explain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from ..store import Case, Contender, Role, Run, Verdict
from .estimates import Estimate, Mean
from .grouping import group_by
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
    """The times of one contender in one phase. Only a ranked contender gets the comparisons."""

    series: Series
    round: Summary
    """The seconds that the phase takes in a whole round."""
    call: Summary
    """The seconds of one `update()` in the phase `update`; otherwise the same as `round`."""
    speedup: Estimate | None = None
    """The baseline's time divided by this contender's; None for the baseline itself."""
    claim: Claim | None = None
    """Whether the speed-up is a detectable difference; None if it has no interval."""
    added_seconds: Estimate | None = None
    """The time that the metric adds to one step of the loop without a metric."""
    added_share: Estimate | None = None
    """The added time as a share of that step: 0.06 is 6%."""
    over_plain_read: Estimate | None = None
    """This contender's time divided by that of only reading the inputs."""


@dataclass(frozen=True)
class Entry:
    """The verdict and the times of one contender in one case."""

    contender: Contender
    verdict: Verdict | None
    """The verdict on this case's data; None for a baseline loop, or if the run ended first."""
    ranked: bool
    scenario_failures: tuple[Verdict, ...]
    samples: ContenderTimes | None
    """The raw rounds; None if the contender was not timed, or is a metric that did not pass."""
    phases: dict[Phase, Measurement]


@dataclass(frozen=True)
class Fastest:
    """The ranked contender with the lowest time in one phase, and how clear its lead is."""

    label: str
    ties: tuple[str, ...]
    """The ranked contenders that it is not shown to beat. After a single launch, that is all of them."""
    runner_up: str | None
    lead: Estimate | None
    """The runner-up's time divided by the winner's."""


@dataclass(frozen=True)
class Ranking:
    """The entries of one case, and the fastest of them in each phase."""

    case: Case
    baseline: str | None
    """The label of the contender that serves as baseline; None if none is correct."""
    entries: tuple[Entry, ...]
    """An entry for each of the case's contenders, in their order."""
    fastest: dict[Phase, Fastest]

    def entry(self, label: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.contender.label == label), None)

    def ranked(self, phase: Phase = "total") -> list[Entry]:
        """Return the ranked entries, the fastest first."""
        return _in_order(self.entries, phase)

    def lost_in_reset(self) -> list[tuple[Entry, Entry]]:
        """Find the pairs whose first entry is ahead only because its long `reset()` is not counted."""
        rounds = [(e, e.phases["total"].round.median, e.samples.reset) for e in self.ranked() if e.samples]
        return [
            (first, second)
            for (first, own, reset), (second, other, its_reset) in combinations(rounds, 2)
            if reset > own / 2
            and own < other
            and own + reset > (other + its_reset) * (1 + self.case.min_effect)
        ]


def rank(run: Run) -> list[Ranking]:
    """Return a ranking for each planned case, in the plan's order."""
    timed = collect(run.records.timings)
    verdicts = {(one.case, one.contender): one for one in run.records.verdicts if one.case}
    failed = (verdict for verdict in run.records.verdicts if verdict.case is None and verdict.failed)
    failures = group_by(failed, lambda verdict: verdict.metric)
    return [_rank(case, timed, verdicts, failures.get(case.metric.label, [])) for case in run.manifest.cases]


def claim(speedup: Estimate, min_effect: float) -> Claim | None:
    """Call a speed-up faster or slower only if its interval excludes 1 and it exceeds `min_effect`."""
    if speedup.interval is None:
        return None
    low, high = speedup.interval
    if low > 1 and speedup.value > 1 + min_effect:
        return "faster"
    if high < 1 and 1 / speedup.value > 1 + min_effect:
        return "slower"
    return "no detectable difference"


def choose_baseline(asked: str | None, correct: Sequence[Contender]) -> Contender | None:
    """Return the contender that was asked for if it is correct, or else the first that is."""
    named = [contender for contender in correct if asked in (contender.label, contender.impl)]
    return next(iter(named or correct), None)


@dataclass(frozen=True)
class _Baselines:
    """The times with which the ranked contenders of a case are compared."""

    baseline: ContenderTimes | None
    loops: dict[Role, ContenderTimes]
    ranked_count: int
    min_effect: float

    def measure(self, timed: ContenderTimes, phase: Phase, *, ranked: bool) -> Measurement:
        series = timed.phases[phase]
        whole = summarise(series)
        call = whole.per(timed.updates) if phase == "update" else whole
        if not ranked:
            return Measurement(series, whole, call)
        baseline = _series(None if self.baseline is timed else self.baseline, phase)
        speedup = _ratio(baseline, series, (self.ranked_count - 1) * len(PHASES))
        bare = _series(self.loops.get("no-metric"), phase)
        added = differences(series, bare)
        slowdown = _ratio(series, bare, self.ranked_count)
        seconds = Mean.of(added).estimate(self.ranked_count) if added else None
        return Measurement(
            series,
            whole,
            call,
            speedup=speedup,
            claim=claim(speedup, self.min_effect) if speedup else None,
            added_seconds=seconds.map(lambda total: total / max(timed.updates, 1)) if seconds else None,
            added_share=slowdown.map(lambda ratio: ratio - 1) if slowdown else None,
            over_plain_read=_ratio(series, _series(self.loops.get("plain-read"), phase), self.ranked_count),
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
    loops: dict[Role, ContenderTimes] = {one.role: timed[one] for one in timed if one.role != "metric"}
    baselines = _Baselines(timed[baseline] if baseline else None, loops, len(correct), case.min_effect)

    def entry(contender: Contender) -> Entry:
        times, ranked = timed.get(contender), contender in correct
        phases = {p: baselines.measure(times, p, ranked=ranked) for p in times.phases} if times else {}
        failed = tuple(failure for failure in failures if _concerns(failure, contender))
        return Entry(contender, verdicts.get((case.id, contender.label)), ranked, failed, times, phases)

    entries = tuple(map(entry, case.contenders))
    orders = {phase: _in_order(entries, phase) for phase in PHASES}
    fastest = {phase: _fastest(order, phase, case.min_effect) for phase, order in orders.items() if order}
    return Ranking(case, baseline.label if baseline else None, entries, fastest)


def _fastest(order: list[Entry], phase: Phase, min_effect: float) -> Fastest:
    first, *others = order
    # The data chose the winner, so any pair could have been the one compared: correct for all of them.
    pairs = len(order) * len(others) // 2 * len(PHASES)
    best = first.phases[phase].series
    leads = {other.contender.label: _ratio(other.phases[phase].series, best, pairs) for other in others}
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
