"""Starts groups of ranks, on this machine or across a cluster, from fork servers that all threads share."""

from __future__ import annotations

import atexit
import dataclasses
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ..backends import BACKENDS, Backend, backend_for
from ..errors import MachineFault, UsageError, machine_fault_behind, machine_fault_in
from .cluster import Cluster
from .confinement import Confinement
from .failure import node_lost
from .group import Group
from .messages import PROTOCOL, AgentFailed, Channel, NodeSettings, Start, Started
from .pickling import dumps
from .spares import Kind, Spares

T = TypeVar("T")

_NETWORK_SECONDS = 10.0
"""A healthy collective can sleep for almost this long between machines."""
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_SERVERS: dict[tuple[str, tuple[str, ...], str], ForkServer] = {}
_SERVERS_LOCK = threading.Lock()
_ON_GPUS: WeakKeyDictionary[Group, tuple[range, ...]] = WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Launcher:
    """Says how to start groups of ranks. It holds no process, and threads may share it."""

    device: str = "cpu"
    framework: str = "auto"
    """What the ranks merge through, where the device has several back ends."""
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
    distinct_hashes: bool = False
    """Whether a group's ranks hash strings in two ways. That takes a second fork server, and its imports."""
    spares: Spares | None = None
    """Keeps groups that have been started ahead, if starts are slow."""
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    """Setting it ends the calls that other threads are waiting in."""

    def replace(self, **changes: Any) -> Launcher:
        return dataclasses.replace(self, **changes)

    @property
    def backend(self) -> Backend:
        return backend_for(self.device, self.framework)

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

    def hash_seeds(self, world_size: int) -> list[str]:
        """Return the PYTHONHASHSEED of each rank of a group."""
        return [seed for _, ranks, seed in self._shares(world_size) for _ in ranks]

    def _shares(self, world_size: int) -> list[tuple[int, range, str]]:
        """List the node, the ranks and the hash seed of each node agent of a group."""
        by_node = spread(world_size, self.nodes)
        if len(by_node) == 1 and self.distinct_hashes and _hash_seed(0) != _hash_seed(1):
            return [(0, ranks, _hash_seed(number)) for number, ranks in enumerate(spread(world_size, 2))]
        return [(node, ranks, _hash_seed(node)) for node, ranks in enumerate(by_node)]

    def _start(self, world_size: int, threads: int, distributed: bool) -> Group:
        ranks_by_node, shares = spread(world_size, self.nodes), self._shares(world_size)
        cluster = self.cluster if len(ranks_by_node) > 1 else None
        rendezvous = cluster.rendezvous() if cluster else None
        servers = {seed: self._server(seed) for node, _, seed in shares if node == 0}
        agents: dict[Channel, int] = {}
        local: dict[Channel, Started] = {}
        with ExitStack() as opened:
            for node, _, seed in shares:
                if cluster and node:
                    agent = opened.enter_context(closing(Channel(cluster.connect(node))))
                    _greeting(agent, node)
                else:
                    ours, theirs = socket.socketpair()
                    agent = opened.enter_context(closing(Channel(ours)))
                    servers[seed].fork_agent(theirs, self._settings(next(iter(local.values()), None)))
                    local[agent] = _greeting(agent, node, servers[seed])
                agents[agent] = node
            for agent, (node, ranks, _) in zip(agents, shares, strict=True):
                start = Start(
                    backend=self.backend,
                    threads=threads,
                    distributed=distributed,
                    ranks_by_node=ranks_by_node,
                    node=node,
                    ranks=ranks,
                    other_agents=tuple(
                        one.pid for other, one in local.items() if node == 0 and other != agent
                    ),
                    rendezvous=rendezvous,
                    memory_limit=self.memory_limit,
                    hide_gpus=self.hide_gpus,
                )
                with suppress(OSError):  # The group notices an agent that is gone.
                    agent.send(start)
            opened.pop_all()
        deadlock = max(self.backend.deadlock_seconds, _NETWORK_SECONDS if cluster else 0.0)
        group = Group(agents, world_size, self.timeout, deadlock, self.backend.spin_seconds, self.cancelled)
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
        return self._server(_hash_seed(self.cluster.node if self.cluster else 0))

    def start_servers(self) -> None:
        """Start every fork server that a group on this machine needs, so that they import side by side."""
        for seed in self.hash_seeds(2):
            self._server(seed)

    @property
    def has_server(self) -> bool:
        """Whether its first fork server has been started."""
        return (self.python or sys.executable, self.preload, _hash_seed(0)) in _SERVERS

    def _server(self, hash_seed: str) -> ForkServer:
        """Return the running server with these settings, or start one, which imports in the background."""
        key = self.python or sys.executable, self.preload, hash_seed
        with _SERVERS_LOCK:
            if key not in _SERVERS or not _SERVERS[key].alive:
                _SERVERS[key] = ForkServer(*key)
            return _SERVERS[key]

    def fork_agent(self, connection: socket.socket) -> None:
        """Start a node agent on this machine for the supervisor at the other end of `connection`."""
        self.server().fork_agent(connection, self._settings(None))

    def _settings(self, beside: Started | None) -> NodeSettings:
        interface = self.cluster.interface if self.cluster else None
        sys_path = None if self.python else list(sys.path)
        confinement = None if self.cluster else self.confinement
        return NodeSettings(
            str(Path.cwd()), dict(os.environ), sys_path, self._prepare, confinement, interface, beside
        )

    @cached_property
    def _prepare(self) -> bytes | None:
        return dumps(self.prepare) if self.prepare else None


