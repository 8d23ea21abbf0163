"""Joins a rank to a Horovod job, and watches its collectives, which torch's dispatcher never sees."""

import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import horovod.torch as hvd
import torch
import torch.distributed as dist
from horovod.torch import mpi_ops

from ..torch_internals import tree_leaves
from .backend import Meeting, Peers, Unfinished
from .horovod_job import PROCESS_SETS, process_set, start_worker
from .process_group import LOOPBACK, NEVER, never_preempt, open_store

_STARTS_A_COLLECTIVE = re.compile(r"horovod_torch_(?:grouped_)?([a-z]+)(?:_async_\w+)?")
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "join": "join",
}
"""Horovod's names of the collectives, each with the one that profiles use."""


class HorovodPeers(Peers):
    """Starts Horovod for the tested code, and a gloo group for the harness.

    That group is not registered with torch.distributed, or a metric would merge over it, as it cannot in a
    real Horovod job.
    """

    transport = "horovod"

    def __init__(self, meeting: Meeting) -> None:
        store = open_store(meeting)
        self._size = meeting.world_size
        if self._size > 1:
            never_preempt()
        self._group: Any = dist.ProcessGroupGloo(
            dist.PrefixStore("harness", store), meeting.rank, self._size, NEVER
        )
        self._rank = meeting.rank
        self._log = collective_log()
        interface = meeting.interface if meeting.rendezvous else None
        start_worker(meeting.rank, meeting.ranks_by_node, store, interface or LOOPBACK)

    def barrier(self) -> None:
        self._group.barrier().wait()

    def gather(self, item: Any) -> list[Any]:
        return [self._item_of(rank, item) for rank in range(self._size)]

    def broadcast(self, item: Any) -> Any:
        return self._item_of(0, item)

    def _item_of(self, rank: int, own: Any) -> Any:
        message = bytearray(pickle.dumps(own) if rank == self._rank else b"")
        length = torch.tensor(len(message), device="cpu")
        self._group.broadcast(length, rank).wait()
        message = message or bytearray(int(length))
        self._group.broadcast(torch.frombuffer(message, dtype=torch.uint8), rank).wait()
        return pickle.loads(message)

    def new_group(self, ranks: Sequence[int]) -> Any:
        return process_set(ranks)

    def clear(self) -> None:
        """Remove the process sets. Their members have started more collectives, so all count anew."""
        if PROCESS_SETS:
            while PROCESS_SETS:
                hvd.remove_process_set(PROCESS_SETS.popitem()[1])
            mpi_ops.mpi_lib.horovod_torch_reset()
            self._log.clear()

    def unfinished(self) -> Iterator[Unfinished]:
        # A rank may start a collective long before the others. That holds nobody up until it waits for it.
        if awaited := self._log.awaited:
            members = mpi_ops._basics._process_set_size(awaited.process_set)
            yield Unfinished(f"hvd.{awaited.operation}", repr(awaited), members, [])


class Collective(NamedTuple):
    """It is equal on the ranks whose collectives Horovod pairs."""

    operation: str
    process_set: int
    name: bytes | int
    """The name that it was given, or else the number from which Horovod makes one."""
    turn: int
    """How many collectives of this name the rank has started."""


class HorovodLog:
    """Wraps the functions of Horovod's compiled library that start a collective, and the one that waits."""

    def __init__(self) -> None:
        self.awaited: Collective | None = None
        self._started: dict[int, Collective] = {}
        self._turns: Counter[tuple[str, int, bytes]] = Counter()
        self._count: Callable[[str, int], None] | None = None
        library = mpi_ops.mpi_lib
        for name, function in list(vars(library).items()):
            if (match := _STARTS_A_COLLECTIVE.fullmatch(name)) and match[1] in _KINDS:
                setattr(library, name, partial(self._start, match[1], function))
        library.horovod_torch_wait_and_clear = partial(self._wait, library.horovod_torch_wait_and_clear)

    @contextmanager
    def reported_to(self, count: Callable[[str, int], None]) -> Iterator[None]:
        self._count = count
        try:
            yield
        finally:
            self._count = None

    def clear(self) -> None:
        self._started.clear()
        self._turns.clear()

    def _start(self, operation: str, function: Callable[..., int], *arguments: Any) -> int:
        handle = function(*arguments)
        ranks = 0 if operation == "join" else arguments[-3 if operation == "reducescatter" else -1]
        name = next((one for one in arguments if isinstance(one, bytes)), None)
        if name is None and operation not in ("barrier", "join"):
            self._started[handle] = Collective(operation, ranks, handle, 1)
        else:
            self._turns[key := (operation, ranks, name or b"")] += 1
            self._started[handle] = Collective(*key, self._turns[key])
        if self._count:
            inputs = [] if operation in ("barrier", "join") else tree_leaves(arguments[0])
            self._count(_KINDS[operation], sum(one.nbytes for one in inputs))
        return handle

    def _wait(self, function: Callable[[int], None], handle: int) -> None:
        self.awaited = self._started.pop(handle, None)
        try:
            function(handle)
        finally:
            self.awaited = None


@cache
def collective_log() -> HorovodLog:
    return HorovodLog()
