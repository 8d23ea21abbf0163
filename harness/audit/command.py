"""Carries out `metricbench audit`: runs the script, has its numbers judged, and stores and shows the run."""

import math
import os
import shlex
import shutil
import signal
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from rich.console import Console

from ..errors import UsageError
from ..judge.finding import Finding
from ..report.tables.audit import WAYS_OUT
from ..report.wording import COMMAND_FOLLOWS, as_sentences, listed
from ..store import Manifest, Records, Run, RunWriter
from ..store.verdict import NOT_JUDGED
from ..store.writer import check_free
from ..study import folders
from ..study.preload import start_fork_server
from ..study.run import conclude
from ..study.setup import current_commit
from ..text import printable
from .events import BUDGET, CATALOGUE_PLUGIN
from .logs import RecordedJob, read_jobs
from .reruns import RerunOutcome, Reruns
from .script import WARNINGS, ScriptEnd, handling, run_script, say

RECORDING = "recording"
_NOTHING_SEEN = (
    "The audit saw no DataLoader, process group or metric, so it may not have reached the script. The "
    "script's Python must be able to import metricbench, and must get the PYTHONPATH that the audit sets. A "
    "launcher may add to that variable but must not replace it, and Python's options -I, -E and -S hide it. "
    "Ranks on other machines need a TMPDIR that they share with this one."
)
_NO_NUMBER = (
    "The script did not print or log a number after an evaluation loop. The audit takes a number that is "
    "printed inside the loop for a progress value, and it does not read the files that the script writes."
)
_LOGS_DELETED = (
    "The audit's temporary files were deleted while the command ran, so nothing could be judged. Set TMPDIR "
    "to a folder that the command leaves alone."
)
_TASKS = {
    "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    "torchrun": ("LOCAL_WORLD_SIZE", "LOCAL_RANK"),
    "mpirun": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
}
"""The variables in which each launcher tells a process how many it has started, and which it is."""


@dataclass(frozen=True)
class AuditOptions:
    max_gb: float = 4
    rerun: bool = False
    one_process: str | None = None
    timeout: float | None = None
    allow: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for flag, value in (("--max-gb", self.max_gb), ("--timeout", self.timeout)):
            if value is not None and not (math.isfinite(value) and value > 0):
                raise UsageError(f"{flag} must be a number above 0, not {value:g}.")
        if self.one_process is not None and not self.rerun:
            raise UsageError(
                "--one-process says how --rerun should start the script in one process, so it has no use "
                "alone. Add --rerun, or leave --one-process out."
            )
        for cause in self.allow:
            if cause not in (known := [*WAYS_OUT, NOT_JUDGED]):
                raise UsageError(f"--allow {cause}: no such cause. Choose from {', '.join(known)}.")

    def flags(self) -> list[str]:
        words = ["--max-gb", f"{self.max_gb:g}"]
        if self.rerun:
            words.append("--rerun")
        if self.one_process:
            words += ["--one-process", self.one_process]
        if self.timeout:
            words += ["--timeout", f"{self.timeout:g}"]
        return words + [word for cause in self.allow for word in ("--allow", cause)]


@dataclass
class _Audit:
    """What is known once the script has ended."""

    command: list[str]
    options: AuditOptions
    started: datetime
    logs: Path
    end: ScriptEnd
    jobs: list[RecordedJob]
    reruns: RerunOutcome | None
    notes: list[str]


def run_audit(command: list[str], options: AuditOptions, *, out: Path | None, verbose: bool = False) -> Run:
    if not command:
        raise UsageError(
            "audit needs a command, as in `metricbench audit -- torchrun --nproc-per-node 2 eval.py`."
        )
    _refuse_one_audit_a_task(command)
    reruns = Reruns(command, options.one_process) if options.rerun else None
    if out:
        _check_out(out)
    home, started = Path.cwd(), datetime.now(UTC)
    # The run's folder is made last, since the script may list, make or clear the folders around it.
    with TemporaryDirectory(prefix="metricbench-audit-", ignore_cleanup_errors=True) as temporary:
        logs, most_bytes = Path(temporary), int(options.max_gb * 1e9)
        if reruns:
            reruns.announce()
        end = run_script(command, logs, most_bytes, options.timeout)
        notes = []
        if end.left_running:
            notes.append(
                "The command has ended, but these processes that it started are still running: "
                f"{listed(end.left_running, 20)}."
            )
            say(printable(notes[-1]))
        if end.interrupted:
            raise KeyboardInterrupt
        if not (logs / BUDGET).exists():
            notes.append(_LOGS_DELETED)
        _return_to(home)
        jobs = read_jobs(logs)
        outcome = reruns.run(logs, jobs, end, most_bytes, options.timeout) if reruns else None
        _return_to(home)
        say("the command has ended, and the audit is now judging its numbers.")
        with handling(WARNINGS, lambda _: None):
            folder = _judge_and_store(_Audit(command, options, started, logs, end, jobs, outcome, notes), out)
    return conclude(folder, Console(), None, verbose=verbose)


def _return_to(home: Path) -> None:
    """Enter this folder anew, or the nearest above it. The script may have removed or replaced it."""
    os.chdir(next(folder for folder in (home, *home.parents) if folder.is_dir()))


