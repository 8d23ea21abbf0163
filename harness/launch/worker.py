"""The main loop of a rank's process, which joins the group and then runs calls until it is killed."""

import faulthandler
import importlib
import os
import pickle
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch
from wrapt import register_post_import_hook

from ..backends import BACKENDS, Backend
from ..backends.backend import Meeting, Peers
from ..torch_internals import around_compilations
from . import linux, stacks
from .confinement import attributed
from .messages import JOINING, Channel, NodeSettings, QueuedCollective, Raised, Returned, Start
from .pickling import dumps
from .rank import Rank, StatusBuffer

_LAUNCHERS_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_COMPILING_SECONDS = 1200.0
"""A compilation that takes longer than this is left to time out."""


def isolate(settings: NodeSettings, output: int, stack_output: int) -> None:
    """Take the supervisor's folder and environment, and let the node agent watch and end this process."""
    os.setpgid(0, 0)
    linux.die_with_parent()
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    sys.stdout, sys.stderr = (
        open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        for descriptor in (1, 2)
    )
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.enable(stack_output, all_threads=False)
    faulthandler.register(stacks.STACK_SIGNAL, stack_output, all_threads=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # Short of memory, the kernel takes a rank first.
    os.environ.clear()
    os.environ.update(settings.environment)
    os.chdir(settings.folder)
    if settings.sys_path is not None:
        sys.path[:] = settings.sys_path
    importlib.invalidate_caches()


def serve(
    channel: Channel,
    requests: Channel,
    index: int,
    start: Start,
    settings: NodeSettings,
    scratch: str,
    status: StatusBuffer,
) -> None:
    try:
        status.write(JOINING)
        if settings.confinement:
            settings.confinement.restrict(scratch, on_cpu=not start.backend.uses_nccl)
        device, peers = _join(index, start, scratch, settings.interface)
        rank = Rank(index, start.world_size, device, start.backend, peers, status)
        if start.world_size > 1:
            _answer_requests(requests, index, start.backend, peers)
        else:
            requests.close()
        if "torch._dynamo" in sys.modules:  # Then no import hook need slow down the rank's imports.
            _report_compiling(status)
        else:
            register_post_import_hook(lambda _: _report_compiling(status), "torch._dynamo")
        if settings.prepare is not None:
            status.write("loading the plug-ins")
            pickle.loads(settings.prepare)()
        result = None
        while True:
            channel.send(Returned(index, dumps(result)))
            payload = channel.receive().payload
            status.write("")
            function, args, kwargs = pickle.loads(payload)
            result = function(rank, *args, **kwargs)
    except BaseException as error:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        channel.send(Raised(index, *stacks.describe_exception(attributed(error))))
        # Leaving now would break the others' connections, and they would seem to have failed too.
        with suppress(EOFError):
            channel.receive()


def _join(index: int, start: Start, scratch: str, interface: str | None) -> tuple[torch.device, Peers]:
    torch.set_num_threads(start.threads)
    if start.hide_gpus:
        for backend in BACKENDS.values():
            os.environ.update(backend.hiding_environment())
    device = start.backend.claim(index - start.ranks_by_node[start.node].start)
    for name in _LAUNCHERS_VARIABLES:
        os.environ.pop(name, None)
    if not start.distributed:
        return device, start.backend.stay_alone()
    meeting = Meeting(index, start.ranks_by_node, start.node, scratch, start.rendezvous, interface)
    return device, start.backend.join(device, meeting)


def _answer_requests(channel: Channel, index: int, backend: Backend, peers: Peers) -> None:
    """Start the thread that answers each message with a list of the rank's oldest unfinished collective."""

    def oldest() -> list[QueuedCollective]:
        # The record of collectives is private to torch. Without it, such a hang ends at the run's timeout.
        with suppress(Exception):
            for one in peers.unfinished():
                frames = stacks.without_launch(one.frames)
                if not stacks.in_harness_collective(frames):
                    name = backend.collective_in(frames) or one.name
                    return [QueuedCollective(index, name, one.signature, one.members, stacks.render(frames))]
        return []

    def answer() -> None:
        with suppress(EOFError, OSError):
            while channel.read():
                channel.send(oldest())

    threading.Thread(target=answer, name="metricbench-queued", daemon=True).start()


def _report_compiling(status: StatusBuffer) -> None:
    """Report the rank as making progress while `torch.compile` works, which can take minutes."""
    running: list[threading.Event] = []

    def repeat_note(done: threading.Event) -> None:
        deadline = time.monotonic() + _COMPILING_SECONDS
        while not done.wait(0.2) and time.monotonic() < deadline:
            status.write(status.read()[1])

    def start(*_: object) -> None:
        running.append(threading.Event())
        threading.Thread(target=repeat_note, args=(running[-1],), daemon=True).start()

    def end(*_: object) -> None:
        while running:
            running.pop().set()

    around_compilations(start, end)
