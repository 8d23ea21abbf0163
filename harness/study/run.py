"""Carries out a whole `run` or `verify`, from the request to the report."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from ..config import Request
from ..errors import MachineFault, UsageError, machine_fault_behind
from ..plugins.sources import Sources
from ..report.escape import printable
from ..store import Run, RunWriter, load
from ..store.writer import check_free
from . import folders
from .plan import Kind
from .preload import start_fork_server
from .setup import Setup, set_up

if TYPE_CHECKING:
    from ..launch.cluster import Cluster


def run_study(
    request: Request,
    kind: Kind,
    *,
    out: Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    verbose: bool = False,
    cluster: Cluster | None = None,
    sources: Sources | None = None,
    check: Callable[[Setup], None] | None = None,
) -> Run:
    """Run the study and report on it. After Ctrl-C, report what was finished, and then raise again.

    `check` is a further check of the user's input. It is made before anything is stored.
    """
    if resume:
        out = folders.folder_to_resume(out, request.name)
    elif out is not None:
        check_free(out)
    start_fork_server()
    # These import torch and matplotlib, while the fork server imports more.
    import_module("..report.figures", __package__)
    from .runner import execute

    setup = set_up(request, kind, sources, cluster=cluster)
    if check:
        check(setup)
    folder = out or folders.new_folder(request.name)
    console, status = Console(quiet=quiet), Console(stderr=True, quiet=quiet)
    try:
        with (folders.resume if resume else RunWriter.create)(folder, setup.manifest) as writer:
            trouble = execute(setup, writer, status, verbose=verbose)
    except KeyboardInterrupt:
        conclude(folder, console, "it was interrupted", verbose=verbose)
        raise
    finally:
        if cluster:
            cluster.close()
    return conclude(folder, console, trouble, verbose=verbose)


def conclude(folder: Path, console: Console, trouble: str | None, *, verbose: bool = False) -> Run:
    """Show a stored run and draw its report. `trouble` says why it stopped early, if it did."""
    run = load(folder)
    try:
        _show_and_draw(run, console, trouble, verbose)
    except Exception as error:
        fault = machine_fault_behind(error)
        if fault and not trouble:
            raise MachineFault(
                f"the results are whole in {folder}, but their report cannot be drawn: {fault}. "
                "Once that is fixed, `metricbench report` or --resume draws it"
            ) from error
        # A full disk must not hide why the run stopped.
        if not (trouble and (fault or isinstance(error, OSError | UsageError))):
            raise
    return run


def _show_and_draw(run: Run, console: Console, trouble: str | None, verbose: bool) -> None:
    from .. import report
    from ..report import terminal

    lines = [f"Results: {run.path}"]
    if trouble:
        lines.insert(0, f"The run stopped early: {trouble}. To finish it, repeat the command with --resume.")
    try:
        terminal.show(run, console, verbose=verbose)
        for line in lines:
            console.print(Text(printable(line)), soft_wrap=True)
    finally:  # Drawn also when the output's reader has gone.
        console.print(Text(printable(f"Report:  {report.write([run])}")), soft_wrap=True)
