"""Compare the same case across several stored runs.

On a shared machine, absolute times from different moments cannot be compared. So this compares ratios to an
*anchor*: an implementation that was timed in the same rounds in each of the runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from ..store import Case, Contender, Run
from .comparability import why_incomparable
from .estimates import Estimate, Mean
from .ranking import Claim, Measurement, Ranking, choose_baseline, claim, rank
from .series import Phase, Summary, log_ratios

_LIBRARIES = ("torchmetrics", "ignite", "torcheval")


@dataclass(frozen=True)
class Point:
    """The result of one contender in one run."""

    call: Summary
    """The absolute time of a round, which also reflects the machine's load."""
    speedup: Estimate | None
    """The speed-up over the anchor; None for the anchor itself."""
    gain: Estimate | None
    """The speed-up divided by that of the first run that has one. Above 1 means faster than before."""
    claim: Claim | None
    """Whether the gain is a detectable difference."""


@dataclass(frozen=True)
class History:
    """The results of one case in several runs."""

    case: Case
    anchor: str | None
    """The anchor's label; None if no contender is correct in all the runs that timed the case."""
    points: dict[str, list[Point | None]]
    """Each contender's point in each run; None where it was not ranked."""
    unjudged: str | None
    """The reason why the gains get no claim, if there is one."""


def histories(runs: Sequence[Run]) -> list[History]:
    """Return the history of each case that at least two of the runs timed."""
    tables = [{ranking.case.id: ranking for ranking in rank(run) if ranking.baseline} for run in runs]
    cases = dict.fromkeys(case for table in tables for case in table)
    rows = ([table.get(case) for table in tables] for case in cases)
    return [_history(runs, row) for row in rows if sum(ranking is not None for ranking in row) > 1]


def is_library(contender: Contender) -> bool:
    """Tell whether this is a library's class, and not a user's that has taken the library's name."""
    return contender.impl in _LIBRARIES and not contender.replaces_shipped


def common_anchor(rankings: Sequence[Ranking]) -> Contender | None:
    """Choose a contender ranked in all runs. Prefer libraries, which no commit changes, then the baseline."""
    labels = [{entry.contender.label for entry in ranking.ranked()} for ranking in rankings]
    last = rankings[-1].case
    shared = [contender for contender in last.contenders if all(contender.label in s for s in labels)]
    return choose_baseline(last.baseline, [one for one in shared if is_library(one)] or shared)


def over_anchor(ranking: Ranking, label: str, anchor: str, phase: Phase) -> Mean | None:
    """Return the logarithm of a contender's speed-up over the anchor, within one run."""
    measured, other = (_measured(ranking, name, phase) for name in (label, anchor))
    launches = log_ratios(other.series, measured.series) if measured and other and label != anchor else []
    return Mean.of(launches) if launches else None


def _history(runs: Sequence[Run], row: list[Ranking | None]) -> History:
    present = [ranking for ranking in row if ranking]
    case, anchor = present[-1].case, common_anchor(present)
    labels = dict.fromkeys(e.contender.label for ranking in present for e in ranking.entries if e.ranked)
    comparisons = (len(labels) - 1) * (len(present) - 1)

    def points(label: str) -> list[Point | None]:
        found: list[Point | None] = []
        first: Mean | None = None
        for ranking in row:
            if not ranking or not (total := _measured(ranking, label, "total")):
                found.append(None)
                continue
            speedup = over_anchor(ranking, label, anchor.label, "total") if anchor else None
            gain = speedup.minus(first).estimate(comparisons).exp() if speedup and first else None
            first = first or speedup
            within = speedup.estimate(len(labels) - 1).exp() if speedup else None
            found.append(Point(total.call, within, gain, claim(gain, case.min_effect) if gain else None))
        return found

    by_label = {label: points(label) for label in labels}
    if anchor is None:
        reason = "no implementation is correct in all the runs, so there is no common yardstick"
        return History(case, None, by_label, reason)
    earliest, *later = compress(runs, row)
    reasons = (why_incomparable(earliest, run, case.id, anchor) for run in later)
    return History(case, anchor.label, by_label, next(filter(None, reasons), None))


def _measured(ranking: Ranking, label: str, phase: Phase) -> Measurement | None:
    entry = ranking.entry(label)
    return entry.phases.get(phase) if entry and entry.ranked else None
