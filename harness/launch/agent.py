"""The node agent: parent of one group's ranks on one node. It runs no user code, so it can clean up."""

import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import psutil

from . import linux, resources, stacks, worker
from .messages import (
    AgentFailed,
    Call,
    Channel,
    Died,
    Heartbeat,
    NodeSettings,
    Query,
    QueuedCollective,
    Reply,
    StackSample,
    Start,
    Started,
)
from .rank import StatusBuffer

_TICK_SECONDS = 0.25
_STACK_SECONDS = 1.0
_BUFFERED_BYTES = 32 << 10
"""A socket takes so short a call without waiting for the rank to read it."""
_MEMORY_SHARE = 0.85
_COMPUTING_SAMPLES = 7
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
    """The node agent's handle on one rank: its process, its output, its notes and its stack."""

    def __init__(
        self, index: int, start: Start, settings: NodeSettings, scratch: str, hidden: Iterable[Channel]
    ) -> None:
        """Fork the rank. It closes its copies of the `hidden` channels, which would else stay open."""
        self.index = index
        self._backend = start.backend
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

    def heartbeat(self) -> Heartbeat:
        cpu_seconds = 0.0
        with suppress(psutil.Error):
            cpu_seconds = 0.0 if self.death else sum(psutil.Process(self.pid).cpu_times()[:2])
        runnable = bool(linux.runnable_threads(self.pid))
        notes = self._status.read()[0]
        return Heartbeat(self.index, notes, cpu_seconds, runnable, *linux.wakes_and_writes(self.pid))

    def is_computing(self) -> bool:
        """Tell whether the rank, or a process that it started such as a compiler, wants a core right now."""
        pids = [self.pid]
        with suppress(psutil.Error):
            pids += [child.pid for child in psutil.Process(self.pid).children(recursive=True)]
        threads = (name for pid in pids for name in linux.runnable_threads(pid))
        return not all(map(self._backend.is_polling_thread, threads))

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
            collective=self._backend.collective_in(frames),
            in_harness=stacks.in_harness_collective(frames),
            waits_for_device=self._backend.waits_for_device(frames),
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


def run_agent(connection: socket.socket, settings_connection: socket.socket, server: int) -> None:
    """Serve one group until told to stop, or until the supervisor or the fork server is gone."""
    supervisor = Channel(connection)
    children: list[RankProcess] = []
    scratch = None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    linux.adopt_orphans()
    try:
        with suppress(EOFError, ConnectionError, SystemExit):
            with closing(Channel(settings_connection)) as channel:
                settings: NodeSettings = channel.receive()
            os.chdir(settings.folder)
            if settings.confinement and settings.beside:
                settings.confinement.join_namespaces(settings.beside.pid)
            elif settings.confinement:
                settings.confinement.enter_namespaces()
            scratch = settings.beside.scratch if settings.beside else tempfile.mkdtemp(prefix="metricbench-")
            supervisor.send(Started(os.getpid(), scratch))
            start: Start = supervisor.receive()
            for index in start.ranks:
                hidden = [supervisor, *(one for child in children for one in child.channels)]
                children.append(RankProcess(index, start, settings, scratch, hidden))
            NodeAgent(supervisor, children, start).watch(server)
    except Exception as error:
        with suppress(OSError):
            supervisor.send(AgentFailed(str(error) or type(error).__name__))
    finally:
        _end(children)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        supervisor.close()


