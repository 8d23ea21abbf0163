"""Carries out `metricbench audit`: runs the script, has its metrics judged, and stores and shows the run."""

import math
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console

from ..errors import UsageError, file_error
from ..store import Manifest, Records, Run, RunWriter, Verdict
from ..store.writer import check_free
from ..study import folders
from ..study.preload import start_fork_server
from ..study.run import conclude
from ..study.setup import current_commit
from .logs import read_jobs
from .script import ScriptEnd, run_script

RECORDING = "recording"
_NO_METRIC = (
    "No metric was seen. Those of torchmetrics, ignite and torcheval are recorded, and any object given to "
    "mb.audited; functions such as torchmetrics.functional's are not. The command's Python must be able to "
    "import metricbench, and must see the audit's PYTHONPATH: a launcher may add to that variable but not "
    "replace it, and -I, -E and -S hide it."
)


def run_audit(command: list[str], *, out: Path | None, max_gb: float, verbose: bool = False) -> Run:
    if not command:
        raise UsageError(
            "audit needs a command, as in `metricbench audit -- torchrun --nproc-per-node 2 eval.py`."
        )
    if not (math.isfinite(max_gb) and max_gb > 0):
        raise UsageError(f"--max-gb must be a number above 0, not {max_gb:g}.")
    is_new = out is None or not out.exists()
    folder, started = _claim_folder(out), datetime.now(UTC)
    recording = (folder / RECORDING).resolve()
    try:
        end = run_script(command, recording / "logs", int(max_gb * 1e9))
        print("metricbench: the command has ended. Replaying its metrics in one process.", file=sys.stderr)
        start_fork_server()  # Not earlier, since it would take a core from the script.
        from .results import judge_recording  # Imports torch.

        jobs = read_jobs(recording / "logs")
        results = judge_recording(recording, jobs, end)
    except BaseException:
        shutil.rmtree(recording, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir() if is_new else None
        raise
    shutil.rmtree(recording / "logs")

    verdicts = [
        Verdict(
            metric=place,
            impl=kind,
            contender=kind,
            world_size=size,
            scenario="audit",
            oracle="one-process",
            compute=number,
            **asdict(ruling),
        )
        for (kind, place), rulings in results.rulings.items()
        for number, (size, ruling) in enumerate(rulings, 1)
    ]
    notes = [*results.notes, *[_NO_METRIC] * (not verdicts)]
    if any(recording.iterdir()):
        verify = shlex.join(["metricbench", "verify", "--plugin", str(folder / RECORDING)])
        notes.append(f"To put the script's metrics and batches through every scenario: {verify}")
    else:
        recording.rmdir()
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
    with RunWriter.create(folder, manifest) as writer:
        writer.append(Records(verdicts))
        writer.finish("finished", notes)
    return conclude(folder, Console(), None, verbose=verbose)


def _claim_folder(out: Path | None) -> Path:
    """Make the folder of the logs. That also keeps out a second audit until this one's run is stored."""
    if out:
        check_free(out)
    folder = out or folders.new_folder("audit")
    try:
        (folder / RECORDING).mkdir(parents=True)
        (folder / RECORDING / "logs").mkdir()
    except FileExistsError:
        raise UsageError(f"{folder}: already holds {RECORDING}. Choose another --out.") from None
    except OSError as error:
        raise file_error(folder, "cannot be written", error, "Choose another --out.") from None
    return folder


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
