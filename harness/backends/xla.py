"""The back end for XLA devices, each of which is a TPU chip or a CPU.

XLA is lazy. It records the operations on its tensors, and runs them as one graph when a step ends or the host
reads a value. Each graph is compiled the first time that it is seen, and a new shape makes a new graph.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from traceback import FrameSummary
from typing import TYPE_CHECKING, cast

from . import waits
from .backend import Backend, F, GraphCounts, Hardware, Meeting, Peers, T, require
from .cpu import Cpu

if TYPE_CHECKING:
    import torch

    from ..modes.syncs import SyncLog

_INSTALL = (
    "run `pip install torch==2.9.1 torch_xla==2.9.0`. Use a new environment, since torch_xla works only with "
    "that older torch."
)


class Xla(Backend):
    device = framework = "xla"
    hardware = "XLA"
    requirement = "needs an XLA device"
    advice = "Run with --device xla to include it."
    on_host = False
    is_lazy = True
    tries_gpu_scenarios = False

    def describe(self) -> Hardware:
        torch_xla = require("torch_xla", "--device xla", _INSTALL)
        from torch_xla._internal import tpu

        from .xla_ranks import xla_platform

        chips = tpu.num_available_chips() if xla_platform() == "TPU" else 0
        names = [f"TPU {tpu.get_tpu_type()}"] * chips if chips else []
        return Hardware(names, {"torch_xla": torch_xla.__version__})

    def hiding_environment(self) -> dict[str, str]:
        return {"PJRT_DEVICE": "CPU"}

    def claim(self, local_rank: int) -> torch.device:
        """A process sees one device. Which chip that is depends on the job, so `join` starts the runtime."""
        import torch

        return torch.device(self.device, 0)

    def join(self, device: torch.device, meeting: Meeting) -> Peers:
        from .process_group import TorchPeers, open_store
        from .xla_ranks import route_over_gloo, start_xla

        transport = start_xla(meeting.local_ranks.index(meeting.rank), len(meeting.local_ranks))
        peers = TorchPeers(meeting, open_store(meeting), transport)
        if transport == "gloo":
            route_over_gloo()
        return peers

    def stay_alone(self) -> Peers:
        from .xla_ranks import start_xla

        start_xla(0, 1)
        return Peers()

    def version_of(self, function: F) -> F:
        from . import xla_ranks

        replaced = {one.__name__: one for one in (xla_ranks.join, xla_ranks.in_steps)}
        return cast(F, replaced.get(function.__name__, function))

    def locate(self, device: torch.device) -> torch.device | None:
        import torch

        if "torch_xla" not in sys.modules:  # torch knows the name, but has no such device until then.
            return None
        return torch.empty(0, device=device).device

    def seed_device(self, seed: int) -> None:
        import torch_xla

        torch_xla.manual_seed(seed)

    def save_generator(self, device: torch.device) -> Callable[[], None]:
        import torch_xla.core.xla_model as xm

        restore_host, seed = super().save_generator(device), xm.get_rng_state()

        def restore() -> None:
            restore_host()
            self.seed_device(seed)

        return restore

    def in_steps(self, items: Iterable[T]) -> Iterable[T]:
        from .xla_ranks import in_steps

        return in_steps(items)

    def synchronize(self, device: torch.device) -> None:
        import torch_xla
        import torch_xla.core.xla_model as xm

        torch_xla.sync(wait=True)
        xm.wait_device_ops()  # The line above waits only until the graph has been handed to the device.

    def collective_in(self, frames: list[FrameSummary]) -> str | None:
        """Name the function that was called, and not the kernel that waits for gloo in its place."""
        kernels = (place for place, one in enumerate(frames) if one.name == "write_through_host")
        waiting, kernel = waits.collective(frames), next(kernels, None)
        return waiting and (waits.collective(frames[:kernel]) or waiting)

    def cache_bytes(self, device: torch.device) -> int:
        return Cpu().cache_bytes(device)

    def peak_bytes(self, device: torch.device, work: Callable[[], object]) -> None:
        """XLA has no peak that can be reset, and on a CPU it does not count its memory at all."""

    def watch_collectives(self, count: Callable[[str, int], None]) -> AbstractContextManager[None]:
        import torch.distributed as dist

        if dist.is_initialized() and dist.get_backend() == "xla":  # A count of 0 would be false.
            raise RuntimeError("collectives cannot be counted on a TPU, where they are part of XLA's graph")
        return super().watch_collectives(count)

    def graph_counts(self) -> GraphCounts:
        from torch_xla.debug import metrics

        def times(name: str) -> int:
            return int((metrics.metric_data(name) or [0])[0])

        # A graph that is loaded from a cache on disk would have been compiled without that cache.
        loaded = metrics.counter_value("PersistentCacheHit") or 0
        return GraphCounts(
            times("CompileTime") + loaded, times("ExecuteTime"), times("TransferFromDeviceTime")
        )

    def log_syncs(self) -> SyncLog:
        from ..modes.syncs import CountedSyncLog

        return CountedSyncLog(lambda: self.graph_counts().host_copies)
