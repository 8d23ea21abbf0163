"""Runs the collectives of one process group, for tensors on any device and over any backend."""

from collections.abc import Callable, Sequence
from weakref import ref

import torch
import torch.distributed as dist
from torch import Tensor

from metricbench import Context

from ..storage import concatenate

Gather = Callable[[Tensor, "dist.ProcessGroup | None"], Sequence[Tensor]]

_NATIVE = (torch.int64, torch.float64, torch.uint8, torch.int32, torch.float32)
"""The dtypes that every backend takes. Half precision is left out, since it would round at each hop."""
_ONE_STEP = 64 * 1024
"""Up to this many bytes, the steps saved by an all-to-all repay copying the tensor once for each rank."""
_ALL_GATHER = "all_gather_single" if hasattr(dist, "all_gather_single") else "all_gather_into_tensor"
"""The function has the first name from torch 2.13 on."""


def torch_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


class Communicator:
    """No method changes its argument or returns an alias of it, and results are on the argument's device."""

    def __init__(self, ctx: Context) -> None:
        self.group = ctx.group
        self.rank = dist.get_rank(ctx.group)
        self.size = dist.get_world_size(ctx.group)
        backends = dict(entry.split(":") for entry in dist.get_backend_config(ctx.group).split(","))
        self._on_host = "cpu" in backends
        # The host's backend would stage other tensors through the host itself, in only some collectives.
        self._kinds = ["cpu"] if self._on_host else []
        self._kinds += [kind for kind, backend in backends.items() if backend != backends.get("cpu")]
        # A device without an index is the current one.
        self._fallback = ctx.device if ctx.device.type == self._kinds[0] else torch.device(self._kinds[0])
        self._job = ref(dist.group.WORLD)  # A strong reference would keep the default group running.

    def is_current(self) -> bool:
        """Say whether the job for which this was made still runs, and has not been replaced."""
        return torch_joined() and self._job() is dist.group.WORLD

    def device_for(self, device: torch.device) -> torch.device:
        """Return the device from which to send a tensor that is on `device`. NCCL takes none on the host."""
        return device if device.type in self._kinds else self._fallback

    def in_one_step(self, tensor: Tensor) -> bool:
        """Say whether to gather by an all-to-all. On the host, the other collectives go round a ring."""
        return self._on_host and tensor.is_cpu and tensor.dtype in _NATIVE and 0 < tensor.nbytes <= _ONE_STEP

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every rank's tensor, stacked. All must have one shape and dtype."""
        if self.in_one_step(tensor):
            sent = tensor.expand(self.size, *tensor.shape).contiguous()
            received = torch.empty_like(sent)
            dist.all_to_all_single(received, sent, group=self.group)
            return received
        sent = self._bytes(tensor)
        received = self._gather_bytes(sent) if len(sent) else sent.new_empty(0)
        return received.to(tensor.device).view(tensor.dtype).view(self.size, *tensor.shape)

    def gather(self, message: Tensor) -> Tensor:
        """Return every rank's bytes, stacked, on the group's first rank. The others get an empty stack."""
        sent = self._bytes(message)
        received = sent.new_empty(self.size if self.rank == 0 else 0, len(sent))
        if len(sent):
            dist.gather(sent, list(received) or None, group=self.group, group_dst=0)
        return received.to(message.device)

    def all_reduce(self, tensor: Tensor, reduce: str) -> Tensor:
        wide = torch.float64 if tensor.is_floating_point() else torch.int64
        dtype = tensor.dtype if tensor.dtype in _NATIVE else wide
        sent = tensor.to(self.device_for(tensor.device), dtype, copy=True)
        sent = self._extreme(sent, reduce) if reduce in ("max", "min") else self._reduced(sent, "sum")
        return (sent / self.size if reduce == "mean" else sent).to(tensor.device, tensor.dtype)

    def broadcast(self, message: bytes) -> bytes:
        """Return the message of the group's first rank."""
        box = [message]
        dist.broadcast_object_list(box, group=self.group, group_src=0, device=self._fallback)
        return box[0]

    def _gather_bytes(self, sent: Tensor) -> Tensor:
        received = sent.new_empty(self.size * len(sent))
        getattr(dist, _ALL_GATHER)(received, sent, self.group)
        return received

    def _reduced(self, sent: Tensor, reduce: str) -> Tensor:
        """Return the sum, max or min over the ranks. It may overwrite `sent`."""
        dist.all_reduce(sent, getattr(dist.ReduceOp, reduce.upper()), self.group)
        return sent

    def _extreme(self, sent: Tensor, reduce: str) -> Tensor:
        if not sent.is_floating_point():
            return self._reduced(sent, reduce)
        # Whether a backend's comparison keeps a NaN depends on the order of ranks, so it travels as a flag.
        sign = 1 if reduce == "max" else -1
        flagged = self._reduced(torch.stack([sent, sent.isnan().to(sent.dtype) * sign]), reduce)
        return flagged[0].masked_fill(flagged[1] != 0, torch.nan)

    def _bytes(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device_for(tensor.device)).reshape(-1).view(torch.uint8)


class CustomGather(Communicator):
    """Gathers by a user's function, which gets tensors of one shape and dtype on all ranks."""

    def __init__(self, ctx: Context, gather: Gather) -> None:
        self._gather = gather
        if torch_joined():
            super().__init__(ctx)
        else:
            self.group, self._kinds, self._fallback = ctx.group, [], ctx.device

    def all_gather(self, tensor: Tensor) -> Tensor:
        parts = self._gather(tensor.to(self.device_for(tensor.device), copy=True), self.group)
        return concatenate([part.reshape(1, *tensor.shape) for part in parts]).to(tensor.device)
