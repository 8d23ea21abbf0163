"""Lay out the parts that the brief and the verbose summary share."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from . import conclusions
from . import terminal_layout as layout
from .caveats import caveats
from .data import ReportData
from .escape import printable
from .failures import FailureText, reproduce
from .tables import audit, verdicts

BAD = layout.STYLES["bad"]
_LONGEST_DETAIL = 400


def heading(title: str, width: int) -> list[Text]:
    *above, last = layout.paragraph(title, width, "bold", hang=2)
    rule = f" {'─' * (width - last.cell_len - 1)}".rstrip()
    return [Text(), *above, Text.assemble(last, (rule, "dim"))]


def audit_tables(data: ReportData, width: int) -> Iterator[Text]:
    for table in audit.tables(data):
        yield from heading(table.title, width)
        yield from layout.table(table, width)


def check_counts(data: ReportData, width: int) -> Iterator[Text]:
    if (table := verdicts.status_counts(data)).rows and data.run.manifest.kind != "audit":
        yield from heading(table.title, width)
        yield from layout.table(table, width)


def failure_in_a_line(failure: FailureText, width: int, style: str) -> list[Text]:
    lines = layout.paragraph(failure.brief, width, hang=7)
    lines[0].stylize(style, 0, len(failure.status))
    return lines


def failure_in_full(failure: FailureText, details: Iterable[str], width: int) -> Iterator[Text]:
    yield from layout.paragraph(failure.headline, width, BAD, hang=9)
    for line in (*details, failure.also):
        yield from layout.paragraph(shortened(line), width, indent=7, hang=2)
    if failure.reproducer:
        yield Text.assemble("       reproduce: ", (printable(reproduce(failure.reproducer)), "cyan"))
    elif failure.reproducer_lost:
        yield Text("       its reproducer is missing from the run's folder", "dim")


def shortened(text: str) -> str:
    return text[:_LONGEST_DETAIL] + " … (more in the report)" * (len(text) > _LONGEST_DETAIL)


def notes(data: ReportData, width: int) -> Iterator[Text]:
    if found := caveats(data):
        yield from heading("Notes", width)
    for caveat in found:
        yield from layout.paragraph(caveat, width, "yellow", hang=2)


def outcome(data: ReportData, width: int) -> list[Text]:
    word, why = conclusions.outcome(data)
    style = {"Passed": "bold green", "Inconclusive": "bold yellow"}.get(word, "bold red")
    return layout.paragraph(f"{word}. {why}", width, style, hang=2)
