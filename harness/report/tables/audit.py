"""Build the tables of an audit: the values that the script got, and what its metrics cost."""

from typing import Any

from ...analysis.findings import format_value
from ...analysis.grouping import group_by
from ...store import Status
from .. import units
from ..data import ReportData
from .model import Cell, TextTable, Tone, time_cell

_LONGEST_VALUE, _MOST_ALIKE = 20, 3
_VERDICTS: dict[Status, tuple[str, Tone]] = {"pass": ("right", "good"), "skipped": ("not judged", "warn")}


def tables(data: ReportData) -> list[TextTable]:
    return [table for table in (_values(data), _costs(data)) if table.rows]


def _values(data: ReportData) -> TextTable:
    values = [one for one in data.run.records.verdicts if one.compute]
    alike = group_by(values, lambda one: (one.impl, one.metric, one.status, one.cause))
    shown = {one.key for some in alike.values() for one in some[-_MOST_ALIKE:]}
    rows = []
    for verdict in (one for one in values if one.key in shown):
        got = list(dict.fromkeys(format_value(one) for one in verdict.rank_values if one is not None))
        word, tone = _VERDICTS.get(verdict.status, (verdict.cause or verdict.status, "bad"))
        name, number = Cell(f"{verdict.impl} ({verdict.metric})"), Cell(str(verdict.compute), verdict.compute)
        rows.append([name, number, Cell(word, tone=tone), _short(" / ".join(got)), _short(verdict.expected)])
    notes = [
        f"Of a metric's values with one verdict, the last {_MOST_ALIKE} are shown. verdicts.csv lists all."
    ]
    columns = ("metric", "compute", "verdict", "the script got", "true value")
    return TextTable("Values", columns, rows, notes * (len(shown) < len(values)))


def _short(value: Any) -> Cell:
    text = "" if value is None else format_value(value)
    return Cell(text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…")


def _costs(data: ReportData) -> TextTable:
    costs = data.run.manifest.costs
    rows = [
        [
            Cell(f"{cost.impl} ({cost.metric})"),
            *(Cell(str(cost.updates), cost.updates), time_cell(cost.update_seconds)),
            *(Cell(str(cost.computes), cost.computes), time_cell(cost.compute_seconds)),
            Cell(units.percent(cost.share), cost.share),
        ]
        for cost in costs
    ]
    notes = [
        "Times are totals from one run, on the slowest rank, without the recording's. compute() includes "
        "waiting for other ranks. The share is of the command's wall time, with its start-up.",
        *(f"{cost.impl} ({cost.metric}): {cost.faster}" for cost in costs if cost.faster),
    ]
    return TextTable(
        "Costs", ("metric", "updates", "update()", "computes", "compute()", "share"), rows, notes
    )
