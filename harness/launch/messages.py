"""The messages between the supervisor, the node agents and the ranks, and their channel."""

import pickle
import socket
import struct
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..backends import Backend
from .confinement import Confinement

PROTOCOL = 7
"""Raise this with any change to these messages, or to a function that ranks are sent by name."""

JOINING = "joining the process group"
"""A rank's first note. Until its next, it has run none of the tested code."""

_LENGTH = struct.Struct("!Q")


class Channel:
    """Sends pickled messages over a socket. Reading never blocks on a message that has partly arrived."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        body = pickle.dumps(message, protocol=5)
        self._socket.sendall(_LENGTH.pack(len(body)) + body)

    def read(self) -> list[Any]:
        """Read once and return the messages that are complete. Raise `EOFError` if the peer is gone."""
        try:
            received = self._socket.recv(1 << 18)
        except OSError as error:
            raise EOFError from error
        if not received:
            raise EOFError
        self._buffer += received
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages

    def receive(self) -> Any:
        """Wait for a message, from a peer that sends one at a time."""
        while not (messages := self.read()):
            pass
        (message,) = messages
        return message

    def close(self) -> None:
        self._socket.close()


@dataclass(frozen=True)
class Started:
    """The node agent exists, so the fork server has finished its imports."""

    pid: int
    scratch: str
    """A new folder for its ranks."""


@dataclass(frozen=True)
class NodeSettings:
    """What ranks take over from the supervisor on their own machine."""

    folder: str
    environment: dict[str, str]
    sys_path: list[str] | None
    prepare: bytes | None
    confinement: Confinement | None
    interface: str | None
    """The network interface that leads to the other nodes, if there are any."""
    beside: Started | None
    """The group's first node agent on this machine, if this is its second. They share files and network."""


@dataclass(frozen=True)
class Start:
    """Tells a node agent which ranks to start."""

    backend: Backend
    threads: int
    distributed: bool
    ranks_by_node: tuple[range, ...]
    node: int
    ranks: range
    """Those of the node's ranks that this agent starts."""
    other_agents: tuple[int, ...]
    """The process ids of the agents that start the rest of them."""
    rendezvous: tuple[str, int, str] | None
    """The host, port and key prefix of a store that all nodes reach; None on one node."""
    memory_limit: int | None
    hide_gpus: bool

    @property
    def world_size(self) -> int:
        return self.ranks_by_node[-1].stop


@dataclass(frozen=True)
class Call:
    payload: bytes


class Query(Enum):
    HEARTBEATS = auto()
    STACKS = auto()
    """Interrupts the ranks to sample their stacks."""
    QUEUED = auto()
    """Asks for the oldest collective that each rank has queued and not finished."""
    LOGS = auto()
    COMPUTING = auto()
    """Asks which ranks are using a core, themselves or through a process that they started."""
    MACHINE = auto()
    """Asks what the node has run out of, if anything."""
    STOP = auto()


@dataclass(frozen=True)
class AgentFailed:
    """The node agent could not start or go on, as when the machine allows no more processes."""

    reason: str


@dataclass(frozen=True)
class Returned:
    rank: int
    payload: bytes


@dataclass(frozen=True)
class Raised:
    rank: int
    exception: str
    exception_types: tuple[str, ...]
    traceback: str


@dataclass(frozen=True)
class Died:
    rank: int
    signal: str | None
    exit_code: int | None
    out_of_memory: bool


CallResult = Returned | Raised | Died


@dataclass(frozen=True)
class Heartbeat:
    rank: int
    notes: int
    cpu_seconds: float
    runnable: bool
    wakes: int
    writes: int


@dataclass(frozen=True)
class StackSample:
    rank: int
    note: str
    stack: str
    collective: str | None
    in_harness: bool
    """Whether it waits in a collective of `Rank`, which means that the tested code has returned."""
    waits_for_device: bool
    log: str


@dataclass(frozen=True)
class QueuedCollective:
    rank: int
    name: str
    signature: str
    """Its group, operation, sizes and types, which are equal on ranks that agree."""
    members: int
    """The size of its group."""
    stack: str
    """The Python stack at which it was queued."""


@dataclass(frozen=True)
class Reply:
    """A node agent's answer to a `Query`: for most, an item for each of its ranks."""

    items: list[Heartbeat] | list[StackSample] | list[QueuedCollective] | list[str] | list[int]