class ForkServer:
    """The supervisor's handle on a process that runs `server`."""

    def __init__(self, python: str, preload: tuple[str, ...], hash_seed: str) -> None:
        self.python = python
        environment = os.environ | _ONE_THREAD | {"PYTHONHASHSEED": hash_seed}
        for backend in BACKENDS.values():
            environment |= backend.import_environment()
        self._owner = os.getpid()
        self._control, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the server
        # -P keeps the working folder off sys.path, where a user's torch.py or harness/ could shadow ours.
        command = [python, "-P", "-m", f"{__package__}.server", str(theirs.fileno()), str(PROTOCOL), *preload]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    command,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    start_new_session=True,  # Ctrl-C is for the supervisor, which then closes up in order.
                )
        except OSError as error:
            if fault := machine_fault_behind(error):
                raise MachineFault(f"ranks cannot be started: {fault}") from None
            raise UsageError(f"{python}: cannot be run: {error.strerror}") from None
        atexit.register(self.close)

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def fork_agent(self, connection: socket.socket, settings: NodeSettings) -> None:
        """Hand `connection` to a new node agent. If the server is gone, the other end reads end-of-file."""
        ours, theirs = socket.socketpair()
        with closing(Channel(ours)) as channel, suppress(OSError):
            with connection, theirs:
                socket.send_fds(self._control, [b"w"], [connection.fileno(), theirs.fileno()])
            channel.send(settings)

    def last_output(self) -> str:
        """Return the last line that the server printed, which says why it ended."""
        descriptor = self._output.fileno()
        end = os.pread(descriptor, 2000, max(0, os.fstat(descriptor).st_size - 2000))
        return next(reversed(end.decode(errors="replace").strip().splitlines()), "it ended with no output")

    def close(self) -> None:
        if self.alive:
            self._process.kill()
            self._process.wait()
        self._control.close()
        self._output.close()


def _hash_seed(server: int) -> str:
    """Return the seed that salts the hashes of strings in a fork server, and so in all of its ranks.

    A real job's ranks inherit a seed that the user has set, and otherwise each draws its own. Ours are fixed,
    so that a fault which depends on them shows again.
    """
    given = os.environ.get("PYTHONHASHSEED", "")
    return str(server + 1) if given in ("", "random") else given


def _greeting(agent: Channel, node: int, server: ForkServer | None = None) -> Started:
    """Wait until a new node agent exists. `server` is the one that forks it, if that is on this machine."""
    try:
        greeting: Started | AgentFailed = agent.receive()
    except EOFError:
        if server is None:
            raise node_lost(node) from None
        output = server.last_output()
        kind = MachineFault if machine_fault_in(output) else UsageError
        raise kind(f"{server.python} cannot start ranks: {output}") from None
    if isinstance(greeting, AgentFailed):
        raise node_lost(node, greeting)
    return greeting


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
