"""Logs the files that one side's ranks use. It is written as they go, so a rank that dies loses nothing."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from ..launch.module_paths import in_standard_library, is_installed, module_files
from .path_map import HARNESS

How = Literal["preloaded", "imported", "run", "read", "missing"]
"""`preloaded` is imported by the fork server, `run` is loaded by path, and `missing` is a failed import."""

_WRITING = os.O_WRONLY | os.O_CREAT
_NOT_DATA = re.compile(r"\.pyc$|\.(egg|dist)-info/|^/(proc|sys|dev)/|\0")


class Use(NamedTuple):
    how: How
    file: Path
    module: str


class FileLog:
    """All ranks of a side append to one file, and the supervisor reads it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: set[tuple[How, str, str]] = set()

    def add(self, how: How, file: str, module: str = "") -> None:
        if (entry := (how, file, module)) in self._written:
            return
        self._written.add(entry)
        if not in_standard_library(file) and not file.startswith(f"{HARNESS}/"):
            with self._path.open("a") as stream:
                stream.write(json.dumps(entry) + "\n")

    def add_preloaded(self) -> None:
        """Log the modules that are loaded already. The first module of a library stands for all of it."""
        if self._path.exists():  # An earlier rank has done so.
            return
        libraries = set()
        for module, file in sorted(module_files().items()):
            if (library := module.partition(".")[0]) not in libraries or not is_installed(file):
                self.add("preloaded", file, module)
            libraries.add(library)

    def audit(self, is_own: Callable[[str], bool]) -> None:
        """From now on, also log the code that is loaded by its path, and the files that own code reads.

        An audit hook cannot be removed and slows the interpreter, so a timed rank must not have one.
        """
        is_own = cache(is_own)

        def called_by_own_code() -> bool:
            frame: FrameType | None = sys._getframe(2)
            while frame and not (
                frame.f_code.co_filename.startswith("/") and is_own(frame.f_code.co_filename)
            ):
                frame = frame.f_back
            return frame is not None

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "exec" and isinstance(arguments[0], CodeType):
                self.add("run", _absolute(arguments[0].co_filename))
            elif event == "import" and arguments[1]:  # Only a compiled extension comes with its file.
                self.add("imported", _absolute(arguments[1]), arguments[0])
            elif event == "ctypes.dlopen" and arguments[0]:
                self.add("run", _absolute(arguments[0]))
            elif event == "open" and not isinstance(arguments[0], int) and not arguments[2] & _WRITING:
                file = _absolute(arguments[0])
                if not _NOT_DATA.search(file) and called_by_own_code():
                    self.add("read", file)

        sys.addaudithook(hook)

    def read(self) -> tuple[dict[Path, Use], set[str]]:
        """Return one use of each file, an import if there is one, and the modules that were missing."""
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        entries = [json.loads(line) for line in dict.fromkeys(lines)]
        resolve = cache(lambda file: Path(file).resolve())
        uses: dict[Path, Use] = {}
        for wanted in ("preloaded", "imported", "run", "read"):
            for how, file, module in entries:
                if how == wanted and not resolve(file).is_relative_to(HARNESS):
                    uses.setdefault(resolve(file), Use(how, resolve(file), module))
        missing = {module for how, _, module in entries if how == "missing"}
        # A module within an archive is no file, and neither is "<string>" or a failed `open`.
        return {file: use for file, use in uses.items() if use.module or os.path.isfile(file)}, missing  # noqa: PTH113


def _absolute(file: str | bytes) -> str:
    return os.path.abspath(os.fsdecode(file))  # noqa: PTH100
