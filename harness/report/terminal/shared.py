"""Lay out the parts that the brief and the verbose summary share."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from .. import conclusions
from ..caveats import caveats
from ..data import ReportData
from ..escape import printable
from ..failures import FailureText, failures, reproduce, with_own_details, without_exceptions
from ..tables import audit, verdicts
from ..tables.model import Tone
from . import layout

_MOST_IN_FULL, _MOST_IN_FULL_IF_VERBOSE = 6, 40
_LONGEST_DETAIL = 400


def audit_tables(data: ReportData, width: int) -> Iterator[Text]:
    for table in audit.tables(data):
        yield from layout.heading(table.title, width)
        yield from layout.table(table, width)


def check_counts(data: ReportData, width: int) -> Iterator[Text]:
    if (table := verdicts.status_counts(data)).rows and data.run.manifest.kind != "audit":
        yield from layout.heading(table.title, width)
        yield from layout.table(table, width)


def failure_list(data: ReportData, width: int, *, verbose: bool = False) -> Iterator[Text]:
    """List the allowed failures in a line each, and then the others, the first of them in full."""
    found = failures(data)
    if allowed := [failure for failure in found if failure.allowed]:
        yield from layout.heading("Failures that the config allows", width)
        yield from _in_a_line_each(allowed, width, "warn")
    if serious := [failure for failure in found if not failure.allowed]:
        yield from layout.heading("Failures", width)
    in_full = with_own_details(serious)[: _MOST_IN_FULL_IF_VERBOSE if verbose else _MOST_IN_FULL]
    for number, failure in enumerate(in_full):
        essentials = (without_exceptions(line, in_full[:number]) for line in failure.essentials)
        yield from failure_in_full(failure, map(shortened, failure.details if verbose else essentials), width)
    yield from _in_a_line_each((failure for failure in serious if failure not in in_full), width, "bad")


def _in_a_line_each(found: Iterable[FailureText], width: int, tone: Tone) -> Iterator[Text]:
    for failure in {failure.brief: failure for failure in found}.values():
        lines = layout.paragraph(failure.brief, width, hang=7)
        lines[0].stylize(layout.STYLES[tone], 0, len(failure.status))
        yield from lines


def failure_in_full(failure: FailureText, details: Iterable[str], width: int) -> Iterator[Text]:
    yield from layout.paragraph(failure.headline, width, layout.STYLES["bad"], hang=9)
    for line in (*details, failure.also):
        yield from layout.paragraph(line, width, indent=7, hang=2)
    if failure.reproducer:
        yield Text.assemble("       reproduce: ", (printable(reproduce(failure.reproducer)), "cyan"))
    elif failure.reproducer_lost:
        yield Text("       its reproducer is missing from the run's folder", "dim")


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]} … (more in the report)"


def notes(data: ReportData, width: int) -> Iterator[Text]:
    if found := caveats(data):
        yield from layout.heading("Notes", width)
    for caveat in found:
        yield from layout.paragraph(caveat, width, "yellow", hang=2)


def outcome(data: ReportData, width: int) -> list[Text]:
    word, why = conclusions.outcome(data)
    style = {"Passed": "bold green", "Inconclusive": "bold yellow"}.get(word, "bold red")
    return layout.paragraph(f"{word}. {why}", width, style, hang=2)
