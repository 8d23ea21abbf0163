"""A run with its analysis done once, for all the outputs to share."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..analysis.findings import Finding, group
from ..analysis.ranking import Ranking, rank
from ..store import Case, Profile, Run, Verdict
from ..store.verdict import REFERENCE, SHARED_LAUNCH, WORKLOAD
from .wording import axis_labels, case_title, distinct_titles

SHARED_CAUSES = {WORKLOAD: "the workload", SHARED_LAUNCH: "the shared launch", REFERENCE: "the reference"}


def at_fault(verdict: Verdict) -> str:
    return SHARED_CAUSES.get(verdict.cause or "", verdict.contender)


@dataclass(frozen=True)
class ReportData:
    run: Run

    @cached_property
    def rankings(self) -> list[Ranking]:
        """Of the cases that the run reached."""
        return [ranking for ranking in rank(self.run) if any(entry.verdict for entry in ranking.entries)]

    @cached_property
    def metrics(self) -> dict[str, list[Ranking]]:
        """The same by the metric's label."""
        found = defaultdict(list)
        for ranking in self.rankings:
            found[ranking.case.metric.label].append(ranking)
        return dict(found)

    @cached_property
    def findings(self) -> list[Finding]:
        """Those that fail the run first, and then by name."""
        verdicts = self.run.records.verdicts
        by_reason = defaultdict(list)
        for verdict in verdicts:
            if verdict.cause in SHARED_CAUSES:
                by_reason[verdict.reason].append(verdict)
        found = [Finding(tuple(members)) for members in by_reason.values()]
        found += group(verdict for verdict in verdicts if verdict.cause not in SHARED_CAUSES)
        return sorted(found, key=lambda finding: (finding.allowed, at_fault(finding.first)))

    @cached_property
    def profiles(self) -> dict[str, list[Profile]]:
        """By case."""
        found = defaultdict(list)
        for profile in self.run.records.profiles:
            found[profile.case].append(profile)
        return dict(found)

    @cached_property
    def titles(self) -> dict[str, str]:
        """Each case's full name."""
        cases = self.run.manifest.cases
        return distinct_titles(cases, always=axis_labels(cases[0]).keys() - {"batches"}) if cases else {}

    @cached_property
    def short_titles(self) -> dict[str, str]:
        """What sets each case apart from the others of its metric."""
        names: dict[str, str] = {}
        for rankings in self.metrics.values():
            names |= distinct_titles([ranking.case for ranking in rankings])
        return names

    def heading(self, case: Case) -> str:
        """The case's full name, marked if it was crowded. The case may be of an earlier run."""
        title = self.titles.get(case.id) or case_title(case)
        return f"{title} ({crowding})" if (crowding := self.oversubscription(case)) else title

    def oversubscription(self, case: Case) -> str:
        """What the case's ranks had to share, which makes their times no measure of scaling."""
        machine = self.run.manifest.environment
        if case.device != "cpu" and case.world_size > len(machine.gpus) * machine.nodes:
            return "more ranks than GPUs"
        if case.world_size > machine.cores * machine.nodes:
            return "more ranks than cores"
        if case.world_size * case.threads > machine.cores * machine.nodes:
            return "more threads than cores"
        return ""

    def file(self, stored: str | None) -> Path | None:
        """The file that a record names, if it is there. A run may come from anyone, so it must be inside."""
        try:
            folder = self.run.path.resolve()
            found = (folder / (stored or "")).resolve()
            if found.is_relative_to(folder) and found.is_file():
                return self.run.path / found.relative_to(folder)
        except (OSError, ValueError, RuntimeError):  # Too long, a null character, a loop of links.
            pass
        return None
