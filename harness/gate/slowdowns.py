"""Compare times for the gate: a slowdown must be both significant and beyond the threshold.

`update` and `compute` are judged apart, since either can hide in the total behind the other. The total needs
no test of its own: it cannot grow by more than both of its parts. `reset()` is judged only where it has grown
by enough to matter to a whole round, so that work which is moved there does not pass as a gain.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Literal, NamedTuple

from ..analysis.comparability import why_incomparable
from ..analysis.estimates import ALPHA, POWER, Estimate, Floats, Mean
from ..analysis.history import common_anchor, is_library, over_anchor
from ..analysis.looks import LOOKS
from ..analysis.pairing import PairedTimes, Series, log_ratios_of, pair
from ..analysis.ranking import Entry, Ranking, rank
from ..store import Case, Contender, Run
from .result import Check, CheckOutcome, TimeComparison, TimedCall

JUDGED: tuple[Literal["update", "compute"], ...] = ("update", "compute")

INTERPRETER_BIAS = 0.03
"""How far two interpreters may differ in speed, by hash seed and memory layout, which forks inherit."""

# compute() is one call a round, just after a barrier. A smaller change than these can come from a cold cache
# or, with several ranks, from how soon the scheduler woke the last of them.
_COMPUTE_FLOOR_SECONDS = 5e-6
_COLLECTIVE_FLOOR_SECONDS = 50e-6


class Caution(NamedTuple):
    """The reasons for which a check needs more evidence than usual to call a timing slower or faster."""

    bias: float = 0.0
    """A difference that more launches would not average out."""
    checks: int = 1
    """How many checks share one error rate, as those of a history do."""


USUAL = Caution()


@dataclass(frozen=True)
class DecisionRule:
    """Decides how much evidence it takes to call a timing slower, faster or the same."""

    threshold: float
    timings: int
    """The number of timings that are judged, any of which could raise a false alarm."""
    looks: int = 1
    bias: float = 0.0
    """A difference that more launches would not average out."""

    def decide(self, change: Mean, threshold: float) -> CheckOutcome:
        """Classify `change`, which is the logarithm of the new time divided by the base's."""
        limit = math.log1p(threshold)
        if abs(change.value) > max(limit, self._margin(change)):
            return "slower" if change.value > 0 else "faster"
        if -limit <= change.value < limit - self._margin_for_same(change):
            return "same"
        return "inconclusive"

    def judged(self, times: PairedTimes, threshold: float) -> Floats:
        """Choose the times to judge: a row for each launch, with the new side's time and the base's.

        A cost in random rounds takes more launches to show than `same` does. So an estimate may not pass
        while most launches' plain means exceed the threshold, or exceed the estimate's own by half of it.
        Those means are then judged instead.
        """
        counted, means = log_ratios_of(times.counted), log_ratios_of(times.means)
        limit, left_out = math.log1p(threshold), median(map(operator.sub, means, counted))
        passes = self.decide(Mean.of(counted), threshold) in ("same", "faster")
        return times.means if passes and (median(means) > limit or left_out > limit / 2) else times.counted

    def change(self, times: PairedTimes, threshold: float) -> Mean:
        """Estimate the logarithm of the new time divided by the base's."""
        return Mean.of(log_ratios_of(self.judged(times, threshold)))

    def ratio(self, change: Mean, outcome: CheckOutcome) -> Estimate:
        """Return the ratio of the times, with the interval on which `outcome` rests."""
        margin = self._margin_for_same(change) if outcome == "same" else self._margin(change)
        return change.within(margin).exp()

    def detectable(self, change: Mean, threshold: float) -> float | None:
        """Return the slowdown that these launches would catch with probability `POWER`."""
        if not change.freedom:
            return None
        logarithm = max(math.log1p(threshold), self._margin(change)) + change.margin(1 - POWER)
        return Estimate(logarithm, None).exp().value - 1

    def _margin(self, change: Mean) -> float:
        return change.margin(ALPHA / 2 / max(self.timings, 1) / self.looks) + math.log1p(self.bias)

    def _margin_for_same(self, change: Mean) -> float:
        # Only its own timing can miss a slowdown, so this error rate is not shared with the others.
        return change.margin(ALPHA / self.looks)


def undecided(checks: Sequence[Check]) -> set[tuple[str, str]]:
    """Return the (case, contender) pairs that need more launches, less contenders found slower anywhere."""
    failed = {(check.metric, check.contender) for check in checks if check.outcome == "slower"}
    return {
        (check.where, check.contender)
        for check in checks
        if check.timing and check.outcome == "inconclusive" and (check.metric, check.contender) not in failed
    }


def paired(base: Run, new: Run, threshold: float, caution: Caution = USUAL) -> list[Check]:
    """Judge two sides that were timed in turns, so that their rounds pair up."""
    pairs = [
        (after.case, old, entry, *series)
        for before, after in _shared_cases(base, new)
        for old, entry in _shared_entries(before, after)
        for series in _series_to_compare(old, entry, threshold)
    ]
    rule = DecisionRule(threshold, len(pairs) * caution.checks, LOOKS, caution.bias)
    checks = []
    for case, old, entry, phase, was, now in pairs:
        times = pair(now, was)
        if (
            len(times.counted)
            and old.samples
            and entry.samples
            and old.samples.updates == entry.samples.updates
        ):
            calls = entry.samples.updates if phase == "update" else 1
            least = _threshold(case, phase, geometric_mean(times.counted[:, 1]) / calls, rule)
            # The mean of the logarithms, so that the two times that are shown have exactly the judged ratio.
            seconds = geometric_mean(rule.judged(times, least)[:, 1]) / calls
            change = rule.change(times, least)
            checks.append(_timing_check(case, entry, phase, seconds, change, len(times.counted), rule))
        else:
            checks.append(
                _inconclusive(case, entry, phase, "the two sides timed different numbers of updates")
            )
    return checks


