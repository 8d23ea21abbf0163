"""Runs the audited command with the recording switched on, so that none of its processes outlives the audit.

    supervisor ── watcher ── the command ── its ranks

The watcher is this module as a program. It adopts orphans, and ends them all when the command has ended or
the supervisor closes their connection, as it does on Ctrl-C and by being killed.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import psutil

from ..errors import MachineFault, UsageError
from ..launch.linux import adopt_orphans
from .events import BUDGET, FOLDER_VARIABLE

_STARTUP = Path(__file__).parent / "recording" / "startup"
_STRAGGLER_SECONDS = 10.0
"""How long the command may go on after Ctrl-C, and its ranks after its end, as Lightning's do."""
_GRACE_SECONDS = 3.0


class ScriptEnd(NamedTuple):
    code: int
    """The exit code, or the negative number of the signal that ended it."""
    seconds: float


def run_script(command: list[str], logs: Path, most_bytes: int) -> ScriptEnd:
    """Run the command with this process's terminal and folder. Its ranks write their logs into `logs`."""
    (logs / BUDGET).write_bytes(min(most_bytes, 2**62).to_bytes(8))
    ours, theirs = socket.socketpair()
    words = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(logs.resolve()), *command]
    with theirs:
        watcher = subprocess.Popen(words, pass_fds=[theirs.fileno()])
    try:
        with ours, ours.makefile() as stream:
            answer = stream.read()
    finally:
        watcher.wait()
    if not answer:
        raise MachineFault(f"the process that watches the command ended with code {watcher.returncode}")
    if isinstance(end := json.loads(answer), str):
        raise UsageError(f"{command[0]}: cannot be run: {end}. Give a command, as in `-- python eval.py`.")
    return ScriptEnd(*end)


def _watch(connection: socket.socket, logs: str, command: list[str]) -> None:
    adopt_orphans()
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        connection.shutdown(socket.SHUT_RD)  # As if it had been closed.

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, the command must ignore it too.
            signal.signal(number, stop)
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    started = time.monotonic()
    answer: object
    try:
        script = subprocess.Popen(command, env=os.environ | {FOLDER_VARIABLE: logs, "PYTHONPATH": path})
    except OSError as error:
        answer = error.strerror
    else:
        while script.poll() is None and not wait([connection], 0.02):
            pass
        if signal.SIGINT in received:  # The command got the Ctrl-C too, and may be saving its work.
            with suppress(subprocess.TimeoutExpired):
                script.wait(_STRAGGLER_SECONDS)
        answer = [
            -signal.SIGINT if script.returncode is None else script.returncode,
            time.monotonic() - started,
        ]
        _wait_for_descendants(0.0 if wait([connection], 0) else _STRAGGLER_SECONDS)
        for number in (signal.SIGTERM, *[signal.SIGKILL] * 10):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.send_signal(number)
            _wait_for_descendants(_GRACE_SECONDS)
    with suppress(OSError):
        connection.sendall(json.dumps(answer).encode())


def _wait_for_descendants(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.01)


if __name__ == "__main__":
    _watch(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], sys.argv[3:])
