"""Reads a rank's Python stack and exceptions, and makes them fit to show."""

import os
import re
import signal
import sysconfig
from pathlib import Path
from traceback import FrameSummary, StackSummary, TracebackException

from ..backends import waits
from ..text import printable
from . import rank

STACK_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)

_HERE = Path(__file__).parent
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_MOST_CHARACTERS = 8000


def parse(dump: str) -> list[FrameSummary]:
    """Return the main thread's frames, outermost first. faulthandler's `dump` lists that thread last."""
    main_thread = dump.rpartition("(most recent call first):")[2]
    frames = [FrameSummary(file, int(line), name) for file, line, name in _FRAME.findall(main_thread)]
    return without_launch(frames[::-1])


def in_harness_collective(frames: list[FrameSummary]) -> bool:
    return any(one.filename == rank.__file__ and one.name != rank.Rank.synchronize.__name__ for one in frames)


def render(frames: list[FrameSummary]) -> str:
    return shorten("".join(_shown(frames).format()))


def describe_exception(error: BaseException) -> tuple[str, tuple[str, ...], str]:
    """Return the exception's last line, the classes of it and of its causes, and its traceback."""
    chain = [error]
    while chain[-1].__cause__ is not None and all(chain[-1].__cause__ is not one for one in chain):
        chain.append(chain[-1].__cause__)
    types = tuple(type_name(kind) for one in chain for kind in type(one).__mro__)
    shown = TracebackException.from_exception(error)
    shown.stack = _shown(without_launch(list(shown.stack)))
    return shorten("".join(shown.format_exception_only()).strip()), types, shorten("".join(shown.format()))


def type_name(kind: type) -> str:
    """Name a class for a process that may be unable to import it."""
    return f"{kind.__module__}.{kind.__qualname__}"


def shorten(text: str) -> str:
    """Make `text` fit to publish: printable, of bounded length, and without this machine's folders."""
    folders = {
        sysconfig.get_path("purelib"): "",
        sysconfig.get_path("stdlib"): "",
        str(_HERE.parent): "metricbench/",
        os.getcwd(): "",  # noqa: PTH109 - wanted as text
    }
    for folder in sorted(folders, key=len, reverse=True):
        if folder != os.sep:
            text = re.sub(rf"(?<![\w/.-]){re.escape(folder)}/", folders[folder], text)
    text = printable(text, lines=True)
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\n[...]\n{text[-_MOST_CHARACTERS // 2 :]}"
    return text


def _shown(frames: list[FrameSummary]) -> StackSummary:
    return StackSummary.from_list([frame for frame in frames if frame.filename != waits.__file__])


def without_launch(frames: list[FrameSummary]) -> list[FrameSummary]:
    ours = [index for index, frame in enumerate(frames) if frame.filename == str(_HERE / "worker.py")]
    return frames[ours[-1] + 1 :] if ours else frames
