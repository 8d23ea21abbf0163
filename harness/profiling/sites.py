"""The line of a user's or a library's code that is running now."""

import linecache
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = ("site-packages", "dist-packages")


class Site(NamedTuple):
    where: str
    """File and line."""
    source: str
    operation: str


def current_site(operation: str) -> Site:
    """The innermost frame that is not torch's, the standard library's or the profiler's own."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and _is_plumbing(frame):
        frame = frame.f_back
    return site_at(frame, frame.f_lineno, operation)


def site_at(frame: FrameType, line: int, operation: str) -> Site:
    file = frame.f_code.co_filename
    source = linecache.getline(file, line, frame.f_globals).strip()
    return Site(f"{short_path(file, _module(frame))}:{line}", source, operation)


def short_path(file: str, module: str = "") -> str:
    """A path that means the same on another machine, and gives away nothing of this one."""
    path = Path(file)
    if installed := [index for index, part in enumerate(path.parts) if part in _INSTALLED]:
        return "/".join(path.parts[installed[-1] + 1 :])
    if path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd()).as_posix()
    if module.startswith(f"{_PACKAGE}."):
        return f"{module.replace('.', '/')}.py"
    return path.name


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_plumbing(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file.startswith(_STANDARD_LIBRARY) and not any(folder in file for folder in _INSTALLED):
        return True
    return f"{_module(frame)}.".startswith(("torch.", "numpy.", f"{__package__}."))
