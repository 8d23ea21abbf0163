"""Reads the memory and cores that a container or a SLURM job allows, and tests for what has run out."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOM_BYTES = 4 << 20


def memory_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the job's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for folder in _folders(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def usable_cores(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _folders(root):
        with suppress(OSError, ValueError):
            quota, period = map(int, (folder / "cpu.max").read_text().split())
            limits.append(max(1, quota // period))
    return min(limits)


def find_shortages() -> list[str]:
    """Try to write a temporary file and to start a thread, and describe each attempt that fails.

    A failed job is followed by this test, since a library that meets a full disk may crash or raise anything.
    """
    shortages = []
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_ROOM_BYTES))
    except OSError as error:
        folder = tempfile.gettempdir()
        shortages.append(f"the temporary folder {folder} (TMPDIR) cannot be written: {error.strerror}")
    try:
        thread = threading.Thread()
        thread.start()
        thread.join()
    except RuntimeError:
        shortages.append("the machine allows no more processes or threads")
    return shortages


def _folders(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's control groups and of their parents, whose limits hold too."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            path = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents))
