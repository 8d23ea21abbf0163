"""All of a report's tables, in the order in which they are read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...store import Run
from ..data import ReportData
from . import history, profiles, timings, verdicts
from .model import TextTable


@dataclass(frozen=True)
class Section:
    """The tables of one case, or of the whole run if the title is empty."""

    title: str
    tables: list[TextTable]


def sections(data: ReportData, runs: Sequence[Run]) -> list[Section]:
    whole = [timings.winners(data), verdicts.status_counts(data), verdicts.skipped(data)]
    changed = Section("Before and after", history.before_and_after(data, runs))
    found = [Section("", _filled(whole)), changed, *cases(data).values()]
    return [section for section in found if section.tables]


def cases(data: ReportData) -> dict[str, Section]:
    """By the case's id."""
    found = {}
    for ranking in data.rankings:
        tables = [timings.times(ranking)]
        if ranking.baseline:
            tables += [timings.times(ranking, "update"), timings.times(ranking, "compute")]
        tables += [timings.added(ranking), timings.memory_floor(ranking)]
        tables.append(profiles.counts("Profile", data.profiles.get(ranking.case.id, [])))
        if filled := _filled(tables):
            found[ranking.case.id] = Section(data.heading(ranking.case), filled)
    return found


def _filled(tables: Sequence[TextTable]) -> list[TextTable]:
    return [table for table in tables if table.rows]
