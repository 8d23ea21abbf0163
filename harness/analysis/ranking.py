"""Rank each case's correct contenders by time, and find the differences that noise does not explain."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import log1p
from typing import Literal

from ..config.limits import MOST_LAUNCHES
from ..store import Case, Contender, Records, Role, Run, Verdict
from .estimates import ALPHA, POWER, Estimate, Mean
from .grouping import group_by
from .looks import share_of_error
from .pairing import Series, log_ratios_of, pair
from .series import PHASES, ContenderTimes, Phase, Summary, collect, log_ratios, summarise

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
    over_plain_sort: Estimate | None = None
    """In the phase `total`, this contender's time divided by that of only sorting the scores."""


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
    family: str
    """The implementation whose code it runs. Its variants and all their sync strategies have this family."""


@dataclass(frozen=True)
class Fastest:
    """The ranked contender with the lowest time in one phase, and how clear its lead is."""

    label: str
    ties: tuple[str, ...]
    """Those that share first place: no difference is detectable between any two of them and the first."""
    runner_up: str | None
    lead: Estimate | None
    """The runner-up's time divided by the winner's."""
    rival: str | None
    """The fastest contender that runs other code than the winner, if any does."""
    lead_over_rival: Estimate | None
    """The rival's time divided by the winner's."""
    undecided: tuple[str, ...]
    """Those that run other code, and over which the winner has no detectable lead, the fastest first."""


@dataclass(frozen=True)
class Undecided:
    """Two contenders of which the launches so far show neither that they differ nor that they are as fast."""

    ahead: str
    behind: str
    lead: Estimate
    """The time of the one behind, divided by that of the one ahead."""
    launches: int
    needed: int | None
    """The launches in all that would probably decide it; None if it takes over `MOST_LAUNCHES`."""
    for_first_place: bool


@dataclass(frozen=True)
class Ranking:
    """The entries of one case, and the fastest of them in each phase."""

    case: Case
    baseline: str | None
    """The label of the contender that serves as baseline; None if none is correct."""
    entries: tuple[Entry, ...]
    """An entry for each of the case's contenders, in their order."""
    fastest: dict[Phase, Fastest]
    undecided: tuple[Undecided, ...]
    """The open questions about a whole round's time: who is first, and then who beats the baseline."""

    def entry(self, label: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.contender.label == label), None)

    def ranked(self, phase: Phase = "total") -> list[Entry]:
        """Return the ranked entries, the fastest first."""
        return _in_order(self.entries, phase)

    def lost_in_reset(self) -> list[tuple[Entry, Entry]]:
        """Find the pairs whose first entry is ahead only because its long `reset()` is not counted."""
        rounds = [(e, e.phases["total"].round.typical, e.samples.reset) for e in self.ranked() if e.samples]
        return [
            (first, second)
            for (first, seconds, reset), (second, other, its_reset) in combinations(rounds, 2)
            if reset > seconds / 2
            and seconds < other
            and seconds + reset > (other + its_reset) * (1 + self.case.min_effect)
        ]


def rank(run: Run) -> list[Ranking]:
    """Return a ranking for each planned case, in the plan's order."""
    return rank_cases(run.manifest.cases, run.records)


