"""Writes one rank's log, within the bytes that all ranks share. No failure reaches the script."""

import fcntl
import os
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import RLock

from ..events import BUDGET, EVENTS, EVENTS_CUT_OFF, Blob, LogOpened, Origin, Stopped


class LogWriter:
    """Keeps the data of each metric in its own file, and that of all passes in one, whose key is None."""

    def __init__(self, logs: Path, rank: int, world_size: int, job: str) -> None:
        self.world_size = world_size
        self._budget = logs / BUDGET
        self._folder = logs / f"{os.getpid()}-{time.time_ns()}-{world_size}"  # The watcher reads the name.
        self._files: dict[Origin | None, Blob] = {}
        self._stopped: set[Origin | None] = set()
        self._failure = ""
        self._cut_off = False
        self._lock = RLock()
        with suppress(OSError):
            self._folder.mkdir()
        # A relative entry means the folder in which it was first used, which the script may have left.
        entries = (getattr(sys.path_importer_cache.get(entry), "path", entry) for entry in sys.path)
        import_path = [str(Path(working_folder(), entry)) for entry in entries]
        self.write(LogOpened(rank, world_size, job, time.time(), import_path))

    def is_recording(self, key: Origin | None) -> bool:
        if self._failure:
            self.stop(key, self._failure)
        return key not in self._stopped

    def put(self, key: Origin | None, data: bytes) -> Blob | None:
        """Store data, or return None. Past the limit, the recording that takes the most room is given up."""
        with self._lock:
            try:
                while self.is_recording(key) and not self._take(len(data)):
                    sizes = {other: whole.size for other, whole in self._files.items()}
                    sizes[key] = sizes.get(key, 0) + len(data)
                    self.stop(
                        max(sizes, key=sizes.__getitem__),
                        "the recording reached --max-gb, so part of it was dropped",
                    )
                return self._append(key, data) if self.is_recording(key) else None
            except OSError as error:
                self._give_up(error, key)
                return None

    def write(self, event: object) -> None:
        """Append an event. Events are small, and go on after their metric's data has stopped."""
        with self._lock:
            if self._cut_off:
                return
            try:
                _append_to(self._folder / EVENTS, pickle.dumps(event))
            except OSError as error:
                self._cut_off = True
                self._give_up(error)
                with suppress(OSError):
                    (self._folder / EVENTS).rename(self._folder / EVENTS_CUT_OFF)

    def stop(self, key: Origin | None, reason: str) -> None:
        """End the recording of a metric, or of the passes, and delete its data."""
        with self._lock:
            if key in self._stopped:
                return
            self._stopped.add(key)
            if whole := self._files.pop(key, None):
                with suppress(OSError):
                    Path(whole.file).unlink()
                    self._take(-whole.size)
            self.write(Stopped(key, reason))

    def _append(self, key: Origin | None, data: bytes) -> Blob:
        unused = self._folder / f"data-{len(self._files) + len(self._stopped)}"
        file, _, offset = self._files.get(key, (str(unused), 0, 0))
        self._files[key] = Blob(file, 0, offset + len(data))
        _append_to(Path(file), data)
        return Blob(file, offset, len(data))

    def _take(self, size: int) -> bool:
        """Take bytes from the shared budget, if it has them."""
        with self._budget.open("r+b", buffering=0) as file:
            with suppress(OSError):  # Some cluster file systems have no locks. The limit is then less exact.
                fcntl.flock(file, fcntl.LOCK_EX)
            left = int.from_bytes(file.read(8)) - size
            if left >= 0:
                os.pwrite(file.fileno(), left.to_bytes(8), 0)
            return left >= 0

    def _give_up(self, error: OSError, *keys: Origin | None) -> None:
        """Delete all data, since the script needs room for its own results."""
        self._failure = self._failure or f"the recording could not be written: {error.strerror}"
        for whole in self._files.values():
            with suppress(OSError):
                Path(whole.file).unlink()
        for key in (*self._files, *keys):
            self.stop(key, self._failure)


def working_folder() -> str:
    """Return this process's folder, or "" if the script has deleted it."""
    with suppress(OSError):
        return str(Path.cwd())
    return ""


def _append_to(file: Path, data: bytes) -> None:
    # No descriptor stays open, since scripts fork, and may close those that they do not know.
    with file.open("ab") as stream:
        stream.write(data)
