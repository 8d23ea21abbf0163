"""Build the tables of an audit: the values that the script got, and what its metrics cost."""

from typing import Any

from ...analysis.grouping import group_by
from ...store import Status, Verdict
from .. import units
from ..data import ReportData
from ..wording import format_value
from .model import Cell, TextTable, Tone, time_cell

_LONGEST_VALUE, _MOST_ALIKE, _MOST_KEYS = 20, 3, 6
_VERDICTS: dict[Status, tuple[str, Tone]] = {"pass": ("right", "good"), "skipped": ("not judged", "warn")}
_WAYS_OUT = {
    "rows-repeated": "shard without padding, as with Subset(dataset, range(rank, len(dataset), world_size)).",
    "rows-dropped": "give the metric every row: no drop_last in the DataLoader or its sampler, and no cut.",
    "same-rows": "either gather the rows or let the metric merge, not both. In torchmetrics, "
    "sync_on_compute=False turns the merging off.",
    "not-merged": "merge the state, as with torcheval's sync_and_compute. If the script reduces the ranks' "
    "results itself, the audit does not see that.",
    "not-reset": "call reset() between passes.",
    "merged-wrongly": "check that the script reuses no tensor that it has given to update(), and that "
    "spawned ranks do not share one metric's memory. Then verify the recording, which finds a small case.",
}


def tables(data: ReportData) -> list[TextTable]:
    return [table for table in (_values(data), _costs(data)) if table.rows]


def _values(data: ReportData) -> TextTable:
    values = [one for one in data.run.records.verdicts if one.compute]
    alike = group_by(values, lambda one: (one.impl, one.metric, one.status, one.cause))
    shown = {one.key for some in alike.values() for one in some[-_MOST_ALIKE:]}
    rows = [row for one in values if one.key in shown for row in _rows(one)]
    causes = {one.cause for one in values}
    notes = [f"For {cause}: {text}" for cause, text in _WAYS_OUT.items() if cause in causes]
    if len(shown) < len(values):
        notes.append(
            f"A metric's last {_MOST_ALIKE} results of each verdict are shown. verdicts.csv has all."
        )
    return TextTable("Values", ("metric", "result", "verdict", "the ranks got", "true value"), rows, notes)


def _rows(verdict: Verdict) -> list[list[Cell]]:
    """Build a verdict's row. A dictionary gets a further row for each key, those that are off first."""
    word, tone = _VERDICTS.get(verdict.status, (verdict.cause or verdict.status, "bad"))
    name, number = Cell(f"{verdict.impl} ({verdict.metric})"), Cell(str(verdict.compute), verdict.compute)
    head, got = [name, number, Cell(word, tone=tone)], [one for one in verdict.rank_values if one is not None]
    if not got or not all(isinstance(one, dict) for one in got):
        return [[*head, *_compared(got, verdict.expected)]]
    true = verdict.expected if isinstance(verdict.expected, dict) else {}
    cells = {key: _compared([one[key] for one in got if key in one], true.get(key)) for key in got[0]}
    keys = sorted(cells, key=lambda key: verdict.failed and cells[key][0] == cells[key][1])
    rows = [[*head, Cell(), Cell()]]
    rows += [[Cell(f"  [{key}]"), Cell(), Cell(), *cells[key]] for key in keys[:_MOST_KEYS]]
    if len(keys) > _MOST_KEYS:
        rows.append([Cell(f"  and {len(keys) - _MOST_KEYS} more", tone="quiet"), *[Cell()] * 4])
    return rows


def _compared(got: list[Any], expected: Any) -> list[Cell]:
    return [_short(" / ".join(dict.fromkeys(map(format_value, got)))), _short(expected)]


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
    ]
    return TextTable(
        "Costs", ("metric", "updates", "update()", "computes", "compute()", "share"), rows, notes
    )
