"""Reads runs of format 1, whose journal names the finished tasks but does not count their records."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..store import Run
from ..store.journal import count_records
from ..store.losses import TaskStates, check_tasks
from ..store.records import JOURNAL

_UNCOUNTED = (
    "This run is of format 1, which did not count its records, so its completeness cannot be checked."
)


def read_run(read: Callable[[str | os.PathLike[str]], Run], path: str | os.PathLike[str]) -> Run:
    run = read(path)
    if run.manifest.format_version != 1:
        return run
    present, finished = count_records(run.records, run.manifest), run.manifest.state == "finished"
    names = [*_journal(run.path / JOURNAL), *(present if finished else ())]
    tasks = check_tasks(run.path, run.manifest, run.records, {name: present[name] for name in names})
    # A run that has finished wrote only whole lines. Nothing tells which tasks' lines came after the tear.
    if finished and (torn := [name for name in run.records.by_file() if _is_torn(run.path / name)]):
        tasks = TaskStates(lost_records=list(dict.fromkeys(names)) or torn)
    manifest = run.manifest.model_copy(update={"notes": [*run.manifest.notes, _UNCOUNTED]})
    return replace(run, manifest=manifest, tasks=tasks)


def _journal(file: Path) -> list[str]:
    tasks = []
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError):
            tasks.append(json.loads(line))
    return [task for task in tasks if isinstance(task, str)]


def _is_torn(file: Path) -> bool:
    return file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
