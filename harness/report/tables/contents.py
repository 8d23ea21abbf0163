"""All of a report's tables, in the order in which they are read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...store import Run
from ..digest import Digest
from . import history, profiles, timings, verdicts
from .model import Table


@dataclass(frozen=True)
class Section:
    """The tables of one case, or of the whole run if the title is empty."""

    title: str
    tables: list[Table]


def sections(digest: Digest, runs: Sequence[Run]) -> list[Section]:
    whole = [timings.winners(digest), verdicts.tally(digest), verdicts.skipped(digest)]
    changed = Section("Before and after", history.before_and_after(digest, runs))
    found = [Section("", _filled(whole)), changed, *cases(digest).values()]
    return [section for section in found if section.tables]


def cases(digest: Digest) -> dict[str, Section]:
    """By the case's id."""
    found = {}
    for ranking in digest.rankings:
        tables = [timings.times(ranking)]
        if ranking.baseline:
            tables += [timings.times(ranking, "update"), timings.times(ranking, "compute")]
        tables += [timings.added(ranking), timings.floor(ranking)]
        tables.append(profiles.counts("Profile", digest.profiles.get(ranking.case.id, [])))
        if filled := _filled(tables):
            found[ranking.case.id] = Section(digest.heading(ranking.case), filled)
    return found


def _filled(tables: Sequence[Table]) -> list[Table]:
    return [table for table in tables if table.rows]
