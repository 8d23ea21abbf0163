"""Writes twice a second where this rank stands, from a thread of its own, so that a hang can be explained."""

import _thread
import atexit
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from traceback import FrameSummary, walk_stack

import torch.distributed as dist

from ...backends import backend_in_use
from ...backends.process_group import unfinished_collectives
from ..events import FOLDER_VARIABLE, STANDING, TICK_SECONDS, Loop, Standing
from .origins import script_file
from .passes import PassRecorder, PassState

_QUEUE_SECONDS = 1.0
"""How long a rank must have stood still before its queue of collectives is read, which takes longer."""


class StandingReporter:
    def __init__(self, passes: PassRecorder) -> None:
        self._passes = passes
        self._logs = Path(os.environ[FOLDER_VARIABLE])
        self._process = 0
        """The process in which the thread runs. A forked one has no such thread."""
        self._standing = Standing(0, 1, "")
        self._position: object = None
        self._since = 0.0
        self._exited = False
        self._lock = threading.Lock()
        atexit.register(self._report_exit)

    def start(self, rank: int, world_size: int, job: str) -> None:
        self._standing = Standing(rank, world_size, job)
        if world_size > 1 and self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.Lock()
            with suppress(RuntimeError):
                _thread.start_new_thread(self._run, ())  # The script must not find it among its threads.

    def _run(self) -> None:
        while not self._exited:
            time.sleep(TICK_SECONDS)
            with self._lock, suppress(Exception):
                if not self._exited:
                    self._write(self._look())

    def _report_exit(self) -> None:
        if self._process == os.getpid():
            with self._lock, suppress(OSError):
                self._exited = True
                self._write(self._in_loop()._replace(exited=True))

    def _write(self, standing: Standing) -> None:
        draft = self._logs / f"draft.{standing.rank}.{os.getpid()}"
        draft.write_text(json.dumps(standing))
        draft.replace(self._logs / f"{STANDING}{standing.rank}.{os.getpid()}")

    def _look(self) -> Standing:
        frames, is_new_call = _main_stack()
        standing = self._in_loop()
        position = [(one.filename, one.lineno) for one in frames], standing
        if is_new_call or position != self._position:
            self._position, self._since = position, time.monotonic()
        seconds = time.monotonic() - self._since
        collective = backend_in_use().collective_in(frames)
        if not collective and seconds >= _QUEUE_SECONDS and dist.is_initialized():
            # It may have been queued by backward(), with async_op, or on a device that runs it later.
            with suppress(Exception):  # Older versions of torch, and other transports, keep no record.
                collective = next((one.name for one in unfinished_collectives(dist.get_backend())), None)
        lines = [f"{Path(one.filename).name}:{one.lineno}" for one in frames if script_file(one.filename)]
        return standing._replace(seconds=seconds, collective=collective or "", lines=lines[::-1])

    def _in_loop(self) -> Standing:
        if not (state := self._passes.current):
            return self._standing
        return self._standing._replace(loop=_loop(state), batches=state.delivered, during=repr(state.origin))


def _loop(state: PassState) -> Loop:
    if state.ended and not state.read_ahead:
        return "left"
    return "last-batch" if state.ended or state.delivered == state.batches else "inside"


def _main_stack() -> tuple[list[FrameSummary], bool]:
    """Return the main thread's frames, the outermost first, and whether it is in a new call of torch.

    That tells many short waits at one line from a long one. A call that has been seen is marked by a flag
    of its frame that only a debugger reads. To keep the frame instead would keep its tensors in memory.
    """
    innermost = sys._current_frames()[threading.main_thread().ident or 0]
    in_torch = str(innermost.f_globals.get("__name__")).startswith("torch.")
    if is_new_call := in_torch and innermost.f_trace_lines and innermost.f_trace is None:
        innermost.f_trace_lines = False
    frames = [
        FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
        for frame, line in walk_stack(innermost)
        if not str(frame.f_globals.get("__name__")).startswith("metricbench.")
    ]
    return frames[::-1], is_new_call
