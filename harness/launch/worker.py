"""The main loop of a rank's process, which joins the group and then runs calls until it is killed."""

import faulthandler
import importlib
import os
import pickle
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from . import linux, queued
from .channel import Channel
from .compiling import report_compiling
from .confinement import attributed
from .joining import join
from .messages import JOINING, NodeSettings, Raised, Returned, Start
from .pickling import dumps
from .rank import StatusBuffer
from .stacks import STACK_SIGNAL, describe_exception


def isolate(settings: NodeSettings, output: int, stacks: int) -> None:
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
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(STACK_SIGNAL, stacks, all_threads=True)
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
            settings.confinement.restrict(scratch, on_cpu=start.device == "cpu")
        rank = join(index, start, scratch, status)
        if start.world_size > 1:
            queued.answer_requests(requests, index, rank.backend)
        else:
            requests.close()
        if "torch._dynamo" in sys.modules:
            report_compiling(status)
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
        channel.send(Raised(index, *describe_exception(attributed(error))))
        # Leaving now would break the others' connections, and they would seem to have failed too.
        with suppress(EOFError):
            channel.receive()
