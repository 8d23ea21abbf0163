"""Finds the collectives that ranks have queued and that cannot finish.

An NCCL collective returns as soon as it is queued, and the rank spins later, in whatever waits for the GPU.
So a rank's stack does not show the collective, and its CPU time does not show that it waits. torch's flight
recorder does, and a thread in each rank reads it on request.
"""

import pickle
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from traceback import FrameSummary

from . import stacks
from .channel import Channel
from .messages import QueuedCollective

_DUMPS = {"nccl": "_dump_nccl_trace", "gloo": "_dump_fr_trace"}


def answer_requests(channel: Channel, index: int, backend: str | None) -> None:
    """Start the thread that answers each message with a list of the rank's oldest unfinished collective."""

    def serve() -> None:
        with suppress(EOFError, OSError):
            while channel.read():
                found = []
                # The recorder is private to torch. Without it, such a hang ends at the run's timeout.
                with suppress(Exception):
                    found = _oldest(index, backend) if backend else []
                channel.send(found)

    threading.Thread(target=serve, name="metricbench-queued", daemon=True).start()


def _oldest(index: int, backend: str) -> list[QueuedCollective]:
    import torch

    native = torch._C._distributed_c10d
    dump = getattr(native, _DUMPS[backend])(includeCollectives=True, includeStackTraces=True, onlyActive=True)
    for entry in pickle.loads(dump).get("entries", ()):
        if entry["retired"] or entry["is_p2p"]:
            continue
        group = entry["process_group"][0]
        frames = stacks.without_launch(
            [FrameSummary(one["filename"], one["line"], one["name"]) for one in entry.get("frames", ())][::-1]
        )
        if stacks.in_harness_collective(frames):
            continue
        name = stacks.collective(frames) or entry["profiling_name"].partition(":")[2]
        signature = repr((group, entry["profiling_name"], entry["input_sizes"], entry["input_dtypes"]))
        members = native._resolve_process_group(group).size()
        return [QueuedCollective(index, name, signature, members, stacks.render(frames))]
    return []


def unmatched(queued: Sequence[QueuedCollective]) -> dict[int, QueuedCollective]:
    """Pick, by rank, those that not all members have queued alike. The rest only wait for earlier work."""
    alike = Counter(one.signature for one in queued)
    return {one.rank: one for one in queued if alike[one.signature] < one.members}
