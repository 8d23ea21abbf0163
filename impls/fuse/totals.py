"""Measures one batch at a time with a statistic's kernel. The result is the batch's totals."""

from typing import Any, ClassVar

import torch
from torch import Tensor

import metricbench as mb

from ..kernels import driver
from ..kernels.cpu import CpuKernel
from ..kernels.gpu import GpuKernel
from ..metrics.base import Statistic
from ..placements.tensor import TensorCode
from ..state.local import LocalState


class Totals:
    """Holds a statistic's states in `views`, for the last batch alone."""

    on_cpu: ClassVar[bool] = False
    """Whether Python can read a total without waiting for a device."""
    implementation: ClassVar[str]
    update: Any
    _bind: Any

    def __init__(self, statistic: Statistic, device: torch.device) -> None:
        self.statistic, self.metric = statistic, statistic.kernel.name
        self.state = LocalState(statistic.states, device)
        self.ctx, self.views = mb.Context(device=self.state.device), self.state.views
        self._bind()

    def measure(self, preds: Tensor, target: Tensor) -> bool:
        """Replace the totals with this batch's. Return False if the batch is known to be no valid one."""
        self.state.reset()
        self.update(preds, target)
        return True


class CpuTotals(CpuKernel, Totals):
    on_cpu, implementation = True, "custom-cpu"

    def __init__(self, statistic: Statistic, device: torch.device) -> None:
        super().__init__(statistic, device)
        # NumPy clears and reads a few numbers many times as fast as torch does.
        self._blocks = [block.data.numpy() for block in self.state.storage.blocks]
        self._bad_labels = self.views["bad_labels"].numpy() if "bad_labels" in self.views else 0

    def measure(self, preds: Tensor, target: Tensor) -> bool:
        for block in self._blocks:
            block.fill(0)
        return self._bound(preds, target) and not self._bad_labels

    def redirect(self, name: str, state: Tensor) -> None:
        """Have the kernel add to this tensor in place of its own state. `measure` does not clear it."""
        if self.views[name] is not state:
            self.views[name] = state
            self._bind()


class GpuTotals(GpuKernel, Totals):
    implementation = "custom-cuda"


class TensorTotals(TensorCode, Totals):
    implementation = "tensor code"


def totals_for(device: torch.device) -> type[Totals]:
    """Choose how to measure on a device. A GPU without NVIDIA's driver gets tensor code."""
    if device.type == "cpu":
        return CpuTotals
    if device.type != "cuda":
        raise mb.Unsupported(f"there is no kernel for {device.type}")
    try:
        driver.find_gpu(device)
    except (mb.Unsupported, RuntimeError):  # The second is for a driver that does not load.
        return TensorTotals
    return GpuTotals
