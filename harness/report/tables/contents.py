"""Gather all of a report's tables in reading order."""

from typing import NamedTuple

from ..data import ReportData
from . import audit, history, profiles, timings, verdicts
from .model import TextTable


class Section(NamedTuple):
    """The tables of one case, or of the whole run if the title is empty."""

    title: str
    tables: list[TextTable]


def sections(data: ReportData) -> list[Section]:
    whole = [*audit.tables(data), timings.winners(data), verdicts.status_counts(data), verdicts.skipped(data)]
    changed = Section("Before and after", history.before_and_after(data))
    found = [Section("", [table for table in whole if table.rows]), changed, *cases(data).values()]
    return [section for section in found if section.tables]


def cases(data: ReportData) -> dict[str, Section]:
    """Return the section of each case that has any table, by the case's id."""
    found = {}
    for ranking in data.rankings:
        tables = [timings.times(ranking)]
        if ranking.baseline:
            tables += [timings.times(ranking, "update"), timings.times(ranking, "compute")]
        tables += [timings.added(ranking), timings.memory_floor(ranking)]
        tables.append(profiles.counts("Profile", data.profiles.get(ranking.case.id, [])))
        if filled := [table for table in tables if table.rows]:
            found[ranking.case.id] = Section(data.heading(ranking.case), filled)
    return found
