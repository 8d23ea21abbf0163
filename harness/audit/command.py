"""Carries out `metricbench audit`: runs the script, has its metrics judged, and stores and shows the run."""

import math
import os
import shlex
import shutil
import signal
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from rich.console import Console

from ..errors import UsageError
from ..libraries import LIBRARIES
from ..report.wording import listed
from ..store import Manifest, Records, Run, RunWriter, Verdict
from ..store.writer import check_free
from ..study import folders
from ..study.preload import start_fork_server
from ..study.run import conclude
from ..study.setup import current_commit
from ..text import printable
from .events import BUDGET, CATALOGUE_PLUGIN
from .logs import read_jobs
from .script import WARNINGS, ScriptEnd, handling, run_script, say

RECORDING = "recording"
_NO_METRIC = (
    f"No metric was seen. Those of {listed([one.name for one in LIBRARIES if one.watched])} are recorded, "
    "and any object given to mb.audited; metrics that are functions are not. The command's Python must be "
    "able to import metricbench, and must see the audit's PYTHONPATH: a launcher may add to that variable "
    "but not replace it, and -I, -E and -S hide it. Ranks on other machines need a TMPDIR that this one "
    "shares."
)
_LOGS_DELETED = (
    "The recording was deleted while the command ran. Set TMPDIR to a folder that the command leaves alone."
)
_TASK_COUNTS = {
    "SLURM_STEP_NUM_TASKS": "srun",
    "LOCAL_WORLD_SIZE": "torchrun",
    "OMPI_COMM_WORLD_SIZE": "mpirun",
}
"""The variable in which each launcher tells a process how many it has started."""


def run_audit(command: list[str], *, out: Path | None, max_gb: float, verbose: bool = False) -> Run:
    if not command:
        raise UsageError(
            "audit needs a command, as in `metricbench audit -- torchrun --nproc-per-node 2 eval.py`."
        )
    if not (math.isfinite(max_gb) and max_gb > 0):
        raise UsageError(f"--max-gb must be a number above 0, not {max_gb:g}.")
    _refuse_one_audit_a_task(command)
    if out:
        _check_out(out)
    home, started = Path.cwd(), datetime.now(UTC)
    # The run's folder is made last, since the script may list, make or clear the folders around it.
    with TemporaryDirectory(prefix="metricbench-audit-", ignore_cleanup_errors=True) as temporary:
        logs = Path(temporary)
        end = run_script(command, logs, int(max_gb * 1e9))
        notes = []
        if end.left_running:
            notes.append(f"The command has left these processes running: {listed(end.left_running, 20)}.")
            say(printable(notes[-1]))
        if end.interrupted:
            raise KeyboardInterrupt
        if not (logs / BUDGET).exists():
            notes.append(_LOGS_DELETED)
        # The script may have removed this folder, or put another in its place.
        os.chdir(next(folder for folder in (home, *home.parents) if folder.is_dir()))
        say("the command has ended. Replaying its metrics in one process.")
        with handling(WARNINGS, lambda _: None):
            folder = _judge_and_store(command, end, logs, out, max_gb, started, notes)
    return conclude(folder, Console(), None, verbose=verbose)


def _judge_and_store(
    command: list[str],
    end: ScriptEnd,
    logs: Path,
    out: Path | None,
    max_gb: float,
    started: datetime,
    notes: list[str],
) -> Path:
    start_fork_server()  # Not earlier, since it would take a core from the script.
    from .results import judge_recording  # Imports torch.

    jobs, recording = read_jobs(logs), logs / RECORDING
    results = judge_recording(logs, jobs, end, recording)
    verdicts = [
        Verdict(
            metric=place,
            impl=kind,
            contender=kind,
            world_size=size,
            scenario="audit",
            oracle="one-process",
            compute=number,
            **finding.verdict_fields(),
        )
        for (kind, place), findings in results.findings.items()
        for number, (size, finding) in enumerate(findings, 1)
    ]
    notes = [*notes, *results.notes]
    if not verdicts and _LOGS_DELETED not in notes:
        notes.append(_NO_METRIC)
    if end.code:
        verdicts.append(_failure(command, end, max((job.world_size for job in jobs), default=1)))
    manifest = Manifest(
        kind="audit",
        name="audit",
        command=["metricbench", "audit", "--max-gb", f"{max_gb:g}", "--", *command],
        config={"max_gb": max_gb},
        seed=0,
        started=started,
        environment=results.environment,
        commit=current_commit(),
        costs=results.costs,
    )
    with _create_run(out, manifest) as writer:
        if recording.exists():
            shutil.move(recording, writer.folder / RECORDING)
            notes += _next_commands(writer.folder / RECORDING)
        writer.append(Records(verdicts))
        writer.finish("finished", notes)
    return writer.folder


def _refuse_one_audit_a_task(command: list[str]) -> None:
    """Raise if a launcher has started this audit beside others, each of which would see one rank only."""
    for variable, launcher in _TASK_COUNTS.items():
        # Under `srun --pty`, one task is the user's shell and the others do nothing.
        if (tasks := os.environ.get(variable, "1")) != "1" and "SLURM_PTY_PORT" not in os.environ:
            raise UsageError(
                f"{launcher} has started {tasks} audits ({variable}={tasks}), and each would see one rank "
                f"only. Put {launcher} after `--`: metricbench audit -- {launcher} ... {shlex.join(command)}"
            )


def _check_out(out: Path) -> None:
    """Raise `UsageError` if a run cannot be stored in this folder. It creates nothing."""
    check_free(out)
    if (out / RECORDING).exists():
        raise UsageError(f"{out}: already holds {RECORDING}. Choose another --out.")
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{out}: cannot be written: {nearest} is no writable folder. Choose another --out.")


def _create_run(out: Path | None, manifest: Manifest) -> RunWriter:
    """Start the run's folder. If the script has taken its place, use another, so that nothing is lost."""
    if out:
        try:
            _check_out(out)
            return RunWriter.create(out, manifest)
        except UsageError as error:
            say(f"the run is stored elsewhere. {printable(str(error))}")
    with suppress(UsageError):
        return RunWriter.create(folders.new_folder("audit"), manifest)
    return RunWriter.create(Path(mkdtemp(prefix="metricbench-audit-")), manifest)


def _next_commands(recording: Path) -> list[str]:
    plugins = ["--plugin", str(recording)]
    verify, beside = shlex.join(["metricbench", "verify", *plugins]), ""
    if (recording / CATALOGUE_PLUGIN).exists():
        plugins += ["--plugin", str(recording / CATALOGUE_PLUGIN)]
        beside = ", beside the catalogue's implementations"
    return [
        f"To put the script's metrics and batches through every scenario: {verify}",
        f"To time them on those batches{beside}: {shlex.join(['metricbench', 'run', *plugins])}",
    ]


def _failure(command: list[str], end: ScriptEnd, world_size: int) -> Verdict:
    how = (
        f"exited with code {end.code}"
        if end.code > 0
        else f"was ended by a signal: {signal.strsignal(-end.code)}"
    )
    return Verdict(
        metric=Path(command[0]).name,
        impl="the script",
        contender="the script",
        world_size=world_size,
        scenario="audit",
        oracle="one-process",
        status="error" if end.code > 0 else "crash",
        reason=f"`{shlex.join(command)}` {how}",
    )
