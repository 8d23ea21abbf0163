"""The back end for Horovod. Its ranks are Horovod's workers on the CPU, without torch.distributed.

`horovod_job` starts a worker, and `horovod_peers` watches it. Both import Horovod, so they load only in use.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from traceback import FrameSummary
from typing import TYPE_CHECKING, Any, cast

from ..errors import UsageError
from .backend import F, Hardware, Meeting, Peers, require
from .cpu import Cpu

if TYPE_CHECKING:
    import torch

_MODULE = "horovod.torch"
_INSTALL = (
    "run `python scripts/install_horovod.py` in a clone of metricbench. A plain `pip install horovod` "
    "does not compile against torch 2.6 or later. docs/backends.md names the versions that are tested."
)
_COLLECTIVE_FILES = ("horovod/torch/mpi_ops.py", "horovod/torch/functions.py")


class Horovod(Cpu):
    framework = "horovod"
    spin_seconds = 1.0  # A worker never sleeps in a collective: it yields its core, and asks again.
    tries_gpu_scenarios = False

    def describe(self) -> Hardware:
        hvd = require(_MODULE, "--backend horovod", _INSTALL)
        # Horovod imports without its compiled library, and then lacks all its functions.
        if not hasattr(hvd, "init") or not hvd.gloo_built():
            raise UsageError(
                "the installed Horovod was built without gloo, or for another version of torch. "
                f"To build it again, {_INSTALL}"
            )
        return Hardware(versions={"horovod": sys.modules["horovod"].__version__})

    def join(self, device: torch.device, meeting: Meeting) -> Peers:
        from .horovod_peers import HorovodPeers

        return HorovodPeers(meeting)

    def stay_alone(self) -> Peers:
        """A Horovod program calls `hvd.init()` in one process too, and may then call any collective."""
        from .horovod_job import start_worker

        start_worker()
        return Peers()

    def place(self, group: Any = None) -> tuple[int, int] | None:
        # A process that has not imported Horovod is in no job of it, and should not pay for the import.
        hvd = sys.modules.get(_MODULE)
        if hvd is None or not hasattr(hvd, "init") or not hvd.is_initialized():
            return None
        from .horovod_job import place

        return place(group)

    def version_of(self, function: F) -> F:
        from .horovod_job import REPLACEMENTS

        return cast(F, REPLACEMENTS.get(function.__name__, function))

    def data_parallel(
        self, model: torch.nn.Module, optimiser: torch.optim.Optimizer, device: torch.device
    ) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        import horovod.torch as hvd

        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        return model, hvd.DistributedOptimizer(optimiser, model.named_parameters())

    def collective_in(self, frames: list[FrameSummary]) -> str | None:
        inside = [frame.name for frame in frames if frame.filename.endswith(_COLLECTIVE_FILES)]
        return f"hvd.{inside[0]}" if inside[-1:] == ["synchronize"] else None

    def watch_collectives(self, count: Callable[[str, int], None]) -> AbstractContextManager[None]:
        from .horovod_peers import collective_log

        return collective_log().reported_to(count)
