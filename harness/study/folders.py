"""Chooses the folder of a run: a new one, or the one that `--resume` continues."""

import re
from datetime import datetime
from itertools import count
from pathlib import Path

from ..errors import UsageError, file_error
from ..store import Manifest, RunWriter, file_name
from ..store.records import MANIFEST
from ..store.run import read_manifest
from .inventory import changed_files

RESULTS = Path("results")


def new_folder(name: str) -> Path:
    """Create `results/<time>-<name>`. Runs that start in the same second get different folders."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        numbered = f"{stem}.{attempt}" if attempt > 1 else stem
        folder = RESULTS / f"{numbered}-{file_name(name)}"
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not folder.is_dir():
                raise file_error(folder, "cannot be made", error, "Choose one with --out.") from None
    return folder


def folder_to_resume(out: Path | None, name: str) -> Path:
    """Return `out`, or else the latest run of the config `name`. Raise if that folder holds no run."""
    folder = out or _latest(name)
    read_manifest(folder)
    return folder


def _latest(name: str) -> Path:
    pattern = re.compile(rf"(\d{{8}}-\d{{6}})(?:\.(\d+))?-{re.escape(file_name(name))}")
    runs = {
        (made[1], int(made[2] or 1)): file.parent
        for file in RESULTS.glob(f"*/{MANIFEST}")
        if (made := pattern.fullmatch(file.parent.name))
    }
    if not runs:
        raise UsageError(f'--resume: {RESULTS}/ has no run of "{name}". Name its folder with --out.')
    return runs[max(runs)]


def resume(folder: Path, asked: Manifest) -> RunWriter:
    """Reopen a run for writing, unless what it was asked to do has changed."""
    require_unchanged(folder, stored := read_manifest(folder), asked)
    return RunWriter.reopen(folder, stored)


def require_unchanged(folder: Path, stored: Manifest, asked: Manifest) -> None:
    """Refuse to resume if the command, the config, the code, the machine or the plan has changed."""
    asked = asked.as_stored()
    config = [key for key in stored.config | asked.config if stored.config.get(key) != asked.config.get(key)]
    before, now = (
        {**one.model_dump(exclude={"versions", "memory_bytes"}), **one.versions}
        for one in (stored.environment, asked.environment)
    )
    changes: dict[str, list[str]] = {
        "the command": [stored.kind] if stored.kind != asked.kind else [],
        "the config or its flags": config,
        "the code or data under test": changed_files(stored.sources, asked.sources),
        "the machine": [key for key in before | now if before.get(key) != now.get(key)],
        "the plan": ["cases"] if stored.cases != asked.cases else [],
    }
    for what, parts in changes.items():
        if parts:
            raise UsageError(
                f"{folder}: cannot be resumed, because {what} changed since it started ({', '.join(parts)}). "
                "Undo the change, or start a new run."
            )
