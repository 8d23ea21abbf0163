"""Runs the audited command with the recording switched on, and otherwise as it would run by itself.

    supervisor ── watcher ── the command ── its ranks

The watcher is this module as a program. It adopts orphans, so that it knows every process that the command
leaves. All of them share one process group. So a signal that reaches the watcher, as Ctrl-C does, has reached
the command as well, and only one that the supervisor alone has got must be passed on.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import psutil

from ..errors import MachineFault, UsageError
from ..launch.linux import adopt_orphans
from .events import BUDGET, FOLDER_VARIABLE

_STARTUP = Path(__file__).parent / "recording" / "startup"
_STOPPING = (signal.SIGTERM, signal.SIGINT)
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
"""A scheduler may send these some time before a job's limit."""
_PASSED_ON = (*_STOPPING, *WARNINGS, signal.SIGHUP, signal.SIGQUIT)
_SAME_SIGNAL_SECONDS = 0.2
"""Copies of a signal within this time are one. `timeout` signals its child, and then the whole group."""
_STRAGGLER_SECONDS = 10.0
"""How long to wait, after the command's end, for a process that may be about to record or to end."""
_HELPER_SECONDS = 1.0
"""How long helpers such as multiprocessing's resource tracker may take to follow the command."""


class ScriptEnd(NamedTuple):
    code: int
    """The exit code, or the negative number of the signal that ended it."""
    seconds: float
    left_running: list[str]
    """The name and the id of each process that it has left at work."""
    interrupted: bool = False
    """Whether the audit got SIGTERM or Ctrl-C meanwhile."""


def run_script(command: list[str], logs: Path, most_bytes: int) -> ScriptEnd:
    """Run the command with this process's terminal and folder. Its ranks write their logs into `logs`."""
    (logs / BUDGET).write_bytes(min(most_bytes, 2**62).to_bytes(8))
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    received: set[int] = set()

    def tell_watcher(number: int) -> None:
        received.add(number)
        with suppress(OSError):
            ours.send(bytes([number]))

    words = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(logs.resolve()), *command]
    with ours, ours.makefile() as stream, handling(_PASSED_ON, tell_watcher):
        with theirs:
            watcher = subprocess.Popen(words, close_fds=False)  # The command may be meant to inherit some.
        answer = ""
        with suppress(ConnectionError):
            answer = stream.readline()
        watcher.wait()
    interrupted = not received.isdisjoint(_STOPPING)
    if not answer and interrupted:
        raise KeyboardInterrupt
    if not answer:
        raise MachineFault(f"the process that watches the command ended with code {watcher.returncode}")
    if isinstance(end := json.loads(answer), str):
        raise UsageError(f"{command[0]}: cannot be run: {end}. Give a command, as in `-- python eval.py`.")
    return ScriptEnd(*end)._replace(interrupted=interrupted)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Handle these signals within the block. One that is ignored, as under nohup, stays ignored."""
    previous = {
        number: signal.signal(number, lambda received, _: handler(received))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def say(message: str) -> None:
    with suppress(OSError):  # The terminal may have hung up.
        print(f"metricbench: {message}", file=sys.stderr, flush=True)


class _Watcher:
    def __init__(self, connection: socket.socket, logs: Path) -> None:
        self._connection, self._logs = connection, logs
        self._witnessed: dict[int, float] = {}
        """When each signal last reached this process."""
        self._reported: dict[int, float] = {}
        """When the supervisor got each signal that has not been dealt with yet."""
        self._terminated = False
        self._script = 0
        self._code: int | None = None

    def witness(self, number: int) -> None:
        self._witnessed[number] = time.monotonic()

    def run(self, command: list[str]) -> ScriptEnd | str:
        """Return how the command ended, or why it cannot be run."""
        path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {FOLDER_VARIABLE: str(self._logs), "PYTHONPATH": path}
        started = time.monotonic()
        try:
            script = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            return str(error.strerror)
        self._script = script.pid
        self._wait_while(lambda: self._code is None)
        script.returncode = code = self._code or 0
        seconds = time.monotonic() - started
        self._wait_while(self._may_be_recording, _STRAGGLER_SECONDS)
        # After a failure, a rank may wait for the dead one for ever.
        if code == 0 and (ranks := self._ranks()):
            say(f"waiting for ranks that outlive the command: {', '.join(map(_name, ranks))}.")
            self._wait_while(self._ranks)
        self._wait_while(_descendants, _HELPER_SECONDS)
        return ScriptEnd(code, seconds, list(map(_name, _descendants())))

    def _world_sizes(self) -> dict[int, int]:
        """Return the world size of each process that has opened a log, by its id."""
        names = (folder.name.split("-") for folder in sorted(self._logs.glob("*-*-*")))
        return {int(pid): int(world_size) for pid, _, world_size in names}

    def _ranks(self) -> list[psutil.Process]:
        sizes = self._world_sizes()
        return [process for process in _descendants() if sizes.get(process.pid, 1) > 1]

    def _may_be_recording(self) -> bool:
        sizes = self._world_sizes()
        return any(not sizes or process.pid in sizes for process in _descendants())

    def _wait_while(self, condition: Callable[[], object], seconds: float = inf) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline:
            if wait([self._connection], 0.02):
                self._listen()
            for number, reported in list(self._reported.items()):
                if time.monotonic() > reported + _SAME_SIGNAL_SECONDS:
                    del self._reported[number]
                    self._pass_on(number, self._witnessed.pop(number, -inf) > reported - 1)
            self._reap()

    def _listen(self) -> None:
        if not (numbers := self._connection.recv(64)):  # The supervisor has been killed.
            self._kill_all()
            shutil.rmtree(self._logs, ignore_errors=True)
            sys.exit(1)
        for number in numbers:
            self._reported.setdefault(number, time.monotonic())

    def _pass_on(self, number: int, has_arrived: bool) -> None:
        if number == signal.SIGTERM:
            if self._terminated:
                self._kill_all()
                return
            self._terminated = True
            say("waiting for the command to end after SIGTERM. A second SIGTERM kills it.")
        if not has_arrived:
            for pid in [self._script] if self._code is None else [rank.pid for rank in self._ranks()]:
                with suppress(OSError):
                    os.kill(pid, number)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._script:
                    self._code = os.waitstatus_to_exitcode(ended[1])

    def _kill_all(self) -> None:
        for _ in range(10):  # A process may start another as it is being killed.
            for process in (processes := _descendants()):
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(processes, timeout=_HELPER_SECONDS)
        if self._code is None:
            self._code = -signal.SIGKILL


def _descendants() -> list[psutil.Process]:
    alive = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def _name(process: psutil.Process) -> str:
    """Name a process by its program and the files among its arguments. The others may hold a password."""
    words = []
    with suppress(psutil.Error, OSError):
        words.append(process.name())
        words += [word for word in process.cmdline()[1:3] if Path(process.cwd(), word).is_file()]
    return " ".join([*words, f"(process {process.pid})"])


if __name__ == "__main__":
    adopt_orphans()
    with socket.socket(fileno=int(sys.argv[1])) as supervisor:
        supervisor.set_inheritable(False)
        watching = _Watcher(supervisor, Path(sys.argv[2]))
        with handling(_PASSED_ON, watching.witness), suppress(ConnectionError):
            supervisor.sendall(f"{json.dumps(watching.run(sys.argv[3:]))}\n".encode())
