"""Joins ranks through torch.distributed, over gloo, NCCL or XLA's collectives."""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from traceback import FrameSummary
from typing import Any

import torch
import torch.distributed as dist

from ..torch_internals import flight_record, group_named
from .backend import Meeting, Peers, Unfinished
from .waits import mark_collective_waits

# The supervisor holds the real deadline; torch's own must never come first.
NEVER = timedelta(days=1)
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_NCCL_DEFAULTS = {
    # A watchdog's request for a dump has no prefix in the store, so every later group would obey it too.
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    # Before torch 2.7.1, `device_id` switches on non-blocking NCCL, which can hang.
    "TORCH_NCCL_USE_COMM_NONBLOCKING": "0",
}
_RECORD_DUMPS = {"nccl": "_dump_nccl_trace", "gloo": "_dump_fr_trace"}


def open_store(meeting: Meeting) -> dist.Store:
    """Open the store through which the ranks find each other. On one node, they listen on loopback alone."""
    if meeting.rendezvous is None:
        os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK)
        return dist.FileStore(f"{meeting.folder}/store", meeting.world_size)
    if meeting.interface and not os.environ.get("GLOO_SOCKET_IFNAME"):
        # gloo would otherwise listen wherever the host's name leads.
        os.environ["GLOO_SOCKET_IFNAME"] = meeting.interface
    host, port, prefix = meeting.rendezvous
    return dist.PrefixStore(prefix, dist.TCPStore(host, port, timeout=NEVER))


class TorchPeers(Peers):
    """Starts the default process group for the tested code, and a second one over gloo for the harness."""

    transport: str

    def __init__(
        self,
        meeting: Meeting,
        store: dist.Store,
        transport: str,
        card: torch.device | None = None,
    ) -> None:
        self.transport = transport
        size, local_rank = meeting.world_size, meeting.rank - meeting.local_ranks.start
        # ignite reads these to find its local rank, and SLURM's before any other.
        os.environ.update(
            RANK=str(meeting.rank),
            WORLD_SIZE=str(size),
            LOCAL_RANK=str(local_rank),
            SLURM_LOCALID=str(local_rank),
            LOCAL_WORLD_SIZE=str(len(meeting.local_ranks)),
        )
        os.environ.update(_NCCL_DEFAULTS | os.environ)
        if transport == "gloo" and size > 1:
            never_preempt()
        dist.init_process_group(
            transport, store=store, rank=meeting.rank, world_size=size, timeout=NEVER, device_id=card
        )
        self._size = size
        self._group = None
        if size > 1:
            self._group = dist.new_group(backend="gloo", timeout=NEVER)
            mark_collective_waits()

    def barrier(self) -> None:
        if self._group is not None:
            # dist.barrier() would pick a GPU for itself on some versions of torch, even for gloo.
            self._group.barrier().wait()

    def gather(self, item: Any) -> list[Any]:
        items = [item] * self._size
        if self._group is not None:
            dist.all_gather_object(items, item, group=self._group)
        return items

    def broadcast(self, item: Any) -> Any:
        items = [item]
        if self._group is not None:
            dist.broadcast_object_list(items, src=0, group=self._group)
        return items[0]

    def new_group(self, ranks: Sequence[int]) -> dist.ProcessGroup:
        group: dist.ProcessGroup = dist.new_group(list(ranks))
        return group

    def destroy_group(self, group: dist.ProcessGroup) -> None:
        dist.destroy_process_group(group)

    def unfinished(self) -> Iterator[Unfinished]:
        return unfinished_collectives(self.transport)


def unfinished_collectives(transport: str) -> Iterator[Unfinished]:
    """Read torch's flight recorder.

    An NCCL collective returns as soon as it is queued, and the rank spins later, in whatever waits for
    the GPU. So its stack does not show the collective, and its CPU time does not show that it waits.
    """
    for entry in pickle.loads(flight_record(_RECORD_DUMPS[transport])).get("entries", ()):
        if entry["retired"] or entry["is_p2p"]:
            continue
        group, name = entry["process_group"][0], entry["profiling_name"]
        frames = [FrameSummary(one["filename"], one["line"], one["name"]) for one in entry.get("frames", ())]
        signature = repr((group, name, entry["input_sizes"], entry["input_dtypes"]))
        yield Unfinished(name.partition(":")[2], signature, group_named(group).size(), frames[::-1])


def never_preempt() -> None:
    """Make this thread, and those that it starts, let the running thread finish its time slice on waking.

    gloo's polling thread spins while another holds a connection's lock. Where it has just taken that one's
    core, a collective stalls for milliseconds, and times would measure the scheduler's luck.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
