"""The node agent's handle on one rank: its process, its output, its notes and its stack."""

import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress

import psutil

from . import linux, stacks, worker
from .channel import Channel
from .messages import Died, Heartbeat, NodeSettings, Query, QueuedCollective, StackSample, Start
from .rank import StatusBuffer

_KEPT_BYTES = 64_000
_LOG_CHARACTERS = 4000


class OutputTail:
    """Keeps the end of what is written to a pipe, so that a rank's output fills neither memory nor disk."""

    def __init__(self) -> None:
        self._source, self.sink = os.pipe()
        os.set_blocking(self._source, False)
        self.content = b""
        self.open = True

    def fileno(self) -> int:
        return self._source

    def drain(self) -> None:
        with suppress(BlockingIOError):
            received = os.read(self._source, 1 << 20)
            self.open = bool(received)
            self.content = (self.content + received)[-_KEPT_BYTES:]

    def text(self) -> str:
        self.drain()
        return self.content.decode(errors="replace")


class RankProcess:
    def __init__(
        self, index: int, start: Start, settings: NodeSettings, scratch: str, hidden: Iterable[Channel]
    ) -> None:
        """Fork the rank. It closes its copies of the `hidden` channels, which would else stay open."""
        self.index = index
        self.output, self._stacks, self._status = OutputTail(), OutputTail(), StatusBuffer()
        self.death: Died | None = None
        self.connected = True
        self._out_of_memory = False
        ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
        self.channels = self.channel, self._queued = Channel(ours[0]), Channel(ours[1])
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for channel in (*hidden, *self.channels):
                    channel.close()
                worker.isolate(settings, self.output.sink, self._stacks.sink)
                calls, requests = map(Channel, theirs)
                worker.serve(calls, requests, index, start, settings, scratch, self._status)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for end in theirs:
            end.close()
        os.close(self.output.sink)
        os.close(self._stacks.sink)

    def newly_dead(self) -> Died | None:
        """Return how the rank ended, the first time that it is seen to have ended."""
        if self.death is not None:
            return None
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            name = _signal_name(-code) if code < 0 else None
            self.death = Died(self.index, name, None if name else code, self._out_of_memory)
        return self.death

    def resident_bytes(self) -> int:
        with suppress(psutil.Error):
            return 0 if self.death else psutil.Process(self.pid).memory_info().rss
        return 0

    def heartbeat(self) -> Heartbeat:
        cpu_seconds = 0.0
        with suppress(psutil.Error):
            cpu_seconds = 0.0 if self.death else sum(psutil.Process(self.pid).cpu_times()[:2])
        runnable = bool(linux.runnable_threads(self.pid))
        return Heartbeat(self.index, self._status.read()[0], cpu_seconds, runnable)

    def is_computing(self) -> bool:
        """Tell whether the rank, or a process that it started such as a compiler, wants a core right now."""
        pids = [self.pid]
        with suppress(psutil.Error):
            pids += [child.pid for child in psutil.Process(self.pid).children(recursive=True)]
        # gloo's threads poll even while the rank sleeps.
        return any(b"gloo" not in name for pid in pids for name in linux.runnable_threads(pid))

    def request_stack(self) -> None:
        # Before its first note the rank has no handler, and the signal would kill it.
        if self.death is None and self._status.read()[0]:
            self._stacks.drain()
            self._stacks.content = self._stacks.content if b"Fatal" in self._stacks.content else b""
            os.kill(self.pid, stacks.STACK_SIGNAL)

    def stack_sample(self, deadline: float) -> StackSample:
        """Read the stack that `request_stack` asked for. Its last line is the outermost frame."""
        while self._stacks.open and "_run_module_as_main" not in self._stacks.text():
            if not select.select([self._stacks], [], [], max(0, deadline - time.monotonic()))[0]:
                break
        frames = stacks.parse(self._stacks.text())
        return StackSample(
            rank=self.index,
            note=self._status.read()[1],
            stack=stacks.render(frames),
            collective=stacks.collective(frames),
            in_harness=stacks.in_harness_collective(frames),
            waits_for_gpu=stacks.waits_for_gpu(frames),
            log=self.log(),
        )

    def request_queued(self) -> None:
        with suppress(EOFError, OSError):
            while select.select([self._queued], [], [], 0)[0]:  # An earlier answer that came too late.
                self._queued.read()
            self._queued.send(Query.QUEUED)

    def queued(self, deadline: float) -> list[QueuedCollective]:
        """Read the answer to `request_queued`. A rank that is dead, or holds the GIL, gives none."""
        answers: list[list[QueuedCollective]] = []
        with suppress(EOFError):
            while (
                not answers and select.select([self._queued], [], [], max(0, deadline - time.monotonic()))[0]
            ):
                answers = self._queued.read()
        return answers[-1] if answers else []

    def log(self) -> str:
        return stacks.shorten(self.output.text()[-_LOG_CHARACTERS:])

    def kill(self, *, out_of_memory: bool = False) -> None:
        self._out_of_memory = out_of_memory
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        if self.death is None:
            os.kill(self.pid, signal.SIGKILL)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
