"""Carries out `--rerun`: runs the script in one process, then in other batches too, and last as given again.

reruns = Reruns(command, one_process=None)
reruns.announce()
end = run_script(command, logs, most_bytes)                             # the first run is the audit's own
outcome = reruns.run(logs, read_jobs(logs), end, most_bytes, timeout)
"""

from __future__ import annotations

import os
import pickle
import shlex
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, NoReturn

from ..errors import UsageError
from ..report.wording import listed
from ..text import printable
from .events import CUTS, Cut, Origin
from .logs import RecordedJob, read_jobs
from .one_process import one_process_command
from .script import STOPPING, WARNINGS, ScriptEnd, handling, run_script, say

if TYPE_CHECKING:
    from ..judge.finding import Finding
    from .numbers import NumberKey

_GIVEN, _ONE_PROCESS, _RECUT, _AGAIN = "as given", "in one process", "in other batches", "as given again"
_NOTHING_TO_CUT = "every loader that evaluates also trains, so no batches could be cut differently"


@dataclass
class RerunOutcome:
    findings: dict[NumberKey, Finding] = field(default_factory=dict)
    """For the numbers of the first run."""
    notes: list[str] = field(default_factory=list)
    not_evaluation: set[NumberKey] = field(default_factory=set)
    """The numbers that are one rank's part of a value which the script also reports merged."""


@dataclass
class _FinishedRun:
    """A run that has ended, or that was not made."""

    logs: Path | None = None
    jobs: list[RecordedJob] = field(default_factory=list)
    failure: str = ""


