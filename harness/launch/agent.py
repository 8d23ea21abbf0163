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
from collections import Counter
from contextlib import closing, suppress
from typing import Any

import psutil

from . import cgroups, linux
from .channel import Channel
from .messages import AgentFailed, Call, NodeSettings, Query, Reply, Start, Started
from .rank_process import OutputTail, RankProcess
from .shortages import find_shortages

_TICK_SECONDS = 0.25
_STACK_SECONDS = 1.0
_BUFFERED_BYTES = 32 << 10
"""A socket takes so short a call without waiting for the rank to read it."""
_MEMORY_SHARE = 0.85
_COMPUTING_SAMPLES = 7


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
            if settings.confinement:
                settings.confinement.enter_namespaces()
            scratch = tempfile.mkdtemp(prefix="metricbench-")
            supervisor.send(Started())
            start: Start = supervisor.receive()
            for index in start.ranks:
                hidden = [supervisor, *(one for child in children for one in child.channels)]
                children.append(RankProcess(index, start, settings, scratch, hidden))
            NodeAgent(supervisor, children, start.memory_limit).watch(server)
    except Exception as error:
        with suppress(OSError):
            supervisor.send(AgentFailed(str(error) or type(error).__name__))
    finally:
        _end(children)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        supervisor.close()


class NodeAgent:
    def __init__(self, supervisor: Channel, children: list[RankProcess], memory_limit: int | None) -> None:
        self._supervisor = supervisor
        self._children = children
        self._memory_limit = memory_limit or int(_MEMORY_SHARE * cgroups.memory_bytes())
        self._inherited_bytes = psutil.Process().memory_info().rss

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
            self._supervisor.send(Reply(find_shortages()))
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
        """Kill the largest rank if all are over the limit, before the machine starts to swap."""
        grown = {child: max(0, child.resident_bytes() - self._inherited_bytes) for child in self._children}
        if sum(grown.values()) > self._memory_limit:
            max(grown, key=grown.__getitem__).kill(out_of_memory=True)


def _end(children: list[RankProcess]) -> None:
    """Kill the ranks and every process that they started, and wait for all of them."""
    for child in children:
        child.kill()
    for child in children:
        if child.death is None:
            os.waitpid(child.pid, 0)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for orphan in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    orphan.kill()
            time.sleep(0.01)
