"""The fork server: imports the libraries once, then forks a node agent for each pair of sockets sent to it.

It must stay single-threaded, run no tensor operation and leave CUDA alone, or its children deadlock.
"""

import gc
import os
import pkgutil
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from .messages import PROTOCOL, AgentFailed, Channel


def main(descriptor: int, protocol: int, preload: list[str]) -> None:
    if protocol != PROTOCOL:
        sys.exit(f"its metricbench speaks protocol {PROTOCOL}, and this one {protocol}")
    supervisor = os.getppid()
    control = socket.socket(fileno=descriptor)
    gc.disable()  # Imports leave little garbage, and searching for it takes a third of their time.
    for name in _expanded(preload):
        if os.getppid() != supervisor:
            return
        # What is missing or broken fails again in the rank that needs it, and is reported there.
        with suppress(Exception):
            import_module(name)
    from .agent import run_agent

    gc.freeze()  # A collection in a child would otherwise copy every page that holds an object.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = os.getpid()
    while os.getppid() == supervisor:
        if not select.select([control], [], [], 1.0)[0]:
            continue
        _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not descriptors:
            return
        channel, settings = (socket.socket(fileno=number) for number in descriptors)
        try:
            if os.fork() == 0:
                try:
                    control.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    run_agent(channel, settings, server)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
        except OSError as error:
            with suppress(OSError):
                Channel(channel).send(AgentFailed(f"no process can be started: {error.strerror}"))
        channel.close()
        settings.close()


def _expanded(names: list[str]) -> Iterator[str]:
    """Yield the module names, with `package.*` replaced by the package and each module in it."""
    for name in names:
        yield (package := name.removesuffix(".*"))
        folders = getattr(sys.modules.get(package), "__path__", []) if name != package else []
        yield from (module.name for module in pkgutil.iter_modules(folders, f"{package}."))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    os._exit(0)  # Tearing the libraries down takes a second, and serves nothing.