class Reruns:
    def __init__(self, command: list[str], one_process: str | None) -> None:
        self._command = command
        self._one_process = one_process_command(command) if one_process is None else _parse(one_process)
        self._home = Path.cwd()
        self._input_start = _seek_input(0, os.SEEK_CUR)
        self._count = 4 if self._one_process else 3
        self._notes: list[str] = []
        self._warning = (
            "The script's files may be those of a rerun, in one process or in other batches. For the real "
            f"ones, run it again: {printable(shlex.join(command))}"
        )

    def announce(self) -> None:
        runs = (
            [_GIVEN, _ONE_PROCESS, f"{_ONE_PROCESS} and {_RECUT}"] if self._one_process else [_GIVEN, _RECUT]
        )
        times = "four" if self._one_process else "three"
        say(
            f"--rerun runs the script {times} times: {', '.join(runs)}, and {_AGAIN}. Whatever it writes, "
            f"uploads or logs happens {times} times. Press Ctrl-C if it must not."
        )
        say(f"run 1 of {self._count}, {_GIVEN}.")

    def run(
        self, logs: Path, jobs: list[RecordedJob], end: ScriptEnd, most_bytes: int, timeout: float | None
    ) -> RerunOutcome:
        """Make the other runs, given the first. Raise `KeyboardInterrupt` after SIGTERM or Ctrl-C."""
        from .comparing import Runs, compare_runs  # These import torch.
        from .judging import not_judged
        from .numbers import reported_numbers
        from .observed import ScriptRun

        numbers = reported_numbers(logs, jobs)
        if obstacle := self._obstacle(jobs, end, bool(numbers)):
            say(note := f"no rerun is made: {obstacle}.")
            findings = {number.key: not_judged(f"no rerun was made: {obstacle}") for number in numbers}
            return RerunOutcome(findings, [note[0].upper() + note[1:]])
        with TemporaryDirectory(prefix="metricbench-reruns-", ignore_cleanup_errors=True) as temporary:
            made = self._make_runs(
                _FinishedRun(logs, jobs), partial(self._make, Path(temporary), most_bytes, timeout)
            )
            given = ScriptRun(_GIVEN, jobs, numbers)
            others = {
                name: ScriptRun(
                    name, one.jobs, reported_numbers(one.logs, one.jobs) if one.logs else [], one.failure
                )
                for name, one in made.items()
            }
            compared = compare_runs(
                Runs(given, others.get(_ONE_PROCESS, given), others[_RECUT], others[_AGAIN])
            )
        return RerunOutcome(compared.findings, self._notes, compared.per_rank)

    def _obstacle(self, jobs: list[RecordedJob], end: ScriptEnd, has_numbers: bool) -> str:
        """Say why reruns could judge nothing, if the first run shows that."""
        if end.code or end.timed_out:
            return "the script has failed"
        if not has_numbers:
            return "the script has reported no evaluation number"
        if not _evaluates(jobs):
            return "no evaluation pass over a DataLoader was seen"
        if not self._one_process and (ranks := max(job.world_size for job in jobs)) > 1:
            return (
                f"the command starts {ranks} ranks. Say how to run it in one process, with --one-process CMD"
            )
        return ""

    def _make_runs(self, first: _FinishedRun, make: Callable[..., _FinishedRun]) -> dict[str, _FinishedRun]:
        """Make the last run whatever becomes of the others, and otherwise warn of the files."""
        from .cuts import plan_cuts  # It imports torch.

        made, command = {}, self._one_process or self._command
        harmless = (*WARNINGS, signal.SIGHUP, signal.SIGQUIT)
        try:
            with handling(STOPPING, _interrupt), handling(harmless, lambda _: None):
                if self._one_process:
                    first = made[_ONE_PROCESS] = make(2, _ONE_PROCESS, command, {})
                if not first.failure and (cuts := plan_cuts(first.jobs)):
                    made[_RECUT] = make(self._count - 1, _RECUT, command, cuts)
                else:
                    made[_RECUT] = _FinishedRun(failure=first.failure or _NOTHING_TO_CUT)
                    say(f"run {self._count - 1} of {self._count} is left out: {made[_RECUT].failure}.")
                made[_AGAIN] = make(self._count, _AGAIN, self._command, {})
        except BaseException:
            say(f"the reruns were stopped before the last had ended. {self._warning}")
            raise
        if failure := made[_AGAIN].failure:
            say(f"{failure}. {self._warning}")
            self._notes.append(f"The last run was not like the first: {failure}. {self._warning}")
        return made

    def _make(
        self,
        temporary: Path,
        most_bytes: int,
        timeout: float | None,
        number: int,
        name: str,
        command: list[str],
        cuts: dict[Origin, Cut],
    ) -> _FinishedRun:
        say(printable(f"run {number} of {self._count}, {name}: {shlex.join(command)}"))
        temporary.mkdir(exist_ok=True)  # The script may clear its temporary folder.
        logs = Path(mkdtemp(dir=temporary))
        if cuts:
            (logs / CUTS).write_bytes(pickle.dumps(cuts))
        _seek_input(self._input_start, os.SEEK_SET)
        try:
            end = run_script(command, logs, most_bytes, timeout, if_killed=self._warning)
        except UsageError as error:
            return _FinishedRun(failure=f"the run {name} could not start: {error}")
        with suppress(OSError):  # The script may have put another folder in the place of its own.
            os.chdir(self._home)
        if end.interrupted:
            raise KeyboardInterrupt
        if end.left_running:
            self._notes.append(f"The run {name} has left processes running: {listed(end.left_running, 20)}.")
        if failure := _failure(end):
            return _FinishedRun(failure=f"the run {name} {failure}")
        if not _evaluates(jobs := read_jobs(logs)):
            return _FinishedRun(failure=f"the run {name} did not evaluate")
        return _FinishedRun(logs, jobs)


def _evaluates(jobs: list[RecordedJob]) -> bool:
    return any("evaluation" in job.purposes.values() for job in jobs)


def _failure(end: ScriptEnd) -> str:
    if end.hang:
        return f"hung: {end.hang}"
    if end.timed_out:
        return "was killed at --timeout"
    if end.code:
        return f"failed with exit code {end.code}"
    return "got a signal, and may have ended early" if end.signalled else ""


def _parse(one_process: str) -> list[str]:
    example = 'Give a command, as in --one-process "python eval.py --devices 1".'
    try:
        words = shlex.split(one_process)
    except ValueError as error:
        raise UsageError(f"--one-process: {error}. {example}") from None
    if words and "=" in words[0]:  # It sets a variable first, as a shell allows.
        words.insert(0, "env")
    if not words or not shutil.which(words[0]):
        raise UsageError(f"--one-process: {one_process!r} names no program that can be run. {example}")
    return words


def _seek_input(offset: int, whence: int) -> int:
    """Move within standard input, if it is a file, so that each run can read what the first has."""
    with suppress(OSError):
        return os.lseek(0, offset, whence)
    return 0


def _interrupt(_: int) -> NoReturn:
    raise KeyboardInterrupt
