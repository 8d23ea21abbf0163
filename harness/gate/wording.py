"""The gate's result, and the plain text that all its output formats share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from ..analysis.judgement import Check, CheckOutcome, Judgement, TimeComparison
from ..report import units
from ..store import Run

TIME_COLUMNS = ("Verdict", "Implementation", "Case", "Phase", "Base", "New", "New / base", "Launches")

_ORDER = get_args(CheckOutcome)
_PLACES_SHOWN = 3


@dataclass(frozen=True)
class GateResult:
    judgement: Judgement
    base_name: str
    base: Run
    new: Run
    same_code: str = ""
    """The end of a passing headline, if the sides ran the same code in one environment."""

    @property
    def headline(self) -> str:
        if not self.judgement.ok:
            return f"Failed against {self.base_name}"
        return f"Passed against {self.base_name}{self._caveat}"

    @property
    def _caveat(self) -> str:
        """Qualify a pass that proves little, since many people read only the headline."""
        if not self.judgement.compared:
            return ", but nothing was compared"
        if inconclusive := self.judgement.tally["inconclusive"]:
            return f", with {units.counted(inconclusive, 'check')} inconclusive"
        return self.same_code

    @property
    def totals(self) -> str:
        tally = self.judgement.tally
        parts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in _ORDER if tally[outcome])
        return f"{units.counted(tally.total(), 'check')}{parts and ': '}{parts}."


def sections(judgement: Judgement) -> list[tuple[str, list[str]]]:
    """Return the summary's headings and lines. Equal findings on one implementation share a line."""
    others = [check for check in judgement.checks if not judgement.fails(check)]
    changed = ("allowed", "known failure", "fixed", "decreased", "faster")
    found = [
        ("Why it fails", [*judgement.problems, *_lines(judgement.failures)]),
        ("Inconclusive", _lines(check for check in others if check.outcome == "inconclusive")),
        ("New cases", _lines(check for check in others if check.outcome == "new")),
        ("Other findings", _lines(check for check in others if check.outcome in changed)),
        ("Notes", list(judgement.notes)),
    ]
    return [(heading, lines) for heading, lines in found if lines]


def time_rows(judgement: Judgement) -> list[tuple[str, ...]]:
    return [
        (
            check.outcome,
            check.contender,
            check.where,
            timing.phase,
            units.duration(timing.base_seconds),
            units.duration(timing.new_seconds),
            _ratio(timing),
            str(timing.launches),
        )
        for check in _worst_first(judgement.checks)
        if (timing := check.timing)
    ]


def explain(check: Check) -> str:
    if (timing := check.timing) is None:
        return check.detail
    launches = units.counted(timing.launches, "launch", "launches")
    measured = f"{_ratio(timing)} the base's time, from {launches}"
    if check.outcome != "inconclusive":
        return f"{measured}; the threshold is {units.percent(timing.threshold)}"
    if timing.detectable is None:
        return f"{measured}, which can detect nothing"
    detectable = units.percent(timing.detectable)
    return f"{measured}; only a slowdown of {detectable} or more could have been detected"


def _lines(checks: Iterable[Check]) -> list[str]:
    places = defaultdict(list)
    for check in _worst_first(checks):
        subject = f"{check.outcome}: {check.contender} {check.metric}"
        places[subject, ": ".join(filter(None, (check.what, explain(check))))].append(check.where)
    return [
        f"{subject} ({_abridge(where)}){text and ': '}{text}" for (subject, text), where in places.items()
    ]


def _abridge(places: list[str]) -> str:
    rest = len(places) - _PLACES_SHOWN
    return "; ".join(places[:_PLACES_SHOWN]) + (f"; and {rest} more" if rest > 0 else "")


def _worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _ORDER.index(check.outcome))


def _ratio(timing: TimeComparison) -> str:
    return units.ratio(timing.ratio.value, *(timing.ratio.interval or ()))
