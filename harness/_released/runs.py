"""Reads the runs of released versions.

They do not say which implementations are variants of which. And in format 1, the journal names the finished
tasks but does not count their records.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..store import Case, Contender, Run
from ..store.journal import count_records
from ..store.losses import TaskStates, check_tasks
from ..store.records import JOURNAL

_UNCOUNTED = (
    "This run is of format 1, which did not count its records, so its completeness cannot be checked."
)
_LIBRARY_VARIANTS = {
    "torchmetrics-novalidate": "torchmetrics",
    "ignite-device": "ignite",
    "ignite-matrix": "ignite",
    "ignite-mixed": "ignite",
}
_WRAPPERS = ("module", "torchmetrics-fused")
_WRAPPED = {"cpu": ("custom-cpu", "cpu-tensor"), "cuda": ("custom-cuda", "gpu-tensor")}


def read_run(read: Callable[[str | os.PathLike[str]], Run], path: str | os.PathLike[str]) -> Run:
    run = read(path)
    cases = [_with_row_names(_with_variants(case)) for case in run.manifest.cases]
    run = replace(run, manifest=run.manifest.model_copy(update={"cases": cases}))
    return _count_tasks(run) if run.manifest.format_version == 1 else run


def _with_row_names(case: Case) -> Case:
    """Name the rows of the shipped metrics whose rows had a shape."""
    if "row_name" in case.model_fields_set or not case.shape:
        return case
    from ..catalog import DEFINITIONS

    if case.metric.name not in ("iou", "psnr", "perplexity", "token_accuracy"):
        return case
    row, item = DEFINITIONS[case.metric.name].kind.row_names(case.dims)
    return case.model_copy(update={"row_name": row, "item_name": item})


def _with_variants(case: Case) -> Case:
    """Tell the variants by their shipped names. Under a metric of the user's own, a name says nothing."""
    if all("variant_of" in one.model_fields_set for one in case.contenders):
        return case
    from ..catalog import DEFINITIONS

    if case.metric.name not in DEFINITIONS or case.oracle != "reference":
        return case
    present = {one.impl for one in case.contenders}

    def originals(contender: Contender) -> tuple[str, ...]:
        if contender.replaces_shipped:
            return ()
        if contender.impl in _WRAPPERS:
            return tuple(name for name in _WRAPPED.get(case.device, ()) if name in present)
        return (_LIBRARY_VARIANTS[contender.impl],) if contender.impl in _LIBRARY_VARIANTS else ()

    contenders = tuple(one.model_copy(update={"variant_of": originals(one)}) for one in case.contenders)
    return case.model_copy(update={"contenders": contenders})


def _count_tasks(run: Run) -> Run:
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
