"""Export the results as CSV files. Times are in seconds, unrounded."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ...analysis.agreement import as_number, parts
from ...analysis.estimates import Estimate
from ...analysis.ranking import Entry, Measurement, Ranking
from ..data import ReportData
from ..escape import csv_field
from ..tables import predictions, values
from ..tables.model import TextTable
from ..titles import shape_text

_ESTIMATES = ("speedup", "added_seconds", "added_share", "over_plain_read", "over_plain_sort")
_NESTED_IN_VERDICTS = [
    "ranks",
    "rank_values",
    "expected",
    "elements",
    "expected_elements",
    "unpadded",
    "disagrees_with",
    "left_out",
    "other_causes",
]
_NESTED_IN_PROFILES = ["sync_sites", "read_sites", "collectives", "traces"]


def files(data: ReportData) -> dict[str, str]:
    """Return the text of each file, by its name. A file that would have no rows is left out."""
    run = data.run
    rows = [row for ranking in data.rankings for row in _summary(data, ranking)]
    frames = {
        # Use objects, since a missing value would turn a column of counts into floats.
        "summary.csv": pd.DataFrame(rows, dtype=object),
        "values.csv": pd.DataFrame(_values(data), dtype=object),
        "file-values.csv": pd.DataFrame(_whole_files(data), dtype=object),
        "samples.csv": run.samples,
        "verdicts.csv": run.verdicts,
        "profiles.csv": run.profiles,
        "costs.csv": run.costs,
    }
    return {name: _text(frame) for name, frame in frames.items() if not frame.empty}


def one_table(table: TextTable) -> str:
    headings, *rows = table.texts()
    return _text(pd.DataFrame(rows, columns=headings))


def _text(frame: pd.DataFrame) -> str:
    frame = frame.drop(columns=_NESTED_IN_VERDICTS + _NESTED_IN_PROFILES, errors="ignore")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        texts = (value for value in frame[name].unique() if isinstance(value, str))
        if unsafe := {text: safe for text in texts if (safe := csv_field(text)) != text}:
            frame[name] = frame[name].replace(unsafe)
    return frame.to_csv(index=False, lineterminator="\n")


def _values(data: ReportData) -> list[dict[str, Any]]:
    """Make a row for each case, contender and entry of its value. The reference is listed as a contender."""
    return [
        {"case": ranking.case.id, "metric": ranking.case.metric.label, "contender": row.name}
        | {"group": row.group, "remark": row.remark.text, "entry": name, "value": _field(part)}
        for ranking in data.rankings
        for row in values.rows(ranking)
        for name, part in (row.parts | row.elements).items()
    ]


def _whole_files(data: ReportData) -> list[dict[str, Any]]:
    return [
        {"predictions": case.predictions, "chosen_columns": case.chosen_columns, "rows": case.file_rows}
        | {"case": case.id, "metric": case.metric.label, "computed_by": source}
        | {"entry": name, "value": _field(part)}
        for case, value, source in predictions.whole_files(data)
        for name, part in parts(value).items()
    ]


def _field(part: Any) -> Any:
    """As text, -inf would be escaped like a formula. As a number, NaN would leave its field empty."""
    return as_number(part) if part == "-inf" else part if isinstance(part, int | float) else str(part)


def _summary(data: ReportData, ranking: Ranking) -> Iterator[dict[str, Any]]:
    """Yield a row for each contender and phase, and one without a phase for a contender without times."""
    for entry in ranking.entries:
        place = _case_columns(data, ranking, entry)
        yield from ({**place, "phase": phase, **_times(each)} for phase, each in entry.phases.items())
        if not entry.phases:
            yield place


def _case_columns(data: ReportData, ranking: Ranking, entry: Entry) -> dict[str, Any]:
    case, contender = ranking.case, entry.contender
    return {
        "case": case.id,
        "metric": case.metric.label,
        "device": case.device,
        **case.axes,
        "total_rows": data.sizes[case.id].total_rows,
        "input_shape": shape_text(data.sizes[case.id].shapes),
        "oversubscribed": bool(data.oversubscription(case)),
        "contender": contender.label,
        "impl": contender.impl,
        "sync": contender.sync,
        "role": contender.role,
        "status": entry.verdict.status if entry.verdict else None,
        "reason": entry.verdict.reason if entry.verdict else None,
        "oracle": case.oracle,
        "error": entry.verdict.error if entry.verdict else None,
        "disagrees_with": "; ".join(entry.verdict.disagrees_with) if entry.verdict else None,
        "scenario_failures": len(entry.scenario_failures),
        "baseline": ranking.baseline,
        "updates": entry.samples.updates if entry.samples else None,
    }


def _times(measured: Measurement) -> dict[str, Any]:
    call = measured.call
    row: dict[str, Any] = {"n": call.n, "mean": call.mean, "std": call.std, "median": call.median}
    row["verdict"] = measured.claim
    for name in _ESTIMATES:
        estimate: Estimate | None = getattr(measured, name)
        low, high = estimate.interval if estimate and estimate.interval else (None, None)
        row |= {name: estimate.value if estimate else None, f"{name}_low": low, f"{name}_high": high}
    return row | {"typical": call.typical}
