"""Lay out the summary of `--verbose`: every case's table, the profiles, and each failure in full."""

from collections.abc import Callable, Iterator
from functools import partial

from rich.text import Text

from ...analysis.series import PHASES
from .. import conclusions, headline
from ..data import ReportData
from ..escape import printable
from ..tables import profiles, timings
from ..tables.model import TextTable
from . import layout, shared, values

_MOST_IN_DETAIL = 2


def _cases(data: ReportData, width: int) -> Iterator[Text]:
    detailed = len(data.rankings) <= _MOST_IN_DETAIL
    for ranking in data.rankings:
        rounds = timings.times(ranking, explained=False)
        if not rounds.rows:
            continue
        yield from layout.heading(data.heading(ranking.case), width)
        yield from _table(rounds, width, apart=False)
        if not detailed:
            for remark in conclusions.update_cost(ranking):
                yield from layout.paragraph(remark, width, hang=2)
        elif ranking.baseline:
            phases = (timings.times(ranking, phase, explained=False) for phase in PHASES if phase != "total")
            for table in (*phases, timings.added(ranking)):
                yield from _table(table, width, apart=True)
    if legend := " ".join(_legend(data, detailed=detailed)):
        yield from [Text(), *layout.paragraph(legend, width, "dim")]


def _legend(data: ReportData, *, detailed: bool) -> Iterator[str]:
    ranked = [ranking.ranked() for ranking in data.rankings]
    if any(len(entries) > 1 for entries in ranked):
        yield "A speed-up is the baseline's time divided by the implementation's time in the same round."
    if any(entry.scenario_failures for entries in ranked for entry in entries):
        yield "† marks one that is right on the timed data, but fails a test scenario listed below."
    yield from timings.loop_notes(each for each in data.rankings if each.baseline)
    if any(ranked) and not detailed:
        yield "The report's page has separate tables for update() and compute()."


def _profiles(data: ReportData, width: int) -> Iterator[Text]:
    for metric, rankings in data.metrics.items():
        cases = [found for ranking in rankings if (found := data.profiles.get(ranking.case.id))]
        if not cases:
            continue
        records = [profile for case in cases for profile in case]
        largest = f" (each count is the largest of {len(cases)} cases)" if len(cases) > 1 else ""
        yield from layout.heading(f"Profiles of {metric}{largest}", width)
        yield from layout.table(profiles.counts("", records), width)
        for site in profiles.sites(records):
            yield from layout.paragraph(site.summary, width, hang=2)
            where = Text(f"  {printable(site.where)}", "cyan")
            source = layout.paragraph(site.source.strip(), width, "dim", indent=4, hang=2)
            together = Text.assemble(where, *(line[2:] for line in source))
            yield from [together] if together.cell_len <= width else [where, *source]


def _conclusions(data: ReportData, width: int) -> Iterator[Text]:
    yield from layout.heading("Summary", width)
    for metric, paragraphs in headline.paragraphs(data).items():
        for paragraph in paragraphs:
            yield from layout.paragraph(f"{metric}: {paragraph}", width, hang=2)
    yield from shared.advice(data, width)
    for remark in (*conclusions.against_sort(data), *conclusions.memory_for_all_rows(data)):
        yield from layout.paragraph(remark, width, hang=2)
    yield from shared.outcome(data, width)


def _table(table: TextTable, width: int, *, apart: bool) -> Iterator[Text]:
    if table.rows:
        if apart:
            yield Text()
        yield from layout.paragraph(table.title, width, "italic")
        yield from layout.table(table, width)


SECTIONS: tuple[Callable[[ReportData, int], Iterator[Text]], ...] = (
    shared.audit_tables,
    _cases,
    _profiles,
    shared.check_counts,
    partial(shared.skipped, verbose=True),
    partial(shared.failure_list, verbose=True),
    partial(values.section, verbose=True),
    partial(shared.notes, verbose=True),
    _conclusions,
)
