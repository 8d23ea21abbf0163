"""Runs `check` from start to end: verifies both sides, times in pairs what is not broken, and profiles."""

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
from ..study.preflight import try_groups
from . import outputs, sides
from .base import open_base
from .outputs import GateReport
from .paired_timing import PairedSide, time_in_pairs
from .rules import compare_live
from .separation import Usage
from .slowdowns import INTERPRETER_BIAS

_FOLDERS = ("base", "new")
_SOMETHING_MISSING = {type_name(ImportError), type_name(FileNotFoundError)}
_NAMES_SHOWN = 8


def run_check(
    request: Request, *, base: str, base_python: str | None, strict: bool, out: Path | None, progress: Console
) -> GateReport:
    if out is not None:
        outputs.check_free(out, *_FOLDERS)
    bias = INTERPRETER_BIAS if base_python else 0.0
    with ExitStack() as stack:
        found = stack.enter_context(open_base(base, request.config.plugins or [sides.SHIPPED_FILE]))
        setups, audited, separation, notes = sides.set_up(request, found, base_python)
        out = out or folders.new_folder("check")
        writers = [
            stack.enter_context(RunWriter.create(out / name, setup.manifest))
            for name, setup in zip(_FOLDERS, setups, strict=True)
        ]
        try_groups(setups[1].launcher, setups[1].plan)
        for name, setup, writer in zip(_FOLDERS, audited, writers, strict=True):
            progress.print(f"scenarios: {name}")
            runner.work(replace(setup, plan=replace(setup.plan, cases=[])), writer, progress)
        scenarios = [list(writer.verdicts) for writer in writers]
        timed = time_in_pairs(setups, scenarios, bias, lambda text: progress.print(Text(text)))
        runs = []
        for name, setup, writer, side in zip(_FOLDERS, audited, writers, timed, strict=True):
            progress.print(f"counts: {name}")
            runs.append(_complete(setup, writer, side, side.records(timed[0]), progress))
        used = separation.check() if separation else Usage()
    before, after = runs
    if base_python is None:  # Another environment may rightly lack what an upgrade has brought.
        _require_complete(writers[0].verdicts, writers[1].verdicts)
    changes = Changes.between(before.manifest, after.manifest, used)
    notes += changes.notes()
    if any(verdict.oracle == "one-process" for verdict in after.records.verdicts):
        notes.append(ONE_PROCESS)
    notes += [f"Not used: {unused}." for unused in after.manifest.unused]
    if not request.config.profile.enabled:
        notes.append("The config switches profiling off, so no counts were compared.")
    result = compare_live(before, after, strict=strict, bias=bias, notes=notes)
    return GateReport(result, found.name, before, after, "" if base_python else changes.caveat)


def _complete(setup: Setup, writer: RunWriter, side: PairedSide, records: Records, progress: Console) -> Run:
    """Store the side's timings as a finished stage, and let the study's runner take the profiles."""
    records = runner.mark_allowed(records, setup.request.config.allow_failures)
    writer.append(records, tasks.journal_keys("timing", setup.plan.cases))
    writer.manifest = writer.manifest.model_copy(update={"sources": side.sources | writer.manifest.sources})
    if trouble := runner.execute(setup, writer, progress):
        writer.finish("interrupted", [f"It stopped early: {trouble}."])
    return load(writer.folder)


def _require_complete(base: list[Verdict], new: list[Verdict]) -> None:
    """Refuse a base that fails for want of a file. Its cases would look mended, and none be compared."""
    passed = {verdict.key for verdict in new if verdict.status == "pass"}
    for verdict in base:
        raised = {name for rank in verdict.ranks for name in rank.exception_types}
        if verdict.key in passed and raised & _SOMETHING_MISSING:
            raise UsageError(
                f"--base: the base's {verdict.contender} lacks a module or a file: {verdict.reason}. "
                "Install it, name data that git does not hold by an absolute path, or build the base in a "
                "folder and give that."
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
            f"{name} is {old.get(name, 'absent')} on the base and {now.get(name, 'absent')} here."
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
            notes.append(f"Files that differ: {listed(self.files, _NAMES_SHOWN)}.")
        elif self.usage.unused:
            notes.append(f"Changed, but used by neither side: {listed(self.usage.unused, _NAMES_SHOWN)}.")
        else:
            notes.append("The code under test is identical in content on both sides.")
        if shared := listed(self.usage.shared, _NAMES_SHOWN):
            notes.append(f"Not compared, since both sides import them from outside the project: {shared}.")
        return notes
