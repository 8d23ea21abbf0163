"""Linux's own ways to track processes. On other systems, orphans and threads are not seen."""

import ctypes
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KILL_ROUNDS = 30


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Become the parent of orphaned descendants, so that a process which a plug-in detached can be found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    """Kill every process below this one, and wait for each. One that may not be killed is left."""
    for _ in range(_KILL_ROUNDS):  # A process may start another as it is being killed.
        if not (processes := psutil.Process().children(recursive=True)):
            return
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)


def runnable_threads(pid: int) -> list[bytes]:
    """Name the threads that use or wait for a core or the disk. One that waits uses no CPU, yet works."""
    names = []
    for thread in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(OSError, IndexError):
            name, _, fields = thread.read_bytes().partition(b"(")[2].rpartition(b")")
            if fields.split()[0] in (b"R", b"D"):
                names.append(name)
    return names


def wakes_and_writes(pid: int) -> tuple[int, int]:
    """Count how often the main thread has slept and woken, and how often any thread has written or sent."""
    with suppress(psutil.Error, OSError, AttributeError):
        process = psutil.Process(pid)
        return process.num_ctx_switches().voluntary, process.io_counters().write_count
    return 0, 0


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
