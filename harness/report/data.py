"""Analyse a run once, for all the outputs to share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..analysis.comparability import refuse_mixed_backends
from ..analysis.grouping import group_by
from ..analysis.history import History, histories
from ..analysis.ranking import Ranking, rank
from ..store import Case, Profile, Run
from .environment import run_labels
from .titles import Sizes, full_titles, shared_title, short_titles


@dataclass(frozen=True)
class ReportData:
    """A run with the rankings and titles that are derived from it."""

    run: Run
    earlier: Sequence[Run] = ()
    """The runs to compare it with, the oldest first."""

    def __post_init__(self) -> None:
        refuse_mixed_backends([*self.earlier, self.run])

    @cached_property
    def histories(self) -> list[History]:
        return histories([*self.earlier, self.run]) if self.earlier else []

    @cached_property
    def run_labels(self) -> list[str]:
        """The commit and date of each run, the oldest first."""
        return run_labels([*self.earlier, self.run])

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The rankings of the cases that the run reached."""
        return [ranking for ranking in rank(self.run) if any(entry.verdict for entry in ranking.entries)]

    @cached_property
    def metrics(self) -> dict[str, list[Ranking]]:
        """The rankings, grouped by the metric's label."""
        return group_by(self.rankings, lambda ranking: ranking.case.metric.label)

    @cached_property
    def profiles(self) -> dict[str, list[Profile]]:
        """The profiles, grouped by the case's id."""
        return group_by(self.run.records.profiles, lambda profile: profile.case)

    @cached_property
    def sizes(self) -> Sizes:
        """The size of each case's data, by its id, from the last run that has the case."""
        return {case: size for run in (*self.earlier, self.run) for case, size in run.sizes.items()}

    @cached_property
    def titles(self) -> dict[str, str]:
        """The full title of each case, by its id."""
        return full_titles(self.run.manifest.cases, self.sizes)

    @cached_property
    def short_titles(self) -> dict[str, str]:
        """For each case's id, a title of only what sets it apart from the other cases of its metric."""
        names: dict[str, str] = {}
        for rankings in self.metrics.values():
            names |= short_titles([ranking.case for ranking in rankings], self.sizes)
        return names

    def split_titles(self, cases: Sequence[Case]) -> tuple[str, dict[str, str]]:
        """Return a title of what these cases share, and for each one's id the rest, with its ranks."""
        own = short_titles(cases, self.sizes, always=["world_size"])
        return shared_title(cases, self.sizes, without="world_size"), own

    def heading(self, case: Case) -> str:
        """Return the full title of a case, which may be of an earlier run, noting any oversubscription."""
        title = self.titles.get(case.id) or full_titles([case], self.sizes)[case.id]
        return f"{title} ({shared})" if (shared := self.oversubscription(case)) else title

    def oversubscription(self, case: Case) -> str:
        """Say which hardware the ranks had to share, if any. Their times are then no measure of scaling."""
        machine = self.run.manifest.environment
        if machine.gpus and case.world_size > len(machine.gpus) * machine.nodes:
            return "more ranks than GPUs"
        if case.world_size > machine.cores * machine.nodes:
            return "more ranks than cores"
        if case.world_size * case.threads > machine.cores * machine.nodes:
            return "more threads than cores"
        return ""

    def file(self, stored: str | None) -> Path | None:
        """Find the file that a record names. A run may come from anyone, so it must be inside the folder."""
        try:
            folder = self.run.path.resolve()
            found = (folder / (stored or "")).resolve()
            if found.is_relative_to(folder) and found.is_file():
                return self.run.path / found.relative_to(folder)
        except (OSError, ValueError, RuntimeError):  # The path is too long, holds a null, or loops.
            pass
        return None
