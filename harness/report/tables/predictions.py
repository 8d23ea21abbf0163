"""Build a table for each file of saved predictions, with the value that each metric has on the whole file."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...analysis import agreement
from ...analysis.grouping import group_by
from ...analysis.ranking import Ranking
from ...store import Case, Verdict, file_name
from ..data import ReportData
from ..wording import format_value, listed
from .model import Cell, TextTable

_LONGEST_IN_COLUMN = 24


class WholeFile(NamedTuple):
    """A metric's value on every row of a file once."""

    case: Case
    value: Any
    source: str
    """Who computed it."""


def tables(data: ReportData) -> dict[str, TextTable]:
    """Return the tables by their names. A file that is read through other columns gets another table."""
    found = {}
    for (path, columns), values in group_by(whole_files(data), _reading).items():
        counts = {one.case.file_rows for one in values}
        count = counts.pop() if len(counts) == 1 else None
        rows = f"the {count:,} {'row' if count == 1 else 'rows'}" if count else "all rows"
        title = f"Values on {rows} of {path}" + (f", with {columns}" if columns else "")
        body = [row for one in values for row in _rows(_label(data, one, values), one)]
        table = TextTable(title, ("metric", "value", "computed by"), body, ["Every row is counted once."])
        found[f"predictions.{file_name(f'{path} {columns}'.strip())}"] = table
    return found


def whole_files(data: ReportData) -> list[WholeFile]:
    """List the values on saved predictions. One that several cases share is given for the first of them."""
    found: list[WholeFile] = []
    rankings = (one for one in data.rankings if one.case.predictions)
    for ranking in sorted(rankings, key=lambda one: one.case.world_size):
        for one in _of_case(ranking):
            if not any(_repeats(one, other) for other in found):
                found.append(one)
    return found


def _of_case(ranking: Ranking) -> Iterator[WholeFile]:
    case = ranking.case
    for group in agreement.groups([entry.verdict for entry in ranking.entries if entry.verdict]):
        if group.reference:
            verdict, source = group.reference, "the reference"
            if verdict.definition:
                source += f", with {verdict.definition}"
        elif case.oracle == "reference":
            continue
        else:
            verdict, source = group.members[0], listed((one.contender for one in group.members), 3)
            if verdict.left_out:
                source += " (random)" if verdict.random else " (partly random)"
            elif verdict.failed:
                source += ", in one process"
        if (value := _on_each_row_once(case, verdict)) is not None:
            yield WholeFile(case, value, source)


def _on_each_row_once(case: Case, verdict: Verdict) -> Any:
    """Return the value without the rows that a sampler's padding repeats, or None if that is not known."""
    padded = bool(case.padding) and verdict.repeated_rows != 0
    if verdict.left_out:  # `expected` has zeros in place of what is random.
        return None if padded or verdict.failed else agreement.shown_value(verdict)
    return verdict.unpadded if padded else verdict.expected


def _reading(one: WholeFile) -> tuple[str, str]:
    return one.case.predictions or "", one.case.chosen_columns or ""


def _repeats(one: WholeFile, other: WholeFile) -> bool:
    if (_reading(one), one.case.metric, one.source) != (_reading(other), other.case.metric, other.source):
        return False
    return one.value == other.value or agreement.same(one.value, other.value)


def _label(data: ReportData, one: WholeFile, values: Sequence[WholeFile]) -> str:
    """Name the metric, and the case too if the value depends on it."""
    metric = one.case.metric
    alike = [other for other in values if (other.case.metric, other.source) == (metric, one.source)]
    return f"{metric.label} ({data.short_titles[one.case.id]})" if len(alike) > 1 else metric.label


def _rows(label: str, one: WholeFile) -> Iterator[list[Cell]]:
    """Give a dictionary a further row for each key, and a long value one in which it can wrap."""
    text, source = format_value(one.value), Cell(one.source)
    if len(text) <= _LONGEST_IN_COLUMN and not isinstance(one.value, dict):
        yield [Cell(label), Cell(text), source]
        return
    yield [Cell(label), Cell(), source]
    entries = one.value if isinstance(one.value, dict) else {"value": one.value}
    yield from ([Cell(f"  {key}"), Cell(format_value(part).strip() or '""')] for key, part in entries.items())
