"""Starts fork servers and asks them for node agents. All threads of the supervisor share the servers."""

import atexit
import os
import socket
import subprocess
import tempfile
import threading
from contextlib import closing, suppress

from ..errors import MachineFault, UsageError, machine_fault_behind
from .messages import PROTOCOL, Channel, NodeSettings

_SERVER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Libraries ask torch.cuda.is_available() as they load; this answers them without initialising CUDA.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class ForkServer:
    def __init__(self, python: str, preload: tuple[str, ...]) -> None:
        self._owner = os.getpid()
        self._control, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the server
        # -P keeps the working folder off sys.path, where a user's torch.py or harness/ could shadow ours.
        command = [python, "-P", "-m", f"{__package__}.server", str(theirs.fileno()), str(PROTOCOL), *preload]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    command,
                    env=os.environ | _SERVER_ENVIRONMENT,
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


_servers: dict[tuple[str, tuple[str, ...]], ForkServer] = {}
_lock = threading.Lock()


def fork_server(python: str, preload: tuple[str, ...]) -> ForkServer:
    """Return the running server with these settings, or start one. A new one imports in the background."""
    with _lock:
        if (python, preload) not in _servers or not _servers[python, preload].alive:
            _servers[python, preload] = ForkServer(python, preload)
        return _servers[python, preload]
