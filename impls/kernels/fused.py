"""The base classes of `custom-cpu` and `custom-cuda`, which find the states and convert unusual inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from ..metrics.base import Kernel, Statistic
from ..placements.base import Accumulator
from ..state.local import LocalState
from . import layout
from .structs import FLOATS, MAX_DIMS, MAX_STATES, TYPES, BatchStruct

MAX_CLASSES = 2**30
_SHARED_STATES = ("rows", "bad_labels", "bad_scores")


class FusedKernel:
    """Adds batches to `state`, which holds a statistic's states. A subclass sets these attributes."""

    statistic: Statistic
    state: LocalState
    ctx: mb.Context
    metric: str

    def _states(self) -> tuple[Tensor | None, ...]:
        """Return the states that a `BatchStruct` points to, in order, with None for any unused."""
        views = self.state.views
        own = [views[name] for name in self.statistic.measured if name not in _SHARED_STATES]
        own += self.statistic.constants
        return (*map(views.get, _SHARED_STATES), *own, *[None] * (MAX_STATES - len(own)))

    def _blank_batch(self) -> BatchStruct:
        """Return a kernel's argument with everything filled in but the inputs."""
        statistic = self.statistic
        classes = getattr(statistic, "num_labels", getattr(statistic, "num_classes", 0))
        ignore_index = getattr(statistic, "ignore_index", None)
        rows, labels, scores, *own = (None if state is None else state.data_ptr() for state in self._states())
        return BatchStruct(
            classes=classes,
            k=min(getattr(statistic, "k", 1), max(classes, 1)),
            bins=getattr(statistic, "bins", 0),
            margin=getattr(statistic, "margin", 0),
            threshold=getattr(statistic, "threshold", 0.0),
            has_ignore_index=ignore_index is not None,
            ignore_index=ignore_index or 0,
            rows_seen=rows,
            bad_labels=labels,
            bad_scores=scores,
            state=tuple(own),
        )

    def _batch(self, tensors: Sequence[Tensor]) -> BatchStruct:
        """Return a kernel's whole argument, for prepared inputs that are not empty."""
        batch = self._blank_batch()
        layout.describe(batch, self.statistic.kernel, tensors)
        return batch

    def _prepare(self, inputs: tuple[Any, ...]) -> list[Tensor]:
        """Return the inputs as tensors that the kernels can read, or raise `UsageError`."""
        tensors = self.statistic.check(*inputs)
        if tensors[0].device != self.ctx.device and not (tensors[0].is_cpu and self.ctx.device.type == "cpu"):
            raise mb.UsageError(
                f"update(): the inputs are on {tensors[0].device} but this {self.metric} is on "
                f"{self.ctx.device}. Move them there, or create a metric for their device."
            )
        kernel = self.statistic.kernel
        plain = [_plain(name, tensor) for name, tensor in zip(self.statistic.columns, tensors, strict=True)]
        class_dim = layout.class_dims(kernel, plain)[0]
        if class_dim is not None and plain[0].shape[class_dim] > MAX_CLASSES:
            raise mb.UsageError(f"update(): a fused kernel takes at most {MAX_CLASSES} scores in each row")
        if class_dim is not None and kernel.family != "binary" and plain[0].dtype not in FLOATS:
            plain[0] = plain[0].to(torch.float64)
        plain = [one if one.dtype in TYPES else one.to(_wide_type(kernel, one)) for one in plain]
        if plain[0].ndim > MAX_DIMS and len(layout.row_dims(kernel, plain)) > MAX_DIMS:
            return [one.contiguous() for one in plain]
        return plain


class FusedMetric(FusedKernel, Accumulator):
    def __init__(self, ctx: mb.Context, metric: str) -> None:
        if max(ctx.params.get(name) or 0 for name in ("num_classes", "num_labels")) > MAX_CLASSES:
            raise mb.Unsupported(f"a fused kernel takes at most {MAX_CLASSES} classes")
        super().__init__(ctx, metric, ctx.device)

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        if (device := values["rows"].device) != saved_on:
            raise mb.UsageError(
                f"this {self.metric} was saved on {saved_on}, and its kernel cannot run on {device}. "
                "Load it without map_location, or create a metric there and copy the states into it."
            )
        super()._load(values, saved_on)


def _wide_type(kernel: Kernel, tensor: Tensor) -> torch.dtype:
    """Choose the type to copy a tensor to, if the kernels cannot read its own."""
    return torch.int64 if kernel.family == "classes" and not tensor.is_floating_point() else torch.float64


def _plain(name: str, tensor: Tensor) -> Tensor:
    if not _has_memory(tensor):
        raise mb.UsageError(
            f"update(): {name} is a {type(tensor).__name__} "
            "without plain memory, so a fused kernel cannot read it. "
            "Give an ordinary tensor, or use cpu-tensor or gpu-tensor."
        )
    return tensor.as_subclass(Tensor).resolve_neg()


def _has_memory(tensor: Tensor) -> bool:
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or tensor.is_quantized:
        return False
    try:
        return bool(tensor.data_ptr()) or not tensor.numel()
    except RuntimeError:
        return False
