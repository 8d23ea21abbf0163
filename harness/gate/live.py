"""Runs `check` from start to end: verifies both sides, times in pairs what is not broken, and profiles."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.text import Text

from ..config import Request
from ..errors import UsageError
from ..launch.stacks import type_name
from ..report.wording import ONE_PROCESS, listed
from ..store import Manifest, Records, Run, RunWriter, Verdict, load
from ..study import Setup, folders, runner, tasks
from ..study.inventory import changed_files
from ..study.plan import Plan
from ..study.preflight import try_groups
from . import outputs, sides
from .base import open_base
from .outputs import GateReport
from .paired_timing import PairedSide, time_in_pairs
from .rules import compare_live
from .separation import Usage
from .slowdowns import INTERPRETER_BIAS, Caution

_FOLDERS = ("base", "new")
_SIDES = ("the base", "the new code")
_SOMETHING_MISSING = {type_name(ImportError), type_name(FileNotFoundError)}
_NAMES_SHOWN = 8


def run_check(
    request: Request, *, base: str, base_python: str | None, strict: bool, out: Path | None, progress: Console
) -> GateReport:
    if out is not None:
        outputs.check_free(out, *_FOLDERS)
    caution = Caution(bias=INTERPRETER_BIAS if base_python else 0.0)
    with open_base(base, request.config.plugins or [sides.SHIPPED_FILE]) as found:
        both = sides.set_up(request, found, base_python)
        out = out or folders.new_folder("check")
        # Another environment may rightly lack what an upgrade has brought.
        before, after = measure(
            both,
            out,
            progress,
            lambda text: progress.print(Text(text)),
            caution=caution,
            whole_base=not base_python,
        )
        used = both.separation.check() if both.separation else Usage()
    changes = Changes.between(before.manifest, after.manifest, used)
    notes = [*both.notes, *changes.notes(), *run_notes(request, after)]
    result = compare_live(before, after, strict=strict, caution=caution, notes=notes)
    return GateReport(result, found.name, before, after, "" if base_python else changes.caveat)


def measure(
    both: sides.Sides,
    out: Path,
    progress: Console,
    tell: Callable[[str], None],
    *,
    whole_base: bool,
    caution: Caution,
    earlier: Run | None = None,
) -> tuple[Run, Run]:
    """Make both sides' runs in `out`. The scenarios come first, so that what fails in them is not timed.

    With `whole_base`, a base that lacks a module or a file is refused. `earlier` is a run of the same base
    under the same config, whose scenarios and profiles are then not made again.
    """
    with ExitStack() as stack:
        writers = [
            stack.enter_context(RunWriter.create(out / name, setup.manifest))
            for name, setup in zip(_FOLDERS, both.setups, strict=True)
        ]
        if earlier:
            writers[0].append(_untimed_records(earlier, both.setups[0].plan))
        try_groups(both.setups[1].launcher, both.setups[1].plan)
        for name, setup, writer in zip(_SIDES, both.audited, writers, strict=True):
            tell(f"running the scenarios on {name}")
            runner.work(replace(setup, plan=replace(setup.plan, cases=[])), writer, progress)
        timed = time_in_pairs(both.setups, [list(writer.verdicts) for writer in writers], caution, tell)
        runs = []
        for name, setup, writer, side in zip(_SIDES, both.audited, writers, timed, strict=True):
            tell(f"counting the synchronisations and collectives of {name}")
            runs.append(_complete(setup, writer, side, side.records(timed[0]), progress))
    if whole_base:
        _require_complete(writers[0].verdicts, writers[1].verdicts)
    return runs[0], runs[1]


def run_notes(request: Request, new: Run) -> list[str]:
    """Say what the new side's run has not compared."""
    notes = [ONE_PROCESS] if any(verdict.oracle == "one-process" for verdict in new.records.verdicts) else []
    notes += [f"Not used, and so not checked: {unused}." for unused in new.manifest.unused]
    if not request.config.profile.enabled:
        notes.append(
            "The config switches profiling off, so added synchronisations, collectives or "
            "state would go unseen."
        )
    elif impls := request.config.profile.impls:
        notes.append(
            f"The config profiles only {listed(impls)}. In any other implementation, added synchronisations, "
            "collectives or state would go unseen."
        )
    return notes


def _untimed_records(run: Run, plan: Plan) -> Records:
    """Take the scenarios' verdicts, without their files, and the profiles, as far as they are planned."""
    subjects = {(one.metric.label, one.contender.label) for one in plan.subjects}
    verdicts = [
        verdict.model_copy(update={"reproducer": None})
        for verdict in run.records.verdicts
        if verdict.case is None and (verdict.metric, verdict.contender) in subjects
    ]
    return Records(
        verdicts, profiles=[one for one in run.records.profiles if run.cases[one.case] in plan.cases]
    )


def _complete(setup: Setup, writer: RunWriter, side: PairedSide, records: Records, progress: Console) -> Run:
    """Store the side's timings as a finished stage, and let the study's runner take the profiles."""
    records = runner.mark_allowed(records, setup.request.config.allow_failures)
    writer.append(records, tasks.journal_keys("timing", setup.plan.cases))
    writer.manifest = writer.manifest.model_copy(update={"sources": side.sources | writer.manifest.sources})
    if trouble := runner.execute(setup, writer, progress):
        writer.finish("interrupted", [f"The run stopped early: {trouble}."])
    return load(writer.folder)


def _require_complete(base: list[Verdict], new: list[Verdict]) -> None:
    """Refuse a base that fails for want of a file. Its cases would look mended, and none be compared."""
    passed = {verdict.key for verdict in new if verdict.status == "pass"}
    for verdict in base:
        raised = {name for rank in verdict.ranks for name in rank.exception_types}
        if verdict.key in passed and raised & _SOMETHING_MISSING:
            raise UsageError(
                f"on the base, {verdict.contender} lacks a module or a file, so it cannot be compared: "
                f"{verdict.reason}. Install a missing package. Name a data file that is not in git by its "
                "absolute path. If the code needs a build step, build the base in a folder and run "
                "`check --base FOLDER`."
            )


@dataclass(frozen=True)
class Changes:
    """How the two sides differed: in the files that they used, and in versions."""

    versions: list[str]
    files: list[str]
    usage: Usage

    @classmethod
    def between(cls, base: Manifest, new: Manifest, usage: Usage) -> Self:
        old, now = base.environment.versions, new.environment.versions
        versions = [
            f"{name} is {old.get(name, 'absent')} on the base and {now.get(name, 'absent')} for the new code."
            for name in old | now
            if old.get(name) != now.get(name)
        ]
        return cls(versions, sorted({*changed_files(base.sources, new.sources), *usage.changed}), usage)

    @property
    def caveat(self) -> str:
        """Qualify the headline of a pass in which both sides ran the same code."""
        if self.files:
            return ""
        if self.usage.unused or self.usage.shared:
            return ", but no changed code was run"
        return ", whose code is identical"

    def notes(self) -> list[str]:
        notes = list(self.versions)
        if self.files:
            notes.append(
                "Of the files that were used, these differ from the base's: "
                f"{listed(self.files, _NAMES_SHOWN)}."
            )
        elif self.usage.unused:
            unused = listed(self.usage.unused, _NAMES_SHOWN)
            notes.append(
                f"These files have changed but were not tested, since neither side used them: {unused}."
            )
        else:
            notes.append("Every file that was used has the same content as on the base.")
        if shared := listed(self.usage.shared, _NAMES_SHOWN):
            notes.append(
                "Changes in these packages would go unseen, since both sides import the same copy from "
                f"outside the project: {shared}."
            )
        return notes
