"""Records the lines with numbers that a process prints, and the numbers that it logs through a library.

The standard streams stay the objects that they are: only their `write` is wrapped, and it is called first.
No failure here reaches the script. This module imports no torch, since every process of the command loads it.
"""

import atexit
import io
import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from traceback import walk_stack
from typing import Any

from ...libraries import LIBRARIES, Logger
from ...module_paths import is_installed
from ..events import FOLDER_VARIABLE, IN_A_RANK, OUTSIDE, Logged, OutputCut, Printed, Stack
from .origins import script_stack

_NOT_THE_SCRIPTS = {
    *(function for library in LIBRARIES for function in library.repeating_functions),
    *(("warnings", "_showwarnmsg"), ("traceback", "print_exception"), ("threading", "invoke_excepthook")),
    *(("std", "print_status"), ("live", "refresh")),  # The progress bars of tqdm and rich.
}
"""The functions, each with the last part of its module's name, under which output is not recorded."""
_HAS_NUMBER = re.compile(r"\d|nan|inf", re.IGNORECASE)
_INFO = 20
_MOST_BYTES, _BYTES_AN_EVENT = 200_000_000, 300


class _Line:
    """The part of a stream's current line that has been written so far."""

    def __init__(self) -> None:
        self.text, self.above = "", ""
        self.stack: Stack = ()
        self.redrawn = False
        """Whether it began with a carriage return, as a line that shows progress does."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.lines: dict[int, _Line] = {}
        """By file descriptor, with 0 for `logging`."""
        self.muted = False
        self.last_record: object = None


class OutputRecorder:
    def __init__(self) -> None:
        self.write_to_log: Callable[[Callable[[int], object]], bool] = lambda _: False
        """Offers the rank's log the event that a function makes from its place. False if there is no log."""
        self._thread = _ThreadState()
        self._bytes_left = _MOST_BYTES

    def start(self) -> None:
        self.watch_streams()
        atexit.register(self._end_lines)

    def watch_streams(self) -> None:
        """Wrap the standard streams. A script may open them anew, so this is called again as it runs."""
        for stream in (sys.stdout, sys.stderr):
            if type(stream) is io.TextIOWrapper and "write" not in vars(stream):
                with suppress(OSError, ValueError):
                    if stream.fileno() in (1, 2):
                        vars(stream)["write"] = self._watched(stream.write, stream.fileno())

    def handle(self, function: Callable[..., Any], handler: Any, record: Any) -> Any:
        """Stand in for `logging.Handler.handle`. A message counts once, without its handlers' prefixes."""
        with self._muting():
            emitted = function(handler, record)
        if emitted and not self._thread.muted and record is not self._thread.last_record:
            self._thread.last_record = record
            with suppress(Exception):
                if (record.levelno == _INFO or not is_installed(record.pathname)) and _is_the_scripts():
                    self._add(0, f"{getattr(record, 'message', None) or record.getMessage()}\n")
        return emitted

    def log(self, logger: Logger, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a library's function that logs numbers."""
        result = function(*args, **kwargs)
        with suppress(Exception):
            found, stage = logger.read(result, *args, **kwargs)
            if found and _is_the_scripts() and (values := dict(_numbers(found))):
                stack = script_stack()
                self._record(
                    lambda at: Logged(at, logger.name, values, stage, stack), stack, 50 * len(values)
                )
        return result

    def _watched(self, write: Callable[[str], int], descriptor: int) -> Callable[[str], int]:
        @wraps(write)
        def watched(text: str, /) -> int:
            written = write(text)
            with suppress(Exception):
                if text and not self._thread.muted and _is_the_scripts():
                    self._add(descriptor, text)
            return written

        return watched

    @contextmanager
    def _muting(self) -> Iterator[None]:
        before, self._thread.muted = self._thread.muted, True
        try:
            yield
        finally:
            self._thread.muted = before

    def _add(self, descriptor: int, text: str) -> None:
        line, stack = self._thread.lines.setdefault(descriptor, _Line()), script_stack()
        if line.redrawn and line.stack != stack:
            self._end(line)
        for part in filter(None, re.split(r"([\r\n])", text)):
            if part in ("\r", "\n"):
                self._end(line)
                line.redrawn = part == "\r"
            else:
                line.text += part
            line.stack = stack

    def _end(self, line: _Line) -> None:
        text, line.text, line.redrawn = line.text, "", False
        if _HAS_NUMBER.search(text):
            self._record(lambda at: Printed(at, text, line.above, line.stack), line.stack, len(text))
        if re.search(r"[A-Za-z]", text) and not re.search(r"\d\.\d", text):
            line.above = text[:500]

    def _end_lines(self) -> None:
        with suppress(Exception):
            for line in self._thread.lines.values():
                self._end(line)

    def _record(self, make: Callable[[int], object], stack: Stack, size: int) -> None:
        if self._bytes_left < 0:
            return
        self._bytes_left -= size + _BYTES_AN_EVENT
        make = make if self._bytes_left >= 0 else OutputCut
        # A launcher has no file of the script on its stack, and a rank's helpers report nothing.
        is_script = any(file.endswith(".py") for file, _ in stack)
        if not self.write_to_log(make) and is_script and IN_A_RANK not in os.environ:
            with Path(os.environ[FOLDER_VARIABLE], f"{OUTSIDE}{os.getpid()}").open("ab") as file:
                file.write(pickle.dumps((time.time(), os.environ.get("RANK", ""), make(0))))


OUTPUT = OutputRecorder()


def _is_the_scripts() -> bool:
    """Tell whether what is being written is the script's own, and no warning, progress bar or copy."""
    for frame, _ in walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__")).rpartition(".")[2]
        if (module, frame.f_code.co_name) in _NOT_THE_SCRIPTS:
            return False
    return True


def _numbers(values: Any) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}/{key}", number) for key, number in _numbers(value))
        elif not isinstance(value, str | bool):
            with suppress(Exception):  # It is not one number.
                yield str(name), float(value.item() if hasattr(value, "item") else value)
