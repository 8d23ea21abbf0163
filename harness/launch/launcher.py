"""Starts groups of ranks, on this machine or across a cluster."""

from __future__ import annotations

import dataclasses
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from ..backends import Backend, backend_for
from ..errors import MachineFault, UsageError, machine_fault_in
from .confinement import Confinement
from .failure import node_lost
from .group import Group
from .messages import AgentFailed, Channel, NodeSettings, Start
from .pickling import dumps
from .server_client import ForkServer, fork_server
from .spares import Kind, Spares

if TYPE_CHECKING:
    from .cluster import Cluster

T = TypeVar("T")

_NETWORK_SECONDS = 10.0
"""A healthy collective can sleep for almost this long between machines."""
_ON_GPUS: WeakKeyDictionary[Group, tuple[range, ...]] = WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Launcher:
    """Says how to start groups of ranks. It holds no process, and threads may share it."""

    device: str = "cpu"
    prepare: Callable[[], object] | None = None
    """Runs in every rank once it has joined its group."""
    preload: tuple[str, ...] = ()
    """The modules that the fork server imports for all ranks. `package.*` names each module of a package."""
    timeout: float = 60.0
    """The seconds that a call may go without a note or a return from any rank."""
    python: str | None = None
    """The interpreter of another environment, for the ranks to run in."""
    cluster: Cluster | None = None
    memory_limit: int | None = None
    """The bytes that one node's ranks may take together; by default most of the machine's."""
    hide_gpus: bool = False
    """Whether ranks see no GPU. ignite would move the tensors of its collectives to one, even on a CPU."""
    confinement: Confinement | None = None
    """Keeps the ranks from changing files and from reaching other machines, unless they span a cluster."""
    spares: Spares | None = None
    """Keeps groups that have been started ahead, if starts are slow."""
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    """Setting it ends the calls that other threads are waiting in."""

    def replace(self, **changes: Any) -> Launcher:
        return dataclasses.replace(self, **changes)

    @property
    def backend(self) -> Backend:
        return backend_for(self.device)

    @property
    def nodes(self) -> int:
        return self.cluster.nodes if self.cluster else 1

    def start(self, world_size: int, *, threads: int = 1, distributed: bool = True) -> Group:
        """Start a group. If its ranks fail while they start, its first call raises that failure."""
        start = partial(self._start, world_size, threads, distributed)
        if self.spares is None or self.spares.device != self.device:
            return start()
        return self.spares.take(Kind((self, start.args), len(spread(world_size, self.nodes)[0])), start)

    def timing(self) -> AbstractContextManager[None]:
        """Return a block in which no group is still starting once `start` has returned another."""
        return self.spares.timing() if self.spares else nullcontext()

    def _start(self, world_size: int, threads: int, distributed: bool) -> Group:
        ranks_by_node = spread(world_size, self.nodes)
        cluster = self.cluster if len(ranks_by_node) > 1 else None
        rendezvous = cluster.rendezvous() if cluster else None
        agents, server = [], self.server()
        with ExitStack() as opened:
            for node in range(len(ranks_by_node)):
                agent = Channel(cluster.connect(node) if cluster and node else self._local_agent(server))
                opened.callback(agent.close)
                start = Start(
                    self.backend,
                    threads,
                    distributed,
                    ranks_by_node,
                    node,
                    rendezvous,
                    self.memory_limit,
                    self.hide_gpus,
                )
                self._greet(agent, start, server)
                agents.append(agent)
            opened.pop_all()
        deadlock = max(self.backend.deadlock_seconds, _NETWORK_SECONDS if cluster else 0.0)
        group = Group(agents, world_size, self.timeout, deadlock, self.cancelled)
        if not self.backend.on_host:
            _ON_GPUS[group] = ranks_by_node
        return group

    def run(
        self,
        world_size: int,
        function: Callable[..., T],
        *args: Any,
        threads: int = 1,
        distributed: bool = True,
    ) -> list[T]:
        """Start a group, make one call on it, and end it."""
        with self.start(world_size, threads=threads, distributed=distributed) as group:
            return group.call(function, *args)

    def server(self) -> ForkServer:
        """Return the fork server. Calling this early lets it import while the caller does other work."""
        return fork_server(self.python or sys.executable, self.preload)

    def fork_agent(self, connection: socket.socket) -> None:
        """Start a node agent on this machine for the supervisor at the other end of `connection`."""
        self.server().fork_agent(connection, self._settings())

    def _settings(self) -> NodeSettings:
        environment = os.environ | (self.cluster.environment if self.cluster else {})
        sys_path = None if self.python else list(sys.path)
        confinement = None if self.cluster else self.confinement
        return NodeSettings(os.getcwd(), environment, sys_path, self._prepare, confinement)  # noqa: PTH109

    @cached_property
    def _prepare(self) -> bytes | None:
        return dumps(self.prepare) if self.prepare else None

    def _local_agent(self, server: ForkServer) -> socket.socket:
        ours, theirs = socket.socketpair()
        server.fork_agent(theirs, self._settings())
        return ours

    def _greet(self, agent: Channel, start: Start, server: ForkServer) -> None:
        try:
            greeting = agent.receive()
            if not isinstance(greeting, AgentFailed):
                agent.send(start)
        except (EOFError, OSError):
            if start.node:
                raise node_lost(start.node) from None
            output = server.last_output()
            kind = MachineFault if machine_fault_in(output) else UsageError
            raise kind(f"{self.python or sys.executable} cannot start ranks: {output}") from None
        if isinstance(greeting, AgentFailed):
            raise node_lost(start.node, greeting)


def ranks_on_card(group: Group, rank: int, card: int, cards: int) -> int:
    """Count the ranks of all open groups, spares included, on one of the `cards` of this rank's node."""
    node = next(node for node, ranks in enumerate(_ON_GPUS[group]) if rank in ranks)
    open_groups = (ranks for one, ranks in list(_ON_GPUS.items()) if not one.closed)
    return sum(len(ranks[node][card::cards]) for ranks in open_groups if node < len(ranks))


def spread(world_size: int, nodes: int) -> tuple[range, ...]:
    """Divide the ranks evenly over the nodes, in consecutive ranges. Nodes left without any are omitted."""
    used = min(nodes, world_size)
    edges = [-(-world_size * node // used) for node in range(used + 1)]
    return tuple(range(first, last) for first, last in pairwise(edges))
