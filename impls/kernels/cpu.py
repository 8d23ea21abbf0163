"""`custom-cpu` updates a metric's state with one call of a C++ kernel."""

import ctypes
from collections.abc import Callable
from typing import Any, cast

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

import metricbench as mb

from .cxx import library
from .fused import FusedKernel, FusedMetric

SHAPES = ("columns", "matrices", "same", "classes", "tokens", "images")
"""The values of `Kernel.shapes`, in the order of cpp/layout.h."""


def instruction_set() -> str:
    """Return the instruction set that torch uses, so that ATEN_CPU_CAPABILITY lowers both."""
    return {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability(), "portable")


class CpuKernel(FusedKernel):
    _bound: Callable[..., bool]
    """The kernel, bound to the states. It checks its inputs, and returns False for any it cannot read."""

    def update(self, *inputs: Any, **named: Any) -> None:
        if named:
            inputs = self.statistic.in_order(inputs, named)
        if not self._bound(*inputs):
            tensors = self._prepare(inputs)
            if tensors[0].numel() and not self._bound(*tensors):
                given = ", ".join(f"{one.dtype} {tuple(one.shape)}" for one in tensors)
                raise mb.UsageError(
                    f"update(): custom-cpu cannot read these inputs: {given}. Use cpu-tensor."
                )

    def _bind(self) -> None:
        bind = library(instruction_set()).metricbench_bind
        bind.restype = ctypes.py_object
        exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        kernel, blank = self.statistic.kernel, self._blank_batch()
        objects = map(
            ctypes.py_object, (self._states(), exchange, to_dlpack, torch.Tensor, torch.get_num_threads)
        )
        self._bound = bind(kernel.name.encode(), SHAPES.index(kernel.shapes), ctypes.byref(blank), *objects)
        if not self._bound:
            raise mb.Unsupported(f"custom-cpu has no kernel named {kernel.name}")

    def stat_scores_adder(self) -> Callable[..., Any]:
        """Return `add_stat_scores` of cpp/module.cpp, which runs this kernel."""
        bind = library(instruction_set()).metricbench_bind_stat_scores
        bind.restype = ctypes.py_object
        adder: Callable[..., Any] = bind(ctypes.py_object(cast(Any, self._bound).__self__))
        return adder


class CpuMetric(CpuKernel, FusedMetric):
    pass
