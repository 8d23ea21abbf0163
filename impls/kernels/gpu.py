"""`custom-cuda` updates a metric's state with one launch of a CUDA kernel."""

from collections.abc import Sequence
from ctypes import addressof, c_void_p
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from ..metrics.base import Kernel
from . import driver, plans
from .entries import PACK_BYTES
from .fused import FusedKernel, FusedMetric
from .structs import BatchStruct, LaunchStruct

MAX_LAYOUTS = 1024


class GpuKernel(FusedKernel):
    _bound: "LaunchCache"

    def update(self, *inputs: Any, **named: Any) -> None:
        if named:
            inputs = self.statistic.in_order(inputs, named)
        # Checks and plans depend on the layout alone, so a layout seen before goes straight to its launch.
        try:
            first, second = inputs[0], inputs[-1]
            addresses = first.data_ptr(), second.data_ptr()
            layout = (len(inputs), _layout(first, addresses[0]), _layout(second, addresses[1]))
        except (AttributeError, IndexError, RuntimeError):
            layout = None
        if ready := self._bound.known.get(layout):
            return ready.launch(*addresses)

        tensors = self._prepare(inputs)
        if not tensors[0].numel():
            return None
        ready = self._bound.prepare(self._batch(tensors))
        prepared = tensors[0].data_ptr(), tensors[-1].data_ptr()
        # Inputs that had to be converted must be converted every time.
        if layout and prepared == addresses:
            self._bound.remember(layout, ready)
        return ready.launch(*prepared)

    def _bind(self) -> None:
        own = [state for state in self._states()[3:] if state is not None]
        own = own[: len(own) - len(self.statistic.constants)]
        self._bound = LaunchCache(self.statistic.kernel, own, self.ctx.device)


class GpuMetric(GpuKernel, FusedMetric):
    def __init__(self, ctx: mb.Context, metric: str) -> None:
        if ctx.device == torch.device("cuda") and torch.cuda.is_available():
            ctx = replace(ctx, device=torch.device("cuda", torch.cuda.current_device()))
        driver.find_gpu(ctx.device)  # This refuses before the state is allocated.
        super().__init__(ctx, metric)


def _layout(tensor: Tensor, address: int) -> tuple[object, ...]:
    """Return all that checks and plans depend on. `offset` is the distance past an aligned address."""
    offset = address % PACK_BYTES if address else None
    return type(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.device, tensor.is_neg(), offset


class ReadyLaunch:
    """Holds all of a launch but the inputs' addresses. The driver copies the argument, so it is reusable."""

    def __init__(
        self, gpu: driver.Gpu, function: Any, blocks: int, shared_bytes: int, argument: LaunchStruct
    ) -> None:
        self._first, self._second = argument.batch.first, argument.batch.second
        self._argument, self._pointer = argument, c_void_p(addressof(argument))
        self._launch, self._settings = gpu.launch, (function, blocks, shared_bytes, addressof(self._pointer))

    def launch(self, first: int, second: int) -> None:
        self._first.data, self._second.data = first, second
        self._launch(*self._settings)


class LaunchCache:
    """Prepares the launches of one kernel on one metric's states, and remembers one for each input layout."""

    def __init__(self, kernel: Kernel, own_states: Sequence[Tensor], device: torch.device) -> None:
        self.known: dict[object, ReadyLaunch] = {}
        self._kernel, self._copy_bytes = kernel, plans.histogram_copy_bytes(kernel, own_states)
        self._gpu = driver.find_gpu(device)
        self._functions = self._gpu.load(kernel)
        blocks = driver.MAX_BLOCKS_PER_MULTIPROCESSOR * self._gpu.multiprocessors
        sums = plans.MAX_SUMS if kernel.family in ("pairs", "windows") or kernel.name == "LogLoss" else 0
        self.partials = torch.empty(blocks * sums, dtype=torch.float64, device=device)
        self.ticket = torch.zeros(1, dtype=torch.int32, device=device)

    def remember(self, layout: object, ready: ReadyLaunch) -> None:
        if len(self.known) >= MAX_LAYOUTS:
            self.known.clear()
        self.known[layout] = ready

    def prepare(self, batch: BatchStruct) -> ReadyLaunch:
        if self._kernel.name in ("LabelCounts", "EdgeBins"):
            plans.make_each_value_a_row(batch)
        plan = plans.plan(self._kernel, batch)
        copies = plans.histogram_copies(self._copy_bytes, batch.rows, self._blocks(plan, 0))
        histogram_bytes = copies * self._copy_bytes
        argument = LaunchStruct(
            batch=batch,
            size_reciprocals=tuple(map(_reciprocal, batch.sizes)),
            class_reciprocal=_reciprocal(batch.classes),
            lanes=plan.lanes,
            copies=copies,
            histogram_bytes=histogram_bytes,
            partials=self.partials.data_ptr(),
            ticket=self.ticket.data_ptr(),
        )
        function, blocks = self._functions[plan.entry], self._blocks(plan, histogram_bytes)
        return ReadyLaunch(self._gpu, function, blocks, histogram_bytes + plan.shared_bytes, argument)

    def _blocks(self, plan: plans.LaunchPlan, histogram_bytes: int) -> int:
        resident = self._gpu.resident_blocks(self._functions[plan.entry], histogram_bytes + plan.shared_bytes)
        return min(plan.blocks, max(1, resident // plan.strips) * plan.strips)


def _reciprocal(divisor: int) -> int:
    """Return what `divide` in cu/loads.cuh multiplies by."""
    return (2**64 - 1) // max(divisor, 1)
