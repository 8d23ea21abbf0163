"""Build the tables of who passed, who failed and what was skipped."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from ...analysis.grouping import group_by
from ...store import FAILURES, Status, Verdict
from ..data import ReportData
from ..wording import listed
from .model import Cell, TextTable


def contenders(verdicts: Sequence[Verdict]) -> list[str]:
    """Sort the contenders by name, as verdicts are stored in any order. Those that never ran come last."""
    ran = {verdict.contender for verdict in verdicts if verdict.status != "skipped"}
    return sorted({verdict.contender for verdict in verdicts}, key=lambda name: (name not in ran, name))


def status_counts(data: ReportData) -> TextTable:
    verdicts = data.run.records.verdicts
    counts = Counter((verdict.contender, verdict.status) for verdict in verdicts)
    statuses = [status for status in get_args(Status) if any(each == status for _, each in counts)]

    def cell(count: int, status: Status) -> Cell:
        return Cell(str(count), count, "quiet" if not count else "bad" if status in FAILURES else "")

    names = contenders(verdicts)
    rows = [[Cell(name), *(cell(counts[name, status], status) for status in statuses)] for name in names]
    note = "Each check tries one metric in one test scenario or timed case, at one number of ranks."
    return TextTable("Checks", ["implementation", *statuses], rows, [note])


def skipped(data: ReportData) -> TextTable:
    """Build a table with a row for each reason to skip, the most frequent first."""
    skips = (verdict for verdict in data.run.records.verdicts if verdict.status == "skipped")
    by_reason = group_by(skips, lambda verdict: verdict.reason)
    rows = [
        [
            Cell(listed((verdict.contender for verdict in verdicts), 8)),
            Cell(listed((verdict.metric for verdict in verdicts), 2)),
            Cell(listed((verdict.scenario for verdict in verdicts), 2)),
            Cell(str(len(verdicts)), len(verdicts)),
            Cell(reason),
        ]
        for reason, verdicts in sorted(by_reason.items(), key=lambda item: -len(item[1]))
    ]
    return TextTable("Skipped", ("implementation", "metric", "where", "checks", "reason"), rows)
