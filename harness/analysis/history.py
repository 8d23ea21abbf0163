"""Before and after: the same case in several stored runs.

Absolute times from different moments cannot be compared on a shared machine. What can is the ratio to an
anchor: an implementation that was timed in the same rounds in each of the runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..store import Case, Contender, Run
from .estimates import Estimate, Mean
from .ranking import Claim, Entry, Ranking, choose_baseline, claim, rank
from .series import Phase, Summary, log_ratios

LIBRARIES = ("torchmetrics", "ignite", "torcheval")


@dataclass(frozen=True)
class Point:
    """One contender in one run."""

    call: Summary
    """Absolute, so it also shows what the machine was doing."""
    speedup: Estimate | None
    """Over the anchor. None for the anchor itself."""
    gain: Estimate | None
    """That speed-up over the one in the first run that has it: above 1 is faster than before."""
    claim: Claim | None
    """On the gain."""


@dataclass(frozen=True)
class History:
    case: Case
    anchor: str | None
    """None if no contender is correct in all the runs that timed the case."""
    points: dict[str, list[Point | None]]
    """For each contender, one a run; None where it was not ranked."""


def histories(runs: Sequence[Run], phase: Phase = "total") -> list[History]:
    """For each case that at least two of the runs timed."""
    tables = [{ranking.case.id: ranking for ranking in rank(run) if ranking.baseline} for run in runs]
    cases = dict.fromkeys(case for table in tables for case in table)
    rows = ([table.get(case) for table in tables] for case in cases)
    return [_history(row, phase) for row in rows if sum(ranking is not None for ranking in row) > 1]


def common_anchor(rankings: Sequence[Ranking]) -> Contender | None:
    """Of those ranked in all runs: a library, which no commit changes, and the baseline before any other."""
    labels = [{entry.contender.label for entry in ranking.ranked()} for ranking in rankings]
    last = rankings[-1].case
    shared = [contender for contender in last.contenders if all(contender.label in s for s in labels)]
    return choose_baseline(last.baseline, [one for one in shared if one.impl in LIBRARIES] or shared)


def over_anchor(ranking: Ranking, label: str, anchor: str, phase: Phase) -> Mean | None:
    """The logarithm of a contender's speed-up over the anchor, within one run."""
    own, other = (_ranked(ranking, name, phase) for name in (label, anchor))
    if label == anchor or not (own and own.samples and other and other.samples):
        return None
    launches = log_ratios(other.samples.phases[phase], own.samples.phases[phase])
    return Mean.of(launches) if launches else None


def _history(row: list[Ranking | None], phase: Phase) -> History:
    present = [ranking for ranking in row if ranking]
    case, anchor = present[-1].case, common_anchor(present)
    labels = dict.fromkeys(e.contender.label for ranking in present for e in ranking.entries if e.ranked)
    comparisons = (len(labels) - 1) * (len(present) - 1)

    def points(label: str) -> list[Point | None]:
        found: list[Point | None] = []
        first: Mean | None = None
        for ranking in row:
            if not ranking or not (entry := _ranked(ranking, label, phase)):
                found.append(None)
                continue
            speedup = over_anchor(ranking, label, anchor.label, phase) if anchor else None
            gain = speedup.minus(first).estimate(comparisons).exp() if speedup and first else None
            first = first or speedup
            within = speedup.estimate(len(labels) - 1).exp() if speedup else None
            verdict = claim(gain, case.min_effect) if gain else None
            found.append(Point(entry.phases[phase].call, within, gain, verdict))
        return found

    return History(case, anchor.label if anchor else None, {label: points(label) for label in labels})


def _ranked(ranking: Ranking, label: str, phase: Phase) -> Entry | None:
    entry = ranking.entry(label)
    return entry if entry and entry.ranked and phase in entry.phases else None