def _judge_and_store(audit: _Audit, out: Path | None) -> Path:
    jobs, options, reruns, recording = audit.jobs, audit.options, audit.reruns, audit.logs / RECORDING
    if any(log.times for job in jobs for log in job.ranks.values()):
        start_fork_server()  # Not earlier, since it would take a core from the script.
    from . import verdicts as verdict_rules  # These import torch.
    from .numbers import numbers_after_evaluations
    from .pass_facts import describe_passes
    from .results import judge_recording

    left_out = reruns.not_evaluation if reruns else set()
    reported = [one for one in numbers_after_evaluations(audit.logs, jobs) if one.key not in left_out]
    numbers = [one for one in reported if not one.of_training]
    results = judge_recording(audit.logs, jobs, reported, audit.end, recording)
    verdicts = [
        *verdict_rules.of_computed_values(results.findings),
        *verdict_rules.of_reported_numbers(jobs, numbers, results.matches, reruns.findings if reruns else {}),
    ]
    notes = [*audit.notes, *describe_passes(jobs), *(reruns.notes if reruns else []), *results.notes]
    if not verdicts and _LOGS_DELETED not in notes:
        notes.append(_NO_NUMBER if jobs else _NOTHING_SEEN)
    if failure := _failure(audit.command, audit.end, options.timeout):
        size = max((job.world_size for job in jobs), default=1)
        verdicts.append(verdict_rules.verdict("the script", Path(audit.command[0]).name, size, failure))
    verdicts = verdict_rules.with_allowed(verdicts, options.allow)
    manifest = Manifest(
        kind="audit",
        name="audit",
        command=["metricbench", "audit", *options.flags(), "--", *audit.command],
        config=asdict(options),
        seed=0,
        started=audit.started,
        environment=results.environment,
        commit=current_commit(),
        costs=results.costs,
        exit_code=verdict_rules.exit_code(verdicts, options.allow),
    )
    with _create_run(out, manifest) as writer:
        if recording.exists():
            shutil.move(recording, writer.folder / RECORDING)
            notes += _next_commands(writer.folder / RECORDING, results.fusable)
        writer.append(Records(verdicts))
        writer.finish("finished", notes)
    return writer.folder


def _refuse_one_audit_a_task(command: list[str]) -> None:
    """Raise if a launcher has started this audit beside others, each of which would see one rank only."""
    for launcher, (variable, place) in _TASKS.items():
        tasks = os.environ.get(variable, "1") if place in os.environ else "1"
        # Under `srun --pty`, one task is the user's shell and the others do nothing.
        if tasks != "1" and "SLURM_PTY_PORT" not in os.environ:
            raise UsageError(
                f"{launcher} has started {tasks} audits ({variable}={tasks}), and each would see one rank "
                f"only. Put {launcher} after `--`: metricbench audit -- {launcher} ... {shlex.join(command)}"
            )


def _check_out(out: Path) -> None:
    """Raise `UsageError` if a run cannot be stored in this folder. It creates nothing."""
    check_free(out)
    if (out / RECORDING).exists():
        raise UsageError(
            f"{out}: already holds a folder named {RECORDING}, which the audit needs for its own. Choose "
            "another --out."
        )
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(
            f"{out}: cannot be written, because {nearest} is not a writable folder. Choose another --out."
        )


def _create_run(out: Path | None, manifest: Manifest) -> RunWriter:
    """Start the run's folder. If the script has taken its place, use another, so that nothing is lost."""
    if out:
        try:
            _check_out(out)
            return RunWriter.create(out, manifest)
        except UsageError as error:
            say(
                "the audit's results go to another folder, because --out can no longer be used. "
                f"{printable(str(error))}"
            )
    with suppress(UsageError):
        return RunWriter.create(folders.new_folder("audit"), manifest)
    return RunWriter.create(Path(mkdtemp(prefix="metricbench-audit-")), manifest)


def _next_commands(recording: Path, fusable: list[str]) -> list[str]:
    def note(text: str, *words: str) -> str:
        return f"{text}:{COMMAND_FOLLOWS}{shlex.join(['metricbench', *words])}"

    plugins, beside = ["--plugin", str(recording)], ""
    test = "To test the script's metrics on their recorded batches, with uneven shards, empty ranks and more"
    notes = [note(test, "verify", *plugins)]
    if (recording / CATALOGUE_PLUGIN).exists():
        plugins += ["--plugin", str(recording / CATALOGUE_PLUGIN)]
        beside = ", and compare them with other implementations"
    notes.append(note(f"To time them on those batches{beside}", "run", *plugins))
    if fusable:
        text = f"mb.fuse(metric) can move {listed(fusable, 6)} to a fused kernel. To measure only that gain"
        only = ["--impl", "recorded", "--impl", "torchmetrics-fused", "--world-size", "1"]
        notes.append(note(text, "run", *plugins, *only))
    return notes


def _failure(command: list[str], end: ScriptEnd, timeout: float | None) -> Finding | None:
    quoted = f"`{shlex.join(command)}`"
    if end.hang:
        return Finding("hang", reason=f"No rank could go on: {end.hang}.", cause="hang")
    if end.timed_out:
        killed = f"{quoted} was killed after the {timeout:g} s of --timeout"
        return Finding("error", reason=as_sentences(killed, end.standing and f"at that time, {end.standing}"))
    if end.code > 0:
        return Finding("error", reason=f"{quoted} exited with code {end.code}")
    if end.code < 0:
        return Finding("crash", reason=f"{quoted} was ended by a signal: {signal.strsignal(-end.code)}")
    return None
