"""Runs the audited command with the recording switched on, and otherwise as it would run by itself.

    supervisor ── watcher ── the command ── its ranks

The watcher is this module as a program. It adopts orphans, so that it knows every process that the command
leaves, and it explains hangs. All of them start in one process group. So a signal that reaches the watcher,
as Ctrl-C does, has reached the command too, unless that has left the group. Any other must be passed on.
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
from ..launch.linux import adopt_orphans, kill_descendants
from ..text import printable
from .events import BUDGET, FOLDER_VARIABLE
from .hangs import HangWatch

_STARTUP = Path(__file__).parent / "recording" / "startup"
STOPPING = (signal.SIGTERM, signal.SIGINT)
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
"""A scheduler may send these some time before a job's limit."""
_PASSED_ON = (*STOPPING, *WARNINGS, signal.SIGHUP, signal.SIGQUIT)
_SAME_SIGNAL_SECONDS = 0.2
"""Copies of a signal within this time are one. `timeout` signals its child, and then the whole group."""
_STRAGGLER_SECONDS = 10.0
"""How long to wait, after the command's end, for a process that may be about to record or to end."""
_HELPER_SECONDS = 1.0
"""How long helpers such as multiprocessing's resource tracker may take to follow the command."""
_MODULE, _SETTINGS = "METRICBENCH_WATCHER", "METRICBENCH_WATCHER_SETTINGS"
_START_WATCHER = f"import os, runpy; runpy.run_module(os.environ.pop('{_MODULE}'), run_name='__main__')"
"""It does not name the package, or `pkill -f metricbench` would look to the watcher as Ctrl-C does."""


class ScriptEnd(NamedTuple):
    code: int
    """The exit code, or the negative number of the signal that ended it."""
    seconds: float
    left_running: list[str]
    """The name and the id of each process that it has left at work."""
    interrupted: bool = False
    """Whether the audit got SIGTERM or Ctrl-C meanwhile."""
    signalled: bool = False
    """Whether it got any signal that is passed on."""
    timed_out: bool = False
    hang: str = ""
    """Where each rank stood, if the command failed or timed out in a hang."""
    standing: str = ""
    """Where each rank stood, if it timed out."""


def run_script(
    command: list[str], logs: Path, most_bytes: int, timeout: float | None = None, *, if_killed: str = ""
) -> ScriptEnd:
    """Run the command with this process's terminal and folder. Its ranks write their logs into `logs`.

    It is killed after `timeout` seconds. The watcher says `if_killed` if this process is killed meanwhile.
    """
    (logs / BUDGET).write_bytes(min(most_bytes, 2**62).to_bytes(8))
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    received: set[int] = set()

    def tell_watcher(number: int) -> None:
        received.add(number)
        with suppress(OSError):
            ours.send(bytes([number]))

    words = [sys.executable, "-P", "-c", _START_WATCHER, *command]
    settings = json.dumps([theirs.fileno(), str(logs.resolve()), timeout, if_killed])
    environment = os.environ | {_MODULE: __name__, _SETTINGS: settings}
    with ours, ours.makefile() as stream, handling(_PASSED_ON, tell_watcher):
        with theirs:
            # The command may be meant to inherit some descriptors.
            watcher = subprocess.Popen(words, env=environment, close_fds=False)
        answer = ""
        with suppress(ConnectionError):
            answer = stream.readline()
        watcher.wait()
    interrupted = not received.isdisjoint(STOPPING)
    if not answer and interrupted:
        raise KeyboardInterrupt
    if not answer:
        raise MachineFault(f"the process that watches the command ended with code {watcher.returncode}")
    if isinstance(end := json.loads(answer), str):
        raise UsageError(f"{command[0]}: cannot be run: {end}. Give a command, as in `-- python eval.py`.")
    return ScriptEnd(*end)._replace(interrupted=interrupted, signalled=bool(received))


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
    def __init__(self, connection: socket.socket, logs: Path, timeout: float | None, if_killed: str) -> None:
        self._connection, self._logs = connection, logs
        self._timeout, self._if_killed = timeout or inf, if_killed
        advice = "Press Ctrl-C to end it. With --timeout SECONDS, the audit would end it for you."
        if timeout:
            advice = f"It will be killed when it has run for {timeout:g} s."
        self._hangs = HangWatch(logs, lambda message: say(printable(message)), advice)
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
        deadline = started + self._timeout
        self._wait_while(lambda: self._code is None, self._timeout)
        seconds = time.monotonic() - started
        if self._code is not None:
            self._wait_while(self._may_be_recording, _STRAGGLER_SECONDS)
        # After a failure, a rank may wait for the dead one for ever.
        if self._code == 0 and (ranks := self._ranks()):
            say(
                "the command has ended, and the audit is waiting for its ranks: "
                f"{', '.join(map(_name, ranks))}."
            )
            self._wait_while(self._ranks, deadline - time.monotonic())
        if self._code is None or (self._code == 0 and self._ranks()):
            end = self._time_out(seconds)
        else:
            self._wait_while(_descendants, _HELPER_SECONDS)
            hang = self._hangs.hang if self._code else ""
            end = ScriptEnd(self._code, seconds, list(map(_name, _descendants())), hang=hang)
        script.returncode = end.code
        return end

    def _time_out(self, seconds: float) -> ScriptEnd:
        standing, hang = self._hangs.last_look(), self._hangs.hang
        say(f"killing the command, because it has run for the {self._timeout:g} s of --timeout.")
        self._pass_on(signal.SIGTERM, in_our_group=False)
        self._wait_while(lambda: self._code is None or self._ranks(), _STRAGGLER_SECONDS)
        self._kill_all()
        return ScriptEnd(
            self._code or -signal.SIGTERM, seconds, [], timed_out=True, hang=hang, standing=standing
        )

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
                    self._handle(number, self._witnessed.pop(number, -inf) > reported - 1)
            self._reap()
            self._hangs.look()

    def _listen(self) -> None:
        if not (numbers := self._connection.recv(64)):  # The supervisor has been killed.
            self._kill_all()
            shutil.rmtree(self._logs, ignore_errors=True)
            if self._if_killed:
                say(f"the audit was killed. {self._if_killed}")
            sys.exit(1)
        for number in numbers:
            self._reported.setdefault(number, time.monotonic())

    def _handle(self, number: int, in_our_group: bool) -> None:
        if number == signal.SIGTERM:
            if self._terminated:
                self._kill_all()
                return
            self._terminated = True
            say("waiting for the command to end after SIGTERM. A second SIGTERM kills it.")
        self._pass_on(number, in_our_group=in_our_group)

    def _pass_on(self, number: int, *, in_our_group: bool) -> None:
        """Send a signal to the command, or the ranks that outlive it, unless their whole group has had it."""
        for pid in [self._script] if self._code is None else [rank.pid for rank in self._ranks()]:
            with suppress(OSError):
                if not (in_our_group and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, number)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._script:
                    self._code = os.waitstatus_to_exitcode(ended[1])

    def _kill_all(self) -> None:
        kill_descendants()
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
    descriptor, folder, limit, last_words = json.loads(os.environ.pop(_SETTINGS))
    with socket.socket(fileno=descriptor) as supervisor:
        supervisor.set_inheritable(False)
        watching = _Watcher(supervisor, Path(folder), limit, last_words)
        with handling(_PASSED_ON, watching.witness), suppress(ConnectionError):
            supervisor.sendall(f"{json.dumps(watching.run(sys.argv[1:]))}\n".encode())
