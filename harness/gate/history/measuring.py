"""Compares two commits as `check` compares the working tree with one: each runs from an export of its own."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from rich.console import Console

from ...config import Request
from ...errors import MachineFault, UsageError
from ...report.wording import listed
from ...store import Manifest, Run
from ...store.history import Comparison, Observation, Place, Ratio
from ...study.plan import shown_path
from .. import live, outputs, rules, sides
from ..base import Base, open_commit
from ..outputs import GateReport
from ..redirect import SideSources
from ..result import Check
from ..separation import used_files
from ..sides import Version
from ..slowdowns import Caution
from .ranges import Range
from .search import Wanted

_NAMES_SHOWN = 8


class CannotBeImported(UsageError):
    def __init__(self, reason: str, used: set[str]) -> None:
        super().__init__(reason)
        self.used = used
        """The files that the commit had used when it failed. One of them must change to mend it."""


class CommitChecker:
    """Makes the comparisons of one range. The start stays exported, and its scenarios run only once."""

    def __init__(self, request: Request, commits: Range, stack: ExitStack) -> None:
        self._request, self._range = request, commits
        self._start_run: Run | None = None
        self._start = stack.enter_context(open_commit(commits.root, commits.commits[0].id))
        self._uncommitted = self._uncommitted_plugins()
        self._copy_uncommitted_plugins(self._start)
        self._last = None
        try:
            start = self._load(self._start, "base", [])
        except CannotBeImported as error:
            raise UsageError(
                f"the range's start, {self._start.name}, cannot be imported: {error}. "
                "Start the range at a later commit."
            ) from None
        self._request = request.with_config(device=start.inventory.environment.device)
        with suppress(CannotBeImported), self._open(len(commits.commits) - 1) as last:
            self._last = self._load(last, "work", []).inventory
        self.setup: Manifest = (
            sides.plan_both(self._request, start, start, later=self._last).setups[0].manifest
        )
        """The config, the machine, and the cases that the start has the code for."""
        self.notes = [
            f"No commit of the range has {shown_path(file)}, so each ran the working tree's."
            for file in self._uncommitted
        ]

    def compare(self, wanted: Wanted, out: Path, tell: Callable[[str], None]) -> Comparison:
        """Check a commit against an earlier one, with the runs in `out`.

        Where `check` would refuse the range's ends, raise its error. Any other refusal is only recorded.
        """
        pair = wanted.base, wanted.commit
        base_id, commit_id = (self._range.commits[number].id for number in pair)
        found = Comparison(base=base_id, commit=commit_id, full=wanted.full, checks=wanted.checks)
        with self._open(pair[0]) as base, self._open(pair[1]) as commit:

            def tidy(text: object) -> str:
                """Name files as the repository does, since the exports are soon gone."""
                return str(text).replace(f"{base.path_map.base}/", "").replace(f"{commit.path_map.base}/", "")

            try:
                report, used = self._check(wanted, base, commit, out, tell)
            except CannotBeImported as error:
                used = error.used | self._always_used()
                return found.model_copy(
                    update={"problem": f"cannot be imported: {error}", "used": sorted(used)}
                )
            except UsageError as error:
                if wanted.purpose == "ends":
                    raise UsageError(tidy(error)) from None
                return found.model_copy(update={"problem": f"cannot be used: {tidy(error)}"})
            outputs.write(report, out)
            return found.model_copy(
                update={
                    "used": sorted(used | self._always_used()),
                    "observations": list(_observations(report, tidy)),
                    "passed": report.result.ok,
                    "notes": [tidy(text) for text in (*report.result.problems, *report.result.notes)],
                }
            )

    def _check(
        self, wanted: Wanted, base: Base, commit: Base, out: Path, tell: Callable[[str], None]
    ) -> tuple[GateReport, set[str]]:
        request, caution = self._request, Caution(checks=wanted.checks)
        if not wanted.full:
            request = request.with_config(gate=request.config.gate.model_copy(update={"budget_seconds": 0.0}))
        notes: list[str] = []
        new, old = self._load(commit, "work", []), self._load(base, "base", notes)
        both = sides.plan_both(request, old, new, notes, self._last)
        earlier = self._start_run if base is self._start else None
        before, after = live.measure(
            both,
            out,
            Console(quiet=True),
            tell,
            earlier=earlier,
            whole_base=wanted.purpose == "ends",
            caution=caution,
        )
        for run in (before, after):
            if run.manifest.state != "finished":
                raise MachineFault(f"{run.manifest.notes[-1]} To go on, repeat the command with --resume")
        if base is self._start:
            self._start_run = before
        used: set[str] = set()
        shared: list[str] = []
        for exported, version in ((base, old), (commit, new)):
            assert isinstance(version.sources, SideSources)
            shared += sides.check_commit(exported, version.sources).shared
            used |= used_files(version.sources, version.inventory.sources)
        notes = both.notes + live.run_notes(request, after)
        if names := listed(shared, _NAMES_SHOWN):
            notes.append(f"Not compared, since every commit imports them from outside the project: {names}.")
        result = rules.compare_live(before, after, strict=False, caution=caution, notes=notes)
        return GateReport(result, base.name, before, after), used

    @contextmanager
    def _open(self, number: int) -> Iterator[Base]:
        if number == 0:
            yield self._start
            return
        with open_commit(self._range.root, self._range.commits[number].id) as commit:
            self._copy_uncommitted_plugins(commit)
            yield commit

    def _load(self, commit: Base, side: str, notes: list[str]) -> Version:
        sources = sides.commit_sources(self._request, commit, side, notes)
        try:
            version = sides.load_commit(self._request, commit, sources)
        except UsageError as error:
            reason = str(error).replace(f"{commit.path_map.base}/", "").rstrip(".")
            raise CannotBeImported(reason, used_files(sources)) from None
        sides.check_commit(commit, sources)
        return version

    def _uncommitted_plugins(self) -> list[Path]:
        """List the plug-ins that no commit of the range has. They were written to measure its code."""
        path_map = self._start.path_map
        changed = {self._range.root / name for one in self._range.commits for name in one.changed_files}
        plugins = [
            plugin
            for plugin in self._request.config.plugins
            if path_map.holds(plugin) and not path_map.counterpart(plugin).exists()
            if changed.isdisjoint([plugin, *plugin.parents])
        ]
        if absent := [plugin for plugin in plugins if not plugin.is_file()]:
            raise UsageError(f"{absent[0]}: no such plug-in file, in the working tree or in the range.")
        return plugins

    def _copy_uncommitted_plugins(self, commit: Base) -> None:
        for plugin in self._uncommitted:
            copy = commit.path_map.counterpart(plugin)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(plugin, copy)

    def _always_used(self) -> set[str]:
        """Name the config and the plug-ins, which decide what a commit loads even if it lacks them."""
        files = [*self._request.config.plugins, *filter(None, [self._request.path])]
        root = self._range.root
        return {
            str(file.resolve().relative_to(root)) for file in files if file.resolve().is_relative_to(root)
        }


def _observations(report: GateReport, tidy: Callable[[object], str]) -> Iterator[Observation]:
    # An allowed failure is a change only if it is new, which the outcomes without allowances tell.
    plain = {_place(one): one.outcome for one in rules.verdict_checks(report.base, report.new, [])}
    passing = {(one.case, one.contender) for one in report.new.records.verdicts if one.status == "pass"}
    for check in report.result.checks:
        timing = check.timing
        passes = check.rule == "correctness" and (check.where, check.contender) in passing
        yield Observation(
            **_place(check)._asdict(),
            outcome=check.outcome,
            detail=tidy(outputs.explain(check)),
            ratio=Ratio(value=timing.ratio.value, interval=timing.ratio.interval) if timing else None,
            state=_state(check, plain.get(_place(check), check.outcome), passes),
            log_ratio=astuple(timing.log_ratio) if timing else None,
            threshold=timing.threshold if timing else 0.0,
            passes=passes,
        )


def _place(check: Check) -> Place:
    return Place(check.rule, check.metric, check.contender, check.where, check.what)


def _state(check: Check, outcome: str, passes: bool) -> str | None:
    """Describe how a verdict or a count differs from the base's, in words that two like commits share."""
    if check.rule == "time" or outcome == "inconclusive":
        return None
    if outcome in ("same", "known failure"):
        return ""
    if check.rule == "counts":
        return check.detail.partition(";")[0]  # The lines that follow the numbers move about.
    # What passes and is yet broken has no reference, and its detail has the new value.
    return f"{outcome}: {check.detail}" if passes and outcome == "broken" else outcome
