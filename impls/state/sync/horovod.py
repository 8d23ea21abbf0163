"""Runs the collectives of a Horovod job, or of one of its process sets, through the host's memory."""

import sys
from typing import Any, cast

import torch
from torch import Tensor

from metricbench import Context

from .communicator import Communicator

_NAME = "metricbench"
"""Horovod names any other collective by how many the rank has started. That differs between ranks after
`hvd.join()` or work in process sets, and they would then wait for each other for ever."""


def running_horovod() -> Any:
    """Return `horovod.torch` if this process is one of its workers, or else None. It imports nothing."""
    hvd = sys.modules.get("horovod.torch")
    return hvd if hvd is not None and hasattr(hvd, "init") and hvd.is_initialized() else None


class HorovodCommunicator(Communicator):
    def __init__(self, ctx: Context) -> None:
        self._hvd = hvd = running_horovod()
        self._ranks = cast(Any, ctx.group) or hvd.global_process_set
        self._workers = hvd.rank(), hvd.size()
        self.group = ctx.group
        self.rank, self.size = (
            (self._ranks.rank(), self._ranks.size()) if self._ranks.included() else (-1, -1)
        )
        self._kinds, self._fallback = ["cpu"], torch.device("cpu")

    def is_current(self) -> bool:
        """An elastic job starts again with other workers."""
        hvd = running_horovod()
        return hvd is not None and self._workers == (hvd.rank(), hvd.size())

    def in_one_step(self, tensor: Tensor) -> bool:
        return False

    def gather(self, message: Tensor) -> Tensor:
        """Horovod can only gather on all ranks."""
        return self.all_gather(message)[: self.size if self.rank == 0 else 0]

    def broadcast(self, message: bytes) -> bytes:
        first = self._ranks.ranks[0]
        received: bytes = self._hvd.broadcast_object(message, first, _NAME, self._ranks)
        return received

    def _gather_bytes(self, sent: Tensor) -> Tensor:
        # Horovod's own thread resizes the result, which torch forbids for a tensor of inference mode.
        with torch.inference_mode(False):
            handle = self._hvd.allgather_async(sent.contiguous(), _NAME, self._ranks)
        received: Tensor = self._hvd.synchronize(handle)
        return received

    def _reduced(self, sent: Tensor, reduce: str) -> Tensor:
        operation = {"sum": self._hvd.Sum, "max": self._hvd.Max, "min": self._hvd.Min}[reduce]
        sent = sent.long() if sent.dtype == torch.uint8 else sent  # Horovod reduces no bytes.
        sent = sent.contiguous()
        if sent.numel():
            self._hvd.allreduce_(sent, name=_NAME, op=operation, process_set=self._ranks)
        return sent
