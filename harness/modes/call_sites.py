"""Finds the line of a user's or a library's code that made a call into torch, or that raised an error."""

import linecache
import sys
from pathlib import Path
from traceback import walk_tb
from types import FrameType
from typing import NamedTuple

from ..module_paths import in_standard_library, installed_name

_PACKAGE = __name__.partition(".")[0]
_OURS = tuple(f"{_PACKAGE}.{name}." for name in ("modes", "backends", "profiling", "torch_internals"))
_MOST_CHARACTERS = 200


class CallSite(NamedTuple):
    """A call into torch: its `file:line`, the text of that line, and the name of what was called."""

    where: str
    source: str
    operation: str


def current_site(operation: str) -> CallSite:
    """Return the innermost caller outside torch, NumPy, the standard library and our own interception."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and _is_internal(frame):
        frame = frame.f_back
    return _site(frame, frame.f_lineno, operation)


def describe_error(error: BaseException) -> str:
    """Describe the root cause of an error in one line, with the place in the code that raised it."""
    while error.__cause__ is not None:
        error = error.__cause__
    frames = [(frame, line) for frame, line in walk_tb(error.__traceback__) if not _is_internal(frame)]
    place = f" at {_site(*frames[-1], '').where}" if frames else ""
    return f"{type(error).__name__}{place}: {' '.join(str(error).split())[:_MOST_CHARACTERS]}"


def _site(frame: FrameType, line: int, operation: str) -> CallSite:
    file = frame.f_code.co_filename
    source = linecache.getline(file, line, frame.f_globals).strip()
    return CallSite(f"{_short_path(file, _module(frame))}:{line}", source, operation)


def _short_path(file: str, module: str) -> str:
    """Shorten a path so that it is the same on another machine and reveals nothing about this one."""
    if name := installed_name(file):
        return name
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd()).as_posix()
    if module.startswith(f"{_PACKAGE}."):
        return f"{module.replace('.', '/')}.py"
    return path.name


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_internal(frame: FrameType) -> bool:
    if in_standard_library(frame.f_code.co_filename):
        return True
    return f"{_module(frame)}.".startswith(("torch.", "numpy.", *_OURS))