def _series_to_compare(
    old: Entry, new: Entry, threshold: float
) -> Iterator[tuple[TimedCall, Series, Series]]:
    for phase in JUDGED:
        if phase in old.phases and phase in new.phases:
            yield phase, old.phases[phase].series, new.phases[phase].series
    if old.samples and new.samples and old.samples.resets:
        matters = threshold * (old.phases["total"].round.typical + old.samples.reset)
        if new.samples.reset - old.samples.reset > max(matters, _COLLECTIVE_FLOOR_SECONDS):
            yield "reset", old.samples.resets, new.samples.resets


def anchored(base: Run, new: Run, threshold: float) -> tuple[list[Check], list[str]]:
    """Judge stored runs by each contender's ratio to an anchor in its own run. Return checks and anchors."""
    cases = list(_shared_cases(base, new))
    count = sum(len(_shared_entries(before, after)[1:]) for before, after in cases) * len(JUDGED)
    rule = DecisionRule(threshold, count, bias=INTERPRETER_BIAS)
    checks: list[Check] = []
    anchors: dict[str, None] = {}
    for before, after in cases:
        entries = _shared_entries(before, after)
        if (anchor := common_anchor([before, after])) is None:
            continue
        reason = why_incomparable(base, new, after.case.id, anchor)
        if len(entries) == 1:
            reason = "no other implementation is correct in both runs, so there is no baseline to judge it by"
        if reason:
            checks += [_inconclusive(after.case, e, phase, reason) for _, e in entries for phase in JUDGED]
            continue
        anchors[anchor.label] = None
        for old, entry in entries:
            label = entry.contender.label
            for phase in JUDGED:
                was, now = (over_anchor(ranking, label, anchor.label, phase) for ranking in (before, after))
                if was and now:
                    launches = int(min(was.freedom, now.freedom)) + 1
                    seconds = old.phases[phase].call.typical
                    check = _timing_check(after.case, entry, phase, seconds, was.minus(now), launches, rule)
                    own = _log_ratio(entry.phases[phase].call.typical, seconds)
                    if _anchor_moved(check, own, before.entry(anchor.label), after.entry(anchor.label)):
                        reason = f"the change lies mostly in the time of the baseline, {anchor.label}"
                        check = _inconclusive(after.case, entry, phase, reason)
                    checks.append(check)
        if not is_library(anchor):
            checks += _suspect_anchor(after.case, anchor, checks)
    return checks, list(anchors)


def _anchor_moved(check: Check, own_change: float, old: Entry | None, new: Entry | None) -> bool:
    """Detect an outcome that rests on the anchor's change alone, as when load slowed only its collectives.

    `own_change` is the logarithm of the ratio of the contender's own times. A machine that is merely slower
    or faster moves both of the anchor's phases alike.
    """
    if check.outcome not in ("slower", "faster") or not (check.timing and old and new):
        return False
    timing, change = check.timing, math.log(check.timing.ratio.value)
    moves = {p: _log_ratio(new.phases[p].call.typical, old.phases[p].call.typical) for p in JUDGED}
    shift = sum(move if phase != timing.phase else -move for phase, move in moves.items())
    return own_change / change < 0.5 < shift / change


def _log_ratio(new: float, old: float) -> float:
    return math.log(new / old) if new > 0 and old > 0 else 0.0


def _suspect_anchor(case: Case, anchor: Contender, checks: Sequence[Check]) -> list[Check]:
    """Mark an anchor under test as inconclusive if others gained on it, which is how its slowdown shows."""
    gains = [check for check in checks if check.where == case.id and check.outcome == "faster"]
    reason = "it serves as the baseline, and the others now look faster, so it may itself have become slower"
    return [
        Check("time", case.metric.label, anchor.label, case.id, phase, "inconclusive", reason)
        for phase in dict.fromkeys(check.what for check in gains)
    ]


def _shared_cases(base: Run, new: Run) -> Iterator[tuple[Ranking, Ranking]]:
    before = {ranking.case.id: ranking for ranking in rank(base)}
    return ((before[after.case.id], after) for after in rank(new) if after.case.id in before)


def _shared_entries(before: Ranking, after: Ranking) -> list[tuple[Entry, Entry]]:
    pairs = ((before.entry(entry.contender.label), entry) for entry in after.entries if entry.ranked)
    return [(old, entry) for old, entry in pairs if old and old.ranked]


def _threshold(case: Case, phase: TimedCall, base_seconds: float, rule: DecisionRule) -> float:
    if phase != "compute" or base_seconds <= 0:
        return rule.threshold
    floor = _COLLECTIVE_FLOOR_SECONDS if case.world_size > 1 else _COMPUTE_FLOOR_SECONDS
    return max(rule.threshold, floor / base_seconds)


def _timing_check(
    case: Case,
    new: Entry,
    phase: TimedCall,
    base_seconds: float,
    change: Mean,
    launches: int,
    rule: DecisionRule,
) -> Check:
    """Judge one timing. `base_seconds` is the time of one call on the base."""
    threshold = _threshold(case, phase, base_seconds, rule)
    detectable = rule.detectable(change, threshold)
    outcome = rule.decide(change, threshold)
    ratio = rule.ratio(change, outcome)
    seconds = base_seconds, base_seconds * ratio.value
    timing = TimeComparison(phase, ratio, launches, threshold, detectable, *seconds, change)
    return Check("time", case.metric.label, new.contender.label, case.id, phase, outcome, timing=timing)


def _inconclusive(case: Case, entry: Entry, phase: TimedCall, reason: str) -> Check:
    return Check("time", case.metric.label, entry.contender.label, case.id, phase, "inconclusive", reason)
