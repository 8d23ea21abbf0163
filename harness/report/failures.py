"""Put each finding into words, which the terminal, the page and Markdown share."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..analysis.findings import Finding, details
from ..store.verdict import PREDICTED
from .data import ReportData, at_fault
from .wording import listed, ranks

_TELLING_LENGTH = 200
"""A reason may cut an exception short, so this much of its text identifies it."""


class FailureText:
    """A finding in words. The place, details, ranks and reproducer are those of its first verdict."""

    def __init__(self, data: ReportData, finding: Finding) -> None:
        first = finding.first
        self.status, self.who, self.metric = first.status, at_fault(first), first.metric
        if first.case:
            self.where = data.titles[first.case].removeprefix(f"{first.metric}, ")
        else:
            self.where = f"{ranks([first.world_size])}, {first.scenario}"
        self.headline = "  ".join([self.status, self.who, self.metric, self.where])
        everywhere = f"{listed(finding.metrics, 2)} ({listed(finding.scenarios, 2)})"
        predicted = f", {PREDICTED}" * all(one.reason.startswith(PREDICTED) for one in finding.verdicts)
        self.brief = f"{self.status:5}  {self.who}: {everywhere}{predicted}"
        self.also = _also(finding)
        self.allowed = finding.allowed
        self.details = details(first)
        self.essentials = details(first.model_copy(update={"ranks": []}))
        """The details without each rank's state, which repeats the reason."""
        self.ranks = first.ranks
        self.reproducer = data.file(first.reproducer)
        self.reproducer_lost = bool(first.reproducer) and self.reproducer is None


def failures(data: ReportData) -> list[FailureText]:
    return [FailureText(data, finding) for finding in data.findings]


def with_own_details(found: Sequence[FailureText]) -> list[FailureText]:
    """Drop each failure of a timed case that a scenario shows too, since that one has a reproducer."""
    told = {(each.who, each.details[0]) for each in found if each.reproducer and each.details}
    return [each for each in found if each.reproducer or (each.who, *each.details[:1]) not in told]


def without_exceptions(text: str, found: Iterable[FailureText]) -> str:
    """Cut `text` where it quotes the exception of one of these failures, and refer to that failure."""
    for failure in found:
        for rank in (rank for rank in failure.ranks if rank.state == "raised" and rank.exception):
            exception = " ".join(str(rank.exception).split())[:_TELLING_LENGTH]
            before, quoted, after = text.partition(exception)
            is_cut = len(exception) == _TELLING_LENGTH
            if quoted and (is_cut or after[:2] in ("", " (", ". ")) and exception in failure.details[0]:
                same = f"the same exception as {failure.who} in {failure.metric} ({failure.where})"
                return before + same + ("" if is_cut else after)
    return text


def reproduce(script: Path | str) -> str:
    return shlex.join(["python", str(script)])


def _also(finding: Finding) -> str:
    """Say where else the same cause shows. The text is empty if it shows in one place only."""
    places = {
        (each.metric, each.scenario, each.world_size, each.case, each.compute) for each in finding.verdicts
    }
    extent = f"{listed(finding.scenarios, 6)}; {ranks(finding.world_sizes)}"
    metrics = f"{listed(finding.metrics, 6)}: " if len(finding.metrics) > 1 else ""
    return f"fails {len(places)} checks in this way: {metrics}{extent}" if len(places) > 1 else ""
