"""Build the table of each implementation's value, for a case in which the values differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, zip_longest
from typing import Any, NamedTuple

from ...analysis import agreement
from ...analysis.agreement import as_number, parts, same
from ...analysis.grouping import group_by
from ...analysis.ranking import Ranking
from ...store import Verdict
from ...store.verdict import is_abridged
from .. import units
from ..data import ReportData
from ..escape import printable
from ..units import counted
from ..wording import format_value, listed
from . import predictions
from .model import Cell, TextTable

REFERENCE = "the reference"
_TITLE = "The values differ"
_MOST_TABLES, _USUAL_COLUMNS, _MOST_COLUMNS = 3, 3, 5
_FEWEST_DIGITS, _ALL_DIGITS = 6, 17
_LONGEST_TEXT, _TEXT_BEFORE_DIFFERENCE = 36, 12


class Row(NamedTuple):
    """The value of one implementation, or that of the reference."""

    name: str
    group: str
    """A letter. It is empty for a value that was not compared with the others."""
    parts: dict[str, Any]
    elements: dict[str, Any]
    """What is stored of the arrays that `parts` has only abridged."""
    remark: Cell


def rows(ranking: Ranking) -> list[Row]:
    """List the values that a case's verdicts hold, with those that agree next to each other."""
    groups = agreement.groups(_verdicts(ranking))
    compared = [group for group in groups if group.reference or _is_compared(group.members[0])]
    everyone = [one for group in groups for one in group.members]
    found: list[Row] = []
    for number, group in enumerate([*compared, *(group for group in groups if group not in compared)]):
        letter = _letter(number) if number < len(compared) else ""
        if right := group.reference:
            remark = Cell("on other batches than the rows above" if found else "")
            if right.definition:
                remark = Cell(f"with {right.definition}")
            found.append(Row(REFERENCE, letter, parts(right.expected), right.expected_elements, remark))
        others = [one for one in everyone if one not in group.members]
        found += [
            Row(one.contender, letter, parts(agreement.shown_value(one)), one.elements, _remark(one, others))
            for one in group.members
        ]
    return found


def of_case(ranking: Ranking) -> TextTable:
    """Build a case's table. It has no rows unless the values differ."""
    verdicts = _verdicts(ranking)
    if not agreement.differ(verdicts):
        return TextTable(_TITLE, (), ())
    found = rows(ranking)
    left_out = [name for one in verdicts if not one.random for name in one.left_out]
    names = _telling_parts(found, left_out)
    columns = [_cells(found, name) for name in names]
    body = [
        [Cell(row.name), Cell(row.group), *cells, row.remark]
        for row, *cells in zip(found, *columns, strict=True)
    ]
    headings = ("implementation", "group", *map(_heading, names), "remark")
    if not any(row.remark.text for row in found):
        headings, body = headings[:-1], [cells[:-1] for cells in body]
    return TextTable(_TITLE, headings, body, list(_notes(ranking, found, names, left_out)))


def for_summary(data: ReportData, *, every_case: bool = False) -> list[TextTable]:
    """Return the tables for a summary: of one case for each of a few metrics, then of saved predictions."""
    differing = [one for one in data.rankings if agreement.differ(_verdicts(one))]
    by_metric = group_by(differing, lambda one: one.case.metric.label).values()
    shown = differing if every_case else [max(cases, key=_count_groups) for cases in by_metric][:_MOST_TABLES]
    tables = [replace(of_case(one), title=f"{_TITLE}: {data.titles[one.case.id]}") for one in shown]
    if more := len(differing) - len(shown):
        note = f"The values also differ in {counted(more, 'other case')}. The report has a table for each."
        tables[-1] = replace(tables[-1], notes=[*tables[-1].notes, note])
    return [*tables, *predictions.tables(data).values()]


def _verdicts(ranking: Ranking) -> list[Verdict]:
    return [entry.verdict for entry in ranking.entries if entry.verdict]


def _count_groups(ranking: Ranking) -> int:
    return len(agreement.groups(_verdicts(ranking)))


def _is_compared(verdict: Verdict) -> bool:
    return verdict.oracle == "reference" or (verdict.status == "pass" and not verdict.random)


def _letter(number: int) -> str:
    again, letter = divmod(number, 26)
    return chr(ord("A") + letter) + (str(again + 1) if again else "")


def _remark(verdict: Verdict, others: Sequence[Verdict]) -> Cell:
    if verdict.random:
        return Cell("random, so it was not compared", tone="quiet")
    if verdict.status == "pass" and verdict.oracle == "reference":
        return Cell("right", tone="good")
    if verdict.status == "pass":
        also = listed((one.contender for one in others if agreement.agree(verdict, one)), 3)
        return Cell(also and f"also agrees with {also}")
    if agreement.is_right(verdict):
        return Cell("right, but it fails for another reason", tone="bad")
    if verdict.other_definition:
        return Cell(f"another definition: {verdict.other_definition}", tone="warn")
    shown = agreement.shown_value(verdict)
    alike = all(one == shown or same(one, shown) for one in verdict.rank_values)
    text = "wrong" if alike else f"wrong on rank {verdict.first_rank or 0}, and the ranks differ"
    if verdict.oracle != "reference":
        alone = "another value" if as_number(verdict.expected) is None else format_value(verdict.expected)
        text += f"; one process gives {alone}"
    return Cell(text, tone="bad")