class NodeAgent:
    def __init__(self, supervisor: Channel, children: list[RankProcess], start: Start) -> None:
        self._supervisor = supervisor
        self._children = children
        self._memory_limit = start.memory_limit or int(_MEMORY_SHARE * resources.memory_bytes())
        self._inherited_bytes = psutil.Process().memory_info().rss
        self._start = start
        self._others_ranks: list[int] = []

    def watch(self, server: int) -> None:
        next_tick = time.monotonic() + _TICK_SECONDS
        while os.getppid() == server:
            channels = {child.channel: child for child in self._children if child.connected}
            outputs = [child.output for child in self._children if child.output.open]
            sources: list[Any] = [self._supervisor, *channels, *outputs]
            # A closed channel means that a death is about to show, and the order of deaths matters.
            dying = any(not child.connected and not child.death for child in self._children)
            for source in select.select(sources, [], [], 0.002 if dying else _TICK_SECONDS)[0]:
                if isinstance(source, OutputTail):
                    source.drain()
                elif source in channels:
                    self._relay(channels[source])
                else:
                    for message in self._supervisor.read():
                        self._handle(message)
            for child in self._children:
                if death := child.newly_dead():
                    self._supervisor.send(death)
            if time.monotonic() > next_tick:
                self._limit_memory()
                next_tick = time.monotonic() + _TICK_SECONDS

    def _relay(self, child: RankProcess) -> None:
        try:
            for outcome in child.channel.read():
                self._supervisor.send(outcome)
        except EOFError:
            child.connected = False

    def _handle(self, message: Call | Query) -> None:
        if isinstance(message, Call) and len(message.payload) < _BUFFERED_BYTES:
            self._forward(message)
        elif isinstance(message, Call):
            # A rank that does not read must not hold up the one process that can kill it.
            threading.Thread(target=self._forward, args=(message,), daemon=True).start()
        elif message is Query.HEARTBEATS:
            self._supervisor.send(Reply([child.heartbeat() for child in self._children]))
        elif message is Query.LOGS:
            self._supervisor.send(Reply([child.log() for child in self._children]))
        elif message is Query.STACKS:
            for child in self._children:
                child.request_stack()
            deadline = time.monotonic() + _STACK_SECONDS
            self._supervisor.send(Reply([child.stack_sample(deadline) for child in self._children]))
        elif message is Query.QUEUED:
            for child in self._children:
                child.request_queued()
            deadline = time.monotonic() + _STACK_SECONDS
            self._supervisor.send(Reply([one for child in self._children for one in child.queued(deadline)]))
        elif message is Query.COMPUTING:
            self._supervisor.send(Reply(self._computing()))
        elif message is Query.MACHINE:
            self._supervisor.send(Reply(resources.find_shortages()))
        else:
            sys.exit()

    def _computing(self) -> list[int]:
        """List the ranks that want a core at most of several moments."""
        seen: Counter[int] = Counter()
        for _ in range(_COMPUTING_SAMPLES):
            seen.update(child.index for child in self._children if child.is_computing())
            time.sleep(0.02)
        return [rank for rank, times in seen.items() if 2 * times > _COMPUTING_SAMPLES]

    def _forward(self, call: Call) -> None:
        for child in self._children:
            with suppress(OSError):
                child.channel.send(call)

    def _limit_memory(self) -> None:
        """Kill the node's largest rank if together they are over the limit, before the machine swaps."""
        ranks = [*(child.pid for child in self._children if not child.death), *self._ranks_of_other_agents()]
        grown = {pid: max(0, _resident_bytes(pid) - self._inherited_bytes) for pid in ranks}
        if sum(grown.values()) > self._memory_limit:
            largest = max(grown, key=grown.__getitem__)
            for child in self._children:
                if child.pid == largest:  # Otherwise it is the other agent's to kill.
                    child.kill(out_of_memory=True)

    def _ranks_of_other_agents(self) -> list[int]:
        """Return their process ids. The search is slow, so it is not repeated once all have been found."""
        start = self._start
        if len(self._others_ranks) + len(start.ranks) < len(start.ranks_by_node[start.node]):
            with suppress(psutil.Error):
                agents = map(psutil.Process, start.other_agents)
                self._others_ranks = [rank.pid for agent in agents for rank in agent.children()]
        return self._others_ranks


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0


def _end(children: list[RankProcess]) -> None:
    """Kill the ranks and every process that they started, and wait for all of them."""
    for child in children:
        child.kill()
    for child in children:
        if child.death is None:
            os.waitpid(child.pid, 0)
    linux.kill_descendants()
