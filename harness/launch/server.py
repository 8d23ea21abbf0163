"""The fork server: imports the libraries once, then forks a warden for each pair of sockets it is sent.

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
from pathlib import Path

from .messages import PROTOCOL

_LIBRARIES = (
    "torch",
    "torch._dynamo",  # Optimisers, DistributedDataParallel and dispatch modes import it on first use.
    "torchmetrics",
    "ignite.engine",
    "ignite.metrics.regression",
    "torcheval.metrics.toolkit",
    "sklearn.datasets",
    "sklearn.metrics",
)
_RANK_SIDE = (
    "plugins",
    "study.inventory",
    "study.smoke_tests",
    "verification",
    "timing",
    "workloads",
    "profiling",
)


def main(descriptor: int, protocol: int) -> None:
    if protocol != PROTOCOL:
        sys.exit(f"its metricbench speaks protocol {PROTOCOL}, and this one {protocol}")
    supervisor = os.getppid()
    control = socket.socket(fileno=descriptor)
    for name in _preloaded():
        if os.getppid() != supervisor:
            return
        # What is missing or broken fails again in the rank that needs it, and is reported there.
        with suppress(Exception):
            import_module(name)
    from .agent import run_agent

    gc.freeze()  # A collection in a child would otherwise copy every page that holds an object.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = os.getpid()
    while os.getppid() == supervisor:
        if not select.select([control], [], [], 1.0)[0]:
            continue
        _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not descriptors:
            return
        channel, settings = (socket.socket(fileno=number) for number in descriptors)
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                run_agent(channel, settings, server)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        channel.close()
        settings.close()


def _preloaded() -> Iterator[str]:
    """Never the implementations: the gate runs two versions of them from one server."""
    yield from _LIBRARIES
    for name in _RANK_SIDE:
        yield f"metricbench.{name}"
        folder = str(Path(__file__).parents[1] / name)
        yield from (module.name for module in pkgutil.iter_modules([folder], f"metricbench.{name}."))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)  # Tearing the libraries down takes a second, and serves nothing.
