"""Runs on several machines: torchrun starts a supervisor on each, and the first uses the others' ranks.

The nodes find each other through torchrun's store, and trust each other as torch.distributed does.
"""

import hmac
import json
import os
import secrets
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address

import psutil

from ..errors import MachineFault, UsageError
from .failure import node_lost

_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
_CONNECT_SECONDS = 20.0
_TOKEN_CHARACTERS = 32


class Cluster:
    def __init__(self) -> None:
        from torch.distributed import PrefixStore, rendezvous

        self._host, self._port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        store, self.node, self.nodes = next(rendezvous("env://", timeout=_RENDEZVOUS_TIMEOUT))
        self._store = PrefixStore(f"metricbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        self._followers: dict[int, tuple[str, int, str]] = {}
        self._controls: list[socket.socket] = []
        self._family, self._address = _route_to(self._host, self._port)
        self.interface = _interface_of(self._address)

    def lead(self) -> None:
        """Wait for the other nodes. They serve for as long as a control connection to each stays open."""
        for node in range(1, self.nodes):
            try:
                self._followers[node] = tuple(json.loads(self._store.get(f"node/{node}")))
            except RuntimeError:
                raise MachineFault(f"node {node} did not join. Its own output may say why") from None
            self._controls.append(self.connect(node))
        if ip_address(self._address).is_loopback:
            # Here the master's name is this node's own, which Debian and Ubuntu resolve to 127.0.1.1.
            self._host = self._controls[0].getsockname()[0]
            self.interface = _interface_of(self._host)

    def follow(self, fork_agent: Callable[[socket.socket], None]) -> None:
        """Start a node agent for each connection from the first node, until that node is done or gone."""
        token = secrets.token_hex(_TOKEN_CHARACTERS // 2)
        with socket.create_server((self._address, 0), family=self._family) as listener:
            self._store.set(
                f"node/{self.node}", json.dumps([self._address, listener.getsockname()[1], token])
            )
            while True:
                timeout = None if self._controls else _RENDEZVOUS_TIMEOUT.total_seconds()
                if select.select([listener, *self._controls], [], [], timeout)[0] != [listener]:
                    return
                if (connection := _accept(listener, token)) is None:
                    continue
                if self._controls:
                    fork_agent(connection)
                else:
                    self._controls.append(connection)

    def connect(self, node: int) -> socket.socket:
        host, port, token = self._followers[node]
        try:
            connection = socket.create_connection((host, port), _CONNECT_SECONDS)
            connection.sendall(token.encode())
        except OSError:
            raise node_lost(node) from None
        return _with_keep_alive(connection)

    def rendezvous(self) -> tuple[str, int, str]:
        return self._host, self._port, secrets.token_hex(8)

    def close(self) -> None:
        for control in self._controls:
            control.close()


def under_torchrun() -> bool:
    """Tell whether this process is one of several that torchrun has started."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return False
    if os.environ.get("LOCAL_WORLD_SIZE", "1") != "1":
        raise UsageError(
            "metricbench starts its own ranks, so torchrun needs --nproc-per-node 1. "
            "Set the number of ranks with --world-size."
        )
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _accept(listener: socket.socket, token: str) -> socket.socket | None:
    """Accept a connection if it sends the token first. Nothing is unpickled from any other peer."""
    connection, _ = listener.accept()
    connection.settimeout(5)
    with suppress(OSError):
        if hmac.compare_digest(connection.recv(_TOKEN_CHARACTERS, socket.MSG_WAITALL), token.encode()):
            return _with_keep_alive(connection)
    connection.close()
    return None


def _with_keep_alive(connection: socket.socket) -> socket.socket:
    """Switch on keep-alives, which notice within half a minute a node that has lost power."""
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


def _route_to(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    """Return this node's address on the network to `host`. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return family, probe.getsockname()[0]


def _interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, bound in interfaces if any(one.address == address for one in bound)), None)