def _part_names(found: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in found for name in (*row.parts, *row.elements)))


def _telling_parts(found: Sequence[Row], left_out: Sequence[str]) -> list[str]:
    """Choose the parts to show: for every two groups the one that differs most, then others that differ."""
    names = _part_names(found)
    if len(names) <= _USUAL_COLUMNS and not any(row.elements for row in found):
        return names
    compared = [name for name in names if not any(_is_within(name, entry) for entry in left_out)] or names
    firsts = [group[0] for letter, group in group_by(found, lambda row: row.group).items() if letter]
    distances = [{name: _distance(name, *pair) for name in compared} for pair in combinations(firsts, 2)]
    largest = {name: max((pair[name] for pair in distances), default=0.0) for name in compared}
    needed = dict.fromkeys(max(pair, key=pair.__getitem__) for pair in distances if any(pair.values()))
    further = sorted((name for name in compared if largest[name] > 0), key=largest.__getitem__, reverse=True)
    whole = [name for name in further if not any(is_abridged(row.parts.get(name)) for row in found)]
    chosen = list(dict.fromkeys([*needed, *whole]))[: min(max(len(needed), _USUAL_COLUMNS), _MOST_COLUMNS)]
    return [name for name in names if name in chosen] or compared[:_USUAL_COLUMNS]


def _is_within(name: str, entry: str) -> bool:
    entry = entry.removeprefix("the value")
    return name == entry or name.startswith((f"{entry}/", f"{entry}["))


def _distance(name: str, first: Row, second: Row) -> float:
    """Measure how clearly one part tells two rows apart. It is 0 if they agree in it, or may do so."""
    ours, theirs = ({**row.parts, **row.elements} for row in (first, second))
    if name not in ours or name not in theirs:
        return float((name in first.parts) != (name in second.parts))
    one, other = ours[name], theirs[name]
    if one == other or same(one, other):
        return 0.0
    if is_abridged(one) or is_abridged(other):
        return math.ulp(0.0)  # Any stored element says more.
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one - other) / max(abs(one), abs(other))
    return 1.0


def _heading(name: str) -> str:
    return printable(f"value{name}" if name[:1] in ("", "[") else f"value[{name}]")


def _cells(found: Sequence[Row], name: str) -> list[Cell]:
    """Write one part of each row, with enough of its digits or text to show where the rows differ."""
    held = [{**row.parts, **row.elements} for row in found]
    column = [one[name] for one in held if name in one]
    digits = _digits([part for part in column if isinstance(part, int | float)])
    texts = [part for part in column if isinstance(part, str) and as_number(part) is None]
    start = max(0, _first_difference(texts) - _TEXT_BEFORE_DIFFERENCE)
    lacking = Cell("not stored" if any(name in row.elements for row in found) else "absent", tone="quiet")
    return [_cell(one[name], digits, start) if name in one else lacking for one in held]


def _first_difference(texts: Sequence[str]) -> int:
    return next((at for at, letters in enumerate(zip_longest(*texts)) if len(set(letters)) > 1), 0)


def _digits(numbers: Sequence[float]) -> int:
    unlike = [pair for pair in combinations(numbers, 2) if not same(*pair)]
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
        if all(f"{one:.{digits}g}" != f"{other:.{digits}g}" for one, other in unlike):
            return digits
    return _ALL_DIGITS


def _cell(part: Any, digits: int, start: int) -> Cell:
    if isinstance(part, int | float):
        return Cell(f"{part:d}" if isinstance(part, int) else units.digits(part, digits), part)
    if not isinstance(part, str) or as_number(part) is not None:
        return Cell(str(part))
    start = start if len(part) > _LONGEST_TEXT else 0
    before, after = "…" if start else "", "…" if len(part) > start + _LONGEST_TEXT else ""
    excerpt = f"{before}{part[start : start + _LONGEST_TEXT]}{after}"
    return Cell(excerpt if is_abridged(part) else repr(excerpt))


def _notes(
    ranking: Ranking, found: Sequence[Row], names: Sequence[str], left_out: list[str]
) -> Iterator[str]:
    if ranking.case.oracle != "reference":
        yield "Those in one group agree with each other. There is no reference to say which group is right."
    elif any(one.definition for one in _verdicts(ranking)):
        yield "There is a reference for each of the metric's definitions. Those in its group agree with it."
    elif len({row.group for row in found}) < len(found):
        yield "Those in the reference's group agree with it. Those in any other group agree with each other."
    if any(row.elements for row in found):
        yield "A large array is not stored whole, so the table shows the elements that differ most."
    elif any(is_abridged(part) for row in found for part in row.parts.values()):
        yield "A large array or a long text is not stored whole, so the difference may not show here."
    elif len(names) < (total := len(_part_names(found))):
        yield f"Of the value's {total} entries, the table has those that differ most. values.csv has all."
    if left_out:
        why = "they change from run to run or are neither numbers nor text"
        yield f"These entries were not compared, since {why}: {listed(left_out, 6)}."
