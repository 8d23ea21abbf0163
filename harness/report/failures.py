"""Put each finding into words, which the terminal, the page and Markdown share."""

import shlex
from pathlib import Path

from ..analysis.findings import Finding, details
from .data import ReportData, at_fault
from .wording import listed, ranks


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
        self.brief = f"{self.status:5}  {self.who}: {everywhere}"
        self.also = _also(finding)
        self.allowed = finding.allowed
        self.details = details(first)
        self.ranks = first.ranks
        self.reproducer = data.file(first.reproducer)
        self.reproducer_lost = bool(first.reproducer) and self.reproducer is None


def failures(data: ReportData) -> list[FailureText]:
    return [FailureText(data, finding) for finding in data.findings]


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
