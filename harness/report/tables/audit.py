"""Build the tables of an audit: the numbers that the script reported, its metrics' values and their cost."""

from dataclasses import replace
from typing import Any

from ...analysis.grouping import group_by
from ...store import Status, Verdict
from .. import units
from ..data import ReportData
from ..wording import format_value
from .model import Cell, TextTable, Tone, time_cell

_LONGEST_VALUE, _MOST_ALIKE, _MOST_KEYS, _MOST_NUMBERS = 20, 3, 6, 30
_VERDICTS: dict[Status, tuple[str, Tone]] = {"pass": ("right", "good"), "skipped": ("not judged", "warn")}
WAYS_OUT = {
    "rows-repeated": "give each rank its shard without padding. In place of a DistributedSampler, use "
    "Subset(dataset, range(rank, len(dataset), world_size)). A rank may then have one batch fewer, so call "
    "no collective inside the loop. For a stream, give each rank and worker its own part.",
    "rows-dropped": "count every row. Turn drop_last off in the DataLoader and its sampler, cut no rows off, "
    "call update() inside the loop, and call reset() outside it.",
    "same-rows": "either gather the rows or let the metric merge the ranks, but not both. In torchmetrics, "
    "sync_on_compute=False turns the merging off.",
    "not-merged": "merge the metric's state over the ranks, as torcheval's sync_and_compute does.",
    "not-reset": "call reset() before each evaluation pass.",
    "merged-wrongly": "merge sums and counts, and not the ranks' finished values. Check that the script does "
    "not overwrite a tensor that it has given to update(), and that spawned ranks do not share one metric's "
    "memory. If the fault is in the metric, `metricbench verify` on the recording finds a small example.",
    "training-rows": "keep one metric object for training, and another for validation.",
    "mean-of-batches": "update one metric object with every batch, and report its compute(). In Lightning, "
    "log the object itself, and not what it returns.",
    "depends-on-ranks": "add up sums and counts over all ranks, count every row once, and keep each "
    "prediction with its own label.",
    "depends-on-batch-size": "add up sums and counts over the batches, and divide once at the end. "
    "In a meter, weigh each batch's mean by its number of rows.",
    "models-differ": "broadcast rank 0's buffers before evaluating, or use SyncBatchNorm.",
    "hang": "have every rank make the same collective calls, even after its own data has run out.",
}
"""What to do about each cause of a finding. These are the causes that `--allow` takes."""


def tables(data: ReportData) -> list[TextTable]:
    found = [table for table in (_values(data), _numbers(data)) if table.rows]
    causes = {cause for one in data.run.records.verdicts for cause in (one.cause, *one.other_causes)}
    if found:
        ways_out = [f"To fix {cause}, {text}" for cause, text in WAYS_OUT.items() if cause in causes]
        found[-1] = replace(found[-1], notes=[*ways_out, *found[-1].notes])
    return [table for table in (*found, _costs(data)) if table.rows]


def name_of(verdict: Verdict) -> str:
    """Name a reported number by its label and line, and a computed value by its metric's class and line."""
    return f"{verdict.metric} ({verdict.impl})" if verdict.line else f"{verdict.impl} ({verdict.metric})"


def _values(data: ReportData) -> TextTable:
    values = [one for one in data.run.records.verdicts if one.compute and not one.line]
    shown, notes = _latest(values), ["Each row is one result of a metric's compute(), numbered from 1."]
    if len(shown) < len(values):
        notes.append(
            f"A metric that gets the same verdict many times is shown with its last {_MOST_ALIKE} results. "
            "verdicts.csv has them all."
        )
    rows = [row for one in shown for row in _rows(one)]
    return TextTable("Values", ("metric", "result", "verdict", "the ranks got", "true value"), rows, notes)


def _numbers(data: ReportData) -> TextTable:
    numbers = [one for one in data.run.records.verdicts if one.line]
    latest = _latest(numbers)
    by_weight = sorted(latest, key=lambda one: (one.failed, one.status != "pass"))
    kept = {one.key for one in by_weight[-_MOST_NUMBERS:]}
    rows, notes = [], []
    for one in (one for one in latest if one.key in kept):
        word, tone = _VERDICTS.get(one.status, (one.cause or one.status, "bad"))
        word = "same in reruns" if one.status == "pass" and one.judged_by == "rerun" else word
        got = [value for value in one.rank_values if value is not None]
        place = Cell(one.impl.rpartition(" at ")[2])
        rows.append([Cell(one.metric), place, Cell(word, tone=tone), *_compared(got, one.expected)])
    if len(rows) < len(numbers):
        notes.append(f"{len(rows)} of {len(numbers)} numbers are shown. verdicts.csv has them all.")
    return TextTable(
        "Reported numbers", ("number", "line", "verdict", "reported", "compared with"), rows, notes
    )


def _latest(verdicts: list[Verdict]) -> list[Verdict]:
    """Keep the last few results of each metric and verdict."""
    alike = group_by(verdicts, lambda one: (one.impl, one.metric, one.status, one.cause))
    shown = {one.key for some in alike.values() for one in some[-_MOST_ALIKE:]}
    return [one for one in verdicts if one.key in shown]


def _rows(verdict: Verdict) -> list[list[Cell]]:
    """Build a verdict's row. A dictionary gets a further row for each key, those that are off first."""
    word, tone = _VERDICTS.get(verdict.status, (verdict.cause or verdict.status, "bad"))
    name, number = Cell(name_of(verdict)), Cell(str(verdict.compute), verdict.compute)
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
        "Each time is the total over this one run, on the slowest rank, without the time that recording "
        "took. The time in compute() includes waiting for other ranks. The share is the metric's part of "
        "the command's wall time, start-up included.",
    ]
    return TextTable(
        "Costs", ("metric", "updates", "update()", "computes", "compute()", "share"), rows, notes
    )
