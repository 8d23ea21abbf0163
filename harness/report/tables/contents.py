"""Gather all of a report's tables in reading order."""

from dataclasses import replace
from typing import NamedTuple

from ...store import file_name
from ..data import ReportData
from . import audit, history, predictions, profiles, timings, values, verdicts
from .model import TextTable


class Section(NamedTuple):
    """The tables of one case, or of the whole run if the title is empty."""

    title: str
    tables: list[TextTable]


def sections(data: ReportData) -> list[Section]:
    whole = {file_name(table.title.lower()): table for table in audit.tables(data)}
    whole |= predictions.tables(data)
    whole |= {"fastest": timings.winners(data), "checks": verdicts.status_counts(data)}
    whole["skipped"] = verdicts.skipped(data)
    changed = Section("Before and after", history.before_and_after(data))
    found = [Section("", _named(whole)), changed, *cases(data).values()]
    return [section for section in found if section.tables]


def named_tables(data: ReportData) -> dict[str, tuple[str, TextTable]]:
    """Return each table with the title of its section, by the table's name."""
    return {table.name: (section.title, table) for section in sections(data) for table in section.tables}


def cases(data: ReportData) -> dict[str, Section]:
    """Return the section of each case that has any table, by the case's id."""
    found = {}
    for ranking in data.rankings:
        tables = {"times": timings.times(ranking), "values": values.of_case(ranking)}
        if ranking.baseline:
            tables |= {
                "update": timings.times(ranking, "update"),
                "compute": timings.times(ranking, "compute"),
            }
        tables |= {"added": timings.added(ranking), "floor": timings.memory_floor(ranking)}
        tables["sort"] = timings.against_sort(ranking)
        tables["profile"] = profiles.counts("Profile", data.profiles.get(ranking.case.id, []))
        if filled := _named(tables, f".{file_name(ranking.case.id)}"):
            found[ranking.case.id] = Section(data.heading(ranking.case), filled)
    return found


def _named(tables: dict[str, TextTable], suffix: str = "") -> list[TextTable]:
    """Name the tables after their keys, and drop the empty ones."""
    return [replace(table, name=name + suffix) for name, table in tables.items() if table.rows]
