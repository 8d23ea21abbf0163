"""Compares two commits as `check` compares the working tree with one: each runs from an export of its own."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path

from rich.console import Console

from ...config import Request
from ...errors import MachineFault, UsageError
from ...report.wording import listed
from ...store import Case, Manifest, Run
from ...store.history import Comparison, Observation, Place, Ratio
from ...study import Setup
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
        self._copy_into(self._start)
        self._last = None
        with self._open(len(commits.commits) - 1) as last:
            self._unlisted = self._unlisted_plugins(last)
            start = self._load_start()
            self._request = request.with_config(device=start.inventory.environment.device)
            with suppress(CannotBeImported):
                self._last = self._load(last, "work", []).inventory
        self.setup: Manifest = (
            sides.plan_both(self._request, start, start, later=self._last).setups[0].manifest
        )
        """The config, the machine, and the cases that the start has the code for."""
        self.notes = [
            f"No commit of the range has the plug-in {shown_path(file)}, so each ran the working tree's copy."
            for file in self._uncommitted
            if self._start.path_map.counterpart(file) in start.sources.plugins
        ]
        if request.config.plugins and not start.sources.plugins:
            self.notes.append(
                f"The plug-in {shown_path(request.config.plugins[0])} was added within the range, so it has "
                "not measured the commits before that. To measure those too, copy it to a name that no "
                "commit has, and give the copy in its place."
            )

    def compare(self, wanted: Wanted, out: Path, tell: Callable[[str], None]) -> Comparison:
        """Check a commit against an earlier one, with the runs in `out`.

        Where `check` would refuse the range's ends, raise its error. Any other refusal is only recorded.
        """
        pair = wanted.base, wanted.commit
        base_id, commit_id = (self._range.commits[number].id for number in pair)
        found = Comparison(
            base=base_id,
            commit=commit_id,
            full=wanted.full,
            brief=wanted.brief,
            only=sorted(wanted.only),
            checks=wanted.checks,
        )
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
        caution, gate = Caution(checks=wanted.checks), self._request.config.gate
        budget = gate.budget_seconds * wanted.share_of_budget
        request = self._request.with_config(gate=gate.model_copy(update={"budget_seconds": budget}))
        if wanted.only:
            request = request.with_config(
                profile=request.config.profile.model_copy(update={"enabled": False})
            )
        notes: list[str] = []
        new, old = self._load(commit, "work", notes), self._load(base, "base", notes)
        both = sides.plan_both(request, old, new, list(dict.fromkeys(notes)), self._last)
        if wanted.only:
            both = _only_timing(both, wanted.only)
        # A comparison that names a commit runs all afresh, lest one chance failure of the start decide it.
        is_probe = base is self._start and wanted.purpose not in ("confirmation", "settling", "retiming")
        earlier = self._start_run if is_probe else None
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
                raise MachineFault(f"{run.manifest.notes[-1]} To continue, repeat the command with --resume")
        if is_probe:
            self._start_run = before
        used: set[str] = set()
        shared: list[str] = []
        for exported, version in ((base, old), (commit, new)):
            assert isinstance(version.sources, SideSources)
            shared += sides.check_commit(exported, version.sources).shared
            used |= used_files(version.sources, version.inventory.sources)
        notes = both.notes + live.run_notes(request, after)
        if names := listed(shared, _NAMES_SHOWN):
            notes.append(
                "Changes in these packages would go unseen, since every commit imports the same copy from "
                f"outside the project: {names}."
            )
        result = rules.compare_live(before, after, strict=False, caution=caution, notes=notes)
        return GateReport(result, base.name, before, after), used

    @contextmanager
    def _open(self, number: int) -> Iterator[Base]:
        if number == 0:
            yield self._start
            return
        with open_commit(self._range.root, self._range.commits[number].id) as commit:
            self._copy_into(commit)
            yield commit

    def _load_start(self) -> Version:
        try:
            return self._load(self._start, "base", [])
        except CannotBeImported as error:
            raise UsageError(
                f"the range's start, {self._start.name}, cannot be imported: {error}. "
                "Start the range at a later commit."
            ) from None

    def _load(self, commit: Base, side: str, notes: list[str]) -> Version:
        sources = sides.commit_sources(self._request, commit, side, notes)
        unlisted = filter(Path.is_file, map(commit.path_map.counterpart, self._unlisted))
        sources = replace(sources, plugins=tuple(dict.fromkeys([*sources.plugins, *unlisted])))
        try:
            version = sides.load_commit(self._request, commit, sources)
        except UsageError as error:
            reason = str(error).replace(f"{commit.path_map.base}/", "").rstrip(".")
            raise CannotBeImported(reason, used_files(sources)) from None
        sides.check_commit(commit, sources)
        return version

    def _unlisted_plugins(self, last: Base) -> list[Path]:
        """List the plug-ins that were added to the config after the range, so that no commit's copy has them.

        If the last commit loads one that is no longer asked for, they may be that one under a new name.
        """
        asked = {last.path_map.counterpart(plugin): plugin for plugin in self._request.config.plugins}
        loaded = set(sides.commit_sources(self._request, last, "work", []).plugins)
        if not loaded.issubset(asked):
            return []
        return [plugin for copy, plugin in asked.items() if copy not in loaded]

    def _uncommitted_plugins(self) -> dict[Path, bytes]:
        """Read the plug-ins that no commit of the range has. They were written to measure its code.

        They are read once, so that an edit during the search cannot pass for a change between commits.
        """
        path_map = self._start.path_map
        for plugin in self._request.config.plugins:
            if not path_map.holds(plugin):
                raise UsageError(
                    f"{plugin}: is outside the checkout {path_map.root}. Move it there; it "
                    "need not be committed."
                )
        changed = {self._range.root / name for one in self._range.commits for name in one.changed_files}
        plugins = [
            plugin
            for plugin in self._request.config.plugins
            if not path_map.counterpart(plugin).exists()
            if changed.isdisjoint([plugin, *plugin.parents])
        ]
        if absent := [plugin for plugin in plugins if not plugin.is_file()]:
            raise UsageError(f"{absent[0]}: no such plug-in file, in the working tree or in the range.")
        return {plugin: plugin.read_bytes() for plugin in plugins}

    def _copy_into(self, commit: Base) -> None:
        """Add the uncommitted plug-ins to an exported commit."""
        for plugin, content in self._uncommitted.items():
            copy = commit.path_map.counterpart(plugin)
            if not copy.resolve().is_relative_to(commit.path_map.base):
                raise UsageError(
                    f"{plugin}: cannot be added to the commit {commit.name}, in which that path is a link "
                    f"to {copy.resolve()}. Give the plug-in another name or folder."
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def _always_used(self) -> set[str]:
        """Name the config and the plug-ins, which decide what a commit loads even if it lacks them."""
        files = [*self._request.config.plugins, *filter(None, [self._request.path])]
        root = self._range.root
        return {
            str(file.resolve().relative_to(root)) for file in files if file.resolve().is_relative_to(root)
        }


def _only_timing(both: sides.Sides, timings: Collection[tuple[str, str]]) -> sides.Sides:
    """Leave out the scenarios, and all but these cases and contenders. A case keeps its baselines."""

    def with_fewer_contenders(case: Case) -> Case:
        kept = (one for one in case.contenders if one.role != "metric" or (case.id, one.label) in timings)
        return case.model_copy(update={"contenders": tuple(kept)})

    def narrowed(setup: Setup) -> Setup:
        cases = [with_fewer_contenders(case) for case in setup.plan.cases if case.id in dict(timings)]
        manifest = setup.manifest.model_copy(update={"cases": cases})
        return replace(setup, plan=replace(setup.plan, cases=cases, subjects=[]), manifest=manifest)

    (base, new), (audited_base, audited_new) = (map(narrowed, pair) for pair in (both.setups, both.audited))
    return both._replace(setups=(base, new), audited=(audited_base, audited_new))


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
