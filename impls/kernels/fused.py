"""The base class of `custom-cpu` and `custom-cuda`, which finds the states and converts unusual inputs."""

from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from ..placements.base import Accumulator
from .structs import FLOATS, TYPES, BatchStruct

MAX_CLASSES = 2**30


class FusedMetric(Accumulator):
    def __init__(self, ctx: mb.Context, metric: str) -> None:
        if ctx.params.get("num_classes", 0) > MAX_CLASSES:
            raise mb.Unsupported(f"takes at most {MAX_CLASSES} classes")
        super().__init__(ctx, metric, ctx.device)

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        if (device := values["rows"].device) != saved_on:
            raise mb.UsageError(
                f"this {self.metric} was saved on {saved_on}, and its kernel cannot reach {device}. "
                "Load it without map_location, or create a metric there and copy the states into it."
            )
        super()._load(values, saved_on)

    def _states(self) -> tuple[Tensor | None, ...]:
        """Return the five states that a `BatchStruct` points to, in order, with None for any unused."""
        own = [self.state.views[name] for name in self.statistic.measured if name != "bad_labels"]
        return (self.state.views["rows"], self.state.views.get("bad_labels"), *own, *[None] * (3 - len(own)))

    def _blank_batch(self) -> BatchStruct:
        """Return a kernel's argument with everything filled in but the inputs."""
        classes = getattr(self.statistic, "num_classes", 0)
        k = min(getattr(self.statistic, "k", 1), classes)
        rows, bad, *own = (None if state is None else state.data_ptr() for state in self._states())
        return BatchStruct(classes=classes, k=k, rows_seen=rows, bad_labels=bad, state=tuple(own))

    def _prepare(self, inputs: tuple[Any, ...]) -> list[Tensor]:
        """Return the inputs as tensors that the kernels can read, or raise `UsageError`."""
        tensors = self.statistic.check(*inputs)
        if tensors[0].device != self.ctx.device and not (tensors[0].is_cpu and self.ctx.device.type == "cpu"):
            raise mb.UsageError(
                f"update(): the inputs are on {tensors[0].device} but this {self.metric} is on "
                f"{self.ctx.device}. Move them there, or create a metric for their device."
            )
        return [_readable(name, tensor) for name, tensor in zip(self.statistic.columns, tensors, strict=True)]


def _readable(name: str, tensor: Tensor) -> Tensor:
    if not _has_memory(tensor):
        raise mb.UsageError(
            f"update(): {name} is a {type(tensor).__name__} without plain memory for a fused kernel to read. "
            "Give an ordinary tensor, or use cpu-tensor or gpu-tensor."
        )
    tensor = tensor.as_subclass(Tensor).resolve_neg()
    return tensor if tensor.dtype in (FLOATS if tensor.ndim == 2 else TYPES) else tensor.to(torch.float64)


def _has_memory(tensor: Tensor) -> bool:
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or tensor.is_quantized:
        return False
    try:
        return bool(tensor.data_ptr()) or not tensor.numel()
    except RuntimeError:
        return False
