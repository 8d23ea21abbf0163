"""Before and after, for several runs."""

from collections.abc import Sequence
from textwrap import shorten

from ...analysis.comparability import differences, why_incomparable
from ...analysis.history import History, histories
from ...store import Run
from ..data import ReportData
from .model import Cell, TextTable, claim_cell, ratio_cell, time_cell

_LONGEST_CAVEAT = 160


def changes(runs: Sequence[Run]) -> list[tuple[History, str | None]]:
    """Each case that several runs timed, with the reason if its changes cannot be judged."""
    return [(history, _why_unjudged(runs, history)) for history in histories(runs)] if len(runs) > 1 else []


def run_differences(runs: Sequence[Run]) -> list[str]:
    """How each later run differs from the first in more than its code."""
    return [
        f"Run {number} against run 1. {shorten(difference.text, _LONGEST_CAVEAT, placeholder=' …')}"
        for number, run in enumerate(runs[1:], 2)
        for difference in differences(runs[0].manifest, run.manifest)
    ]


def before_and_after(data: ReportData, runs: Sequence[Run]) -> list[TextTable]:
    return [_table(data.heading(history.case), history, unjudged) for history, unjudged in changes(runs)]


def _table(title: str, history: History, unjudged: str | None) -> TextTable:
    rows = []
    for name, points in history.points.items():
        medians = [
            time_cell(point.call.median) if point else Cell("not ranked", tone="quiet") for point in points
        ]
        last = points[-1]
        if name == history.anchor:
            change = [Cell("yardstick", 1.0, "quiet"), Cell()]
        elif last and last.gain and not unjudged:
            change = [ratio_cell(last.gain), claim_cell(last.claim)]
        else:
            change = [Cell(), Cell()]
        rows.append([Cell(name), *medians, *change])
    runs = [f"run {number}" for number in range(1, len(rows[0]) - 2)]
    note = (
        f"No verdicts: {unjudged}."
        if unjudged
        else f"The gain is the change in the speed-up over {history.anchor}, whose own change cannot be seen."
    )
    columns = ["implementation", *runs, "gain [95%]", "verdict"]
    return TextTable(title, columns, rows, [f"Medians of a round. {note}"]).without_empty_columns()


def _why_unjudged(runs: Sequence[Run], history: History) -> str | None:
    anchor = next((each for each in history.case.contenders if each.label == history.anchor), None)
    if anchor is None:
        return "no implementation is correct in all the runs, so there is no common yardstick"
    key = history.case.id
    first, *later = (run for run, point in zip(runs, history.points[anchor.label], strict=True) if point)
    reasons = (
        why_incomparable(first.manifest, run.manifest, first.cases[key], run.cases[key], anchor)
        for run in later
    )
    return next(filter(None, reasons), None)
