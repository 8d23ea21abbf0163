"""A finding as it is told, the same in the terminal, on the page and in Markdown."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ..analysis.findings import Finding, details
from ..store import RankState
from .data import ReportData, at_fault
from .wording import listed, ranks


@dataclass(frozen=True)
class FailureText:
    status: str
    who: str
    metric: str
    where: str
    """Of the one verdict that the details belong to."""
    also: str
    """Where else the same cause shows; empty if nowhere."""
    everywhere: str
    """All of it in a few words."""
    allowed: bool
    details: list[str]
    ranks: list[RankState]
    reproducer: Path | None
    reproducer_lost: bool

    @property
    def headline(self) -> str:
        return "  ".join([self.status, self.who, self.metric, self.where])

    @property
    def brief(self) -> str:
        return f"{self.status:5}  {self.who}: {self.everywhere}"


def failures(data: ReportData) -> list[FailureText]:
    return [_failure(data, finding) for finding in data.findings]


def reproduce(script: Path | str) -> str:
    return shlex.join(["python", str(script)])


def _failure(data: ReportData, finding: Finding) -> FailureText:
    first = finding.first
    if first.case:
        where = data.titles[first.case].removeprefix(f"{first.metric}, ")
    else:
        where = f"{ranks([first.world_size])}, {first.scenario}"
    places = {(each.metric, each.scenario, each.world_size, each.case) for each in finding.verdicts}
    extent = f"{listed(finding.scenarios, 6)}; {ranks(finding.world_sizes)}"
    metrics = f"{listed(finding.metrics, 6)}: " if len(finding.metrics) > 1 else ""
    reproducer = data.file(first.reproducer)
    return FailureText(
        status=first.status,
        who=at_fault(first),
        metric=first.metric,
        where=where,
        also=f"fails {len(places)} checks in this way: {metrics}{extent}" if len(places) > 1 else "",
        everywhere=f"{listed(finding.metrics, 2)} ({listed(finding.scenarios, 2)})",
        allowed=finding.allowed,
        details=details(first),
        ranks=first.ranks,
        reproducer=reproducer,
        reproducer_lost=bool(first.reproducer) and reproducer is None,
    )
