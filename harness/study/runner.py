"""Works through the tasks of a plan, and stores each as it ends."""

import threading
from collections.abc import Collection, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from rich.console import Console

from ..analysis import allowances
from ..errors import MachineFault, machine_fault_behind, machine_fault_in
from ..store import Records, RunWriter, load
from .capacity import profilers, verifiers, with_spares
from .progress import Progress
from .setup import Setup
from .tasks import Passed, Task, stages


def execute(setup: Setup, writer: RunWriter, console: Console, *, verbose: bool = False) -> str | None:
    """Do the remaining tasks. If the machine fails, mark the run as interrupted and return the reason."""
    try:
        work(setup, writer, console, verbose=verbose)
        verdicts = load(writer.folder).records.verdicts
        writer.finish("finished", allowances.stale(setup.request.config.allow_failures, verdicts))
    except BaseException as error:
        with suppress(OSError):
            writer.finish("interrupted")
        if fault := str(error) if isinstance(error, OSError) else machine_fault_behind(error):
            return fault
        raise
    return None


def work(setup: Setup, writer: RunWriter, console: Console, *, verbose: bool = False) -> None:
    """Do the plan's remaining tasks, and leave the run open for more."""
    cancellable = replace(setup, launcher=setup.launcher.replace(cancelled=threading.Event()))
    with with_spares([cancellable]) as (prepared,):
        _work(prepared, writer, console, verbose)


def mark_allowed(records: Records, patterns: list[str], causes: Collection[str] = ()) -> Records:
    verdicts = [
        one.model_copy(update={"allowed": one.cause in causes or allowances.is_allowed(patterns, one)})
        for one in records.verdicts
    ]
    return replace(records, verdicts=verdicts)


def _work(setup: Setup, writer: RunWriter, console: Console, verbose: bool) -> None:
    passed = _passed(load(writer.folder).records)
    pending = stages(setup, writer.done(), passed)
    with Progress([task for stage in pending for task in stage], console, verbose=verbose) as progress:
        for stage in filter(None, pending):
            if (at_once := _tasks_at_once(setup, stage[0].stage)) > 1:
                ended = _side_by_side(stage, progress, at_once, setup.launcher.cancelled)
            else:
                ended = ((task, _start(task, progress)) for task in stage)
            with closing(ended):
                for task, records in ended:
                    allowed = setup.request.config.allow_failures, setup.allowed_causes
                    writer.append(mark_allowed(records, *allowed), task.keys)
                    passed |= _passed(records)
                    progress.finish(task)


def _tasks_at_once(setup: Setup, stage: str) -> int:
    return verifiers(setup) if stage == "verifying" else profilers(setup) if stage == "profiling" else 1


def _start(task: Task, progress: Progress) -> Records:
    progress.show(task)
    try:
        records = task.run(partial(progress.show, task))
        _require_sound_machine(records)
    except MachineFault as fault:
        raise MachineFault(f"{fault} (while {task.stage} {task.title})") from fault
    return records


def _require_sound_machine(records: Records) -> None:
    """Raise a fault of the machine that a rank has caught and passed on as a reason, as for a skip."""
    texts = [*(one.reason for one in records.verdicts), *(one.note for one in records.profiles)]
    if fault := machine_fault_in("\n".join(texts)):
        raise MachineFault(fault)


def _side_by_side(
    tasks: list[Task], progress: Progress, at_once: int, cancelled: threading.Event
) -> Generator[tuple[Task, Records], None, None]:
    """Run untimed tasks in threads."""
    pool = ThreadPoolExecutor(at_once)
    try:
        futures = {pool.submit(_start, task, progress): task for task in tasks}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    except BaseException:
        cancelled.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _passed(records: Records) -> Passed:
    return {(one.case, one.contender) for one in records.verdicts if one.case and one.status == "pass"}