def rank_cases(cases: Sequence[Case], records: Records) -> list[Ranking]:
    timed = collect(records.timings)
    verdicts = {(one.case, one.contender): one for one in records.verdicts if one.case}
    failed = (verdict for verdict in records.verdicts if verdict.case is None and verdict.failed)
    failures = group_by(failed, lambda verdict: verdict.metric)
    return [_rank(case, timed, verdicts, failures.get(case.metric.label, [])) for case in cases]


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
    ranked: list[ContenderTimes]
    min_effect: float
    share: float
    """The share of the error rate that these launches may spend."""

    def measure(self, timed: ContenderTimes, phase: Phase, *, ranked: bool) -> Measurement:
        series, count = timed.phases[phase], len(self.ranked) / self.share
        baseline = _series(None if self.baseline is timed else self.baseline, phase)
        rivals = [baseline] if baseline else [_series(one, phase) for one in self.ranked if one is not timed]
        whole = summarise(series, rivals)
        call = whole.per(timed.updates) if phase == "update" else whole
        if not ranked:
            return Measurement(series, whole, call)
        speedup = _ratio(baseline, series, _comparisons(len(self.ranked)) / self.share)
        sort = self.loops.get("plain-sort") if phase == "total" else None
        with_loop = pair(series, _series(self.loops.get("no-metric"), phase)).counted
        seconds = share = None
        if len(with_loop):
            added = [(step - bare) / max(timed.updates, 1) for step, bare in with_loop]
            seconds = Mean.of(added).estimate(count)
            share = Mean.of(log_ratios_of(with_loop)).estimate(count).exp().map(lambda ratio: ratio - 1)
        return Measurement(
            series,
            whole,
            call,
            speedup=speedup,
            claim=claim(speedup, self.min_effect) if speedup else None,
            added_seconds=seconds,
            added_share=share,
            over_plain_read=_ratio(series, _series(self.loops.get("plain-read"), phase), count),
            over_plain_sort=_ratio(series, _series(sort, phase), count),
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
    ranked_times = [timed[contender] for contender in correct]
    launches = max((len(one.phases["total"]) for one in ranked_times), default=0)
    share = share_of_error(launches, case.launches) if case.budget_seconds else 1.0
    baselines = _Baselines(timed[baseline] if baseline else None, loops, ranked_times, case.min_effect, share)

    judged = {one: verdicts.get((case.id, one.label)) for one in case.contenders}
    skipped = {one.name for one, verdict in judged.items() if verdict and verdict.status == "skipped"}

    def entry(contender: Contender) -> Entry:
        times, ranked = timed.get(contender), contender in correct
        phases = {p: baselines.measure(times, p, ranked=ranked) for p in times.phases} if times else {}
        if contender.role == "plain-sort":  # Its updates do nothing.
            phases.pop("update", None)
        failed = tuple(failure for failure in failures if _concerns(failure, contender))
        return Entry(contender, judged[contender], ranked, failed, times, phases, _family(contender, skipped))

    entries = tuple(map(entry, case.contenders))
    orders = {phase: _in_order(entries, phase) for phase in PHASES}
    fastest = {
        phase: _fastest(order, phase, _comparisons(len(correct)) / share, case.min_effect)
        for phase, order in orders.items()
        if order
    }
    label = baseline.label if baseline else None
    undecided = tuple(_undecided(orders["total"], fastest.get("total"), label, share, case.min_effect))
    return Ranking(case, label, entries, fastest, undecided)


def _comparisons(ranked: int) -> int:
    """Count the comparisons of a case. The data choose the winner, so every pair counts, in each phase.

    Speed-ups and leads share this correction, so a table and the summary cannot judge one pair differently.
    """
    return ranked * (ranked - 1) // 2 * len(PHASES)


def _fastest(order: list[Entry], phase: Phase, comparisons: float, min_effect: float) -> Fastest:
    series = {entry.contender.label: entry.phases[phase].series for entry in order}

    def lead(ahead: str, behind: str) -> Estimate | None:
        return _ratio(series[behind], series[ahead], comparisons)

    def differ(ahead: str, behind: str) -> bool:
        found = lead(ahead, behind)
        return found is not None and claim(found, min_effect) == "faster"

    first, *others = series
    tied = [first]
    for label in others:
        # A wide interval against the first is no tie for one that another in first place is shown to beat.
        if not any(differ(ahead, label) for ahead in tied):
            tied.append(label)
    runner_up = next(iter(others), None)
    different = [entry.contender.label for entry in order if entry.family != order[0].family]
    rival = next(iter(different), None)
    return Fastest(
        first,
        ties=tuple(tied[1:]),
        runner_up=runner_up,
        lead=None if runner_up is None else lead(first, runner_up),
        rival=rival,
        lead_over_rival=None if rival is None else lead(first, rival),
        undecided=tuple(one for one in different if one in tied or (one == rival and not differ(first, one))),
    )


def _undecided(
    order: list[Entry], fastest: Fastest | None, baseline: str | None, share: float, min_effect: float
) -> Iterator[Undecided]:
    """Find the open comparisons. Nobody needs to know which of two names for the same code is faster."""
    if fastest is None:
        return
    first, comparisons, limit = order[0], _comparisons(len(order)), log1p(min_effect)
    for_first = [(first, one) for one in order if one.contender.label in (*fastest.ties, *fastest.undecided)]
    with_baseline = [
        two for two in combinations(order, 2) if baseline in [one.contender.label for one in two]
    ]
    pairs = {(a.contender.label, b.contender.label): (a, b) for a, b in (*for_first, *with_baseline)}
    for labels, (ahead, behind) in pairs.items():
        if ahead.family == behind.family and ahead.contender.impl != behind.contender.impl:
            continue
        launches = log_ratios(behind.phases["total"].series, ahead.phases["total"].series)
        if len(launches) < 2:
            continue
        change = Mean.of(launches)
        if not _is_decided(change, change.margin(ALPHA / 2 * share / comparisons), limit):
            lead = change.estimate(comparisons / share).exp()
            needed = _launches_needed(change, comparisons, limit)
            yield Undecided(*labels, lead, len(launches), needed, for_first_place=ahead is first)


def _is_decided(change: Mean, margin: float, limit: float) -> bool:
    """Tell whether a logarithm of a ratio is shown to differ from 0, or to be too small to matter."""
    size = abs(change.value)
    return size > margin or size + margin <= limit


def _launches_needed(change: Mean, comparisons: int, limit: float) -> int | None:
    def decides(count: int) -> bool:
        later = change.with_launches(count)
        return _is_decided(later, later.margin(ALPHA / 2 / comparisons) + later.margin(1 - POWER), limit)

    counts = range(int(change.freedom) + 2, MOST_LAUNCHES + 1)
    return next(iter(counts[bisect_left(counts, True, key=decides) :]), None)


def _family(contender: Contender, skipped: Collection[str]) -> str:
    """A variant runs the first of its originals that can run: without a compiler, `module` has no kernel."""
    return next((name for name in contender.variant_of if name not in skipped), contender.name)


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


def _ratio(top: Series, bottom: Series, comparisons: float) -> Estimate | None:
    launches = log_ratios(top, bottom)
    return Mean.of(launches).estimate(comparisons).exp() if launches else None
