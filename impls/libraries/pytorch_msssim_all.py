"""Adapts pytorch-msssim, an optional extra. It takes whole windows whatever `border` asks for."""

from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import metricbench as mb

from ..metrics.images import are_bytes, is_given
from .pickling import pickled_by_name


@pickled_by_name
class MeanSsim:
    """pytorch-msssim gives the value of one batch of floats. This averages it over all ranks' images."""

    def __init__(self, ctx: mb.Context, compiled: bool, channels_last: bool) -> None:
        data_range = ctx.params["data_range"]
        self.given_range = float(data_range) if is_given(data_range) else None
        self.compiled, self.channels_last, self.group = compiled, channels_last, ctx.group
        self.merges = ctx.world_size > 1
        self.sums = torch.zeros(2, dtype=torch.float64, device=ctx.device)

    def reset(self) -> None:
        self.sums = torch.zeros_like(self.sums)

    def update(self, preds: Tensor, target: Tensor) -> None:
        data_range = self.given_range or (255.0 if are_bytes(preds, target) else 1.0)
        images = (one.detach() if one.is_floating_point() else one.float() for one in (preds, target))
        if self.channels_last:
            images = (one.contiguous(memory_format=torch.channels_last) for one in images)
        values = _msssim_function(self.compiled)(*images, data_range=data_range, size_average=False).double()
        self.sums = self.sums + torch.stack([values.sum(), values.new_full((), len(values))])

    def compute(self) -> Tensor:
        sums = self.sums.clone()
        if self.merges:
            dist.all_reduce(sums, group=self.group)
        return sums[0] / sums[1]


@cache
def _msssim_function(compiled: bool) -> Any:
    try:
        from pytorch_msssim import ssim
    except ImportError as error:
        raise mb.Unsupported(
            f"pytorch-msssim cannot be imported ({error}). Install it: pip install pytorch-msssim"
        ) from error
    return torch.compile(ssim) if compiled else ssim


def msssim(ctx: mb.Context, compiled: bool = False, channels_last: bool = False) -> Any:
    _msssim_function(compiled)
    return MeanSsim(ctx, compiled, channels_last)


_register = partial(mb.implementation, "ssim", subgroups=True)
_register(name="pytorch-msssim")(msssim)
_variant = partial(_register, variant_of="pytorch-msssim")
# On a CPU, torch filters each channel several times as fast in this layout.
_variant(name="pytorch-msssim-channels-last")(partial(msssim, channels_last=True))
_variant(name="pytorch-msssim-compiled", by_default=False)(partial(msssim, compiled=True))
