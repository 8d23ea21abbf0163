"""Carries out `--rerun`: runs the script in one process, then with other batches too, and last as given.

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
from ..report.wording import as_sentences, listed
from ..text import printable
from .events import CUTS, Cut, Origin
from .logs import RecordedJob, read_jobs
from .one_process import one_process_command
from .script import STOPPING, WARNINGS, ScriptEnd, handling, run_script, say

if TYPE_CHECKING:
    from ..judge.finding import Finding
    from .numbers import NumberKey

_GIVEN, _AGAIN = "with your command", "with your command again"
_ONE_PROCESS, _RECUT = "in one process", "with another batch size"
_NOTHING_TO_CUT = (
    "the audit could not change the batch size, because every evaluation loader is also used for training"
)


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
        self._recut = f"{_ONE_PROCESS} {_RECUT}" if self._one_process else _RECUT
        self._notes: list[str] = []
        self._warning = (
            "The script's output files may be those of a rerun, which had one process or another batch "
            f"size. To get the real ones, run it again: {printable(shlex.join(command))}"
        )

    def announce(self) -> None:
        times = "four" if self._one_process else "three"
        say(
            f"--rerun runs the script {times} times, so whatever it writes, uploads or logs happens {times} "
            "times. Press Ctrl-C now if that would do harm."
        )
        say(printable(f"run 1 of {self._count}, {_GIVEN}: {shlex.join(self._command)}"))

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
            say(note := f"the script was not run again, because {obstacle}.")
            findings = {number.key: not_judged(note) for number in numbers}
            return RerunOutcome(findings, [as_sentences(note)])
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
                Runs(given, others.get(_ONE_PROCESS, given), others[self._recut], others[_AGAIN])
            )
        return RerunOutcome(compared.findings, self._notes, compared.per_rank)

    def _obstacle(self, jobs: list[RecordedJob], end: ScriptEnd, has_numbers: bool) -> str:
        """Say why reruns could judge nothing, if the first run shows that."""
        if end.code or end.timed_out:
            return "it failed"
        if not has_numbers:
            return "it reported no evaluation number"
        if not _evaluates(jobs):
            return "the audit saw no evaluation loop over a DataLoader"
        if not self._one_process and (ranks := max(job.world_size for job in jobs)) > 1:
            return (
                f"the audit cannot tell how to make this command start one process instead of {ranks}. Give "
                "that command with --one-process CMD"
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
                    made[self._recut] = make(self._count - 1, self._recut, command, cuts)
                else:
                    made[self._recut] = _FinishedRun(failure=first.failure or _NOTHING_TO_CUT)
                    say(f"run {self._count - 1} of {self._count} is left out: {made[self._recut].failure}.")
                made[_AGAIN] = make(self._count, _AGAIN, self._command, {})
        except BaseException:
            say(f"the audit was stopped before its last run had ended. {self._warning}")
            raise
        if failure := made[_AGAIN].failure:
            say(f"{failure}. {self._warning}")
            self._notes.append(
                f"The last run should have restored the script's files, but {failure}. {self._warning}"
            )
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
        return "was killed because it took longer than --timeout"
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
