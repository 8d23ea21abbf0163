"""Adapts the libraries' PSNR. Without a `data_range`, it also finds the range as the definition does.

torchmetrics requires a range, and torcheval's default, the spread of the targets, is another metric.
"""

from typing import Any

import metricbench as mb

from ..metrics.images import are_bytes, far_outside, implied_range, is_given
from .torcheval_all import torcheval_object
from .variants import torchmetrics


@torchmetrics("psnr")
def torchmetrics_psnr(ctx: mb.Context) -> Any:
    import torch
    from torchmetrics.image import PeakSignalNoiseRatio

    if is_given(ctx.params["data_range"]):
        return PeakSignalNoiseRatio(ctx.params["data_range"], process_group=ctx.group).to(ctx.device)

    class ImpliedRange(PeakSignalNoiseRatio):
        batches: torch.Tensor

        def update(self, preds: Any, target: Any) -> None:
            super().update(preds, target)
            self.batches += _classify(preds, target)

        def compute(self) -> Any:
            return _in_implied_range(super().compute(), self.batches)

    metric = ImpliedRange(1.0, process_group=ctx.group)
    metric.add_state("batches", torch.zeros(3, dtype=torch.int64), "sum")
    return metric.to(ctx.device)


@mb.implementation("psnr", name="torcheval", subgroups=True)
def torcheval_psnr(ctx: mb.Context) -> Any:
    import torch

    plain = torcheval_object(ctx, "PeakSignalNoiseRatio", data_range=float(ctx.params["data_range"]))
    if is_given(ctx.params["data_range"]):
        return plain

    class ImpliedRange(type(plain)):  # type: ignore[misc]
        batches: torch.Tensor

        def update(self, preds: Any, target: Any) -> Any:
            super().update(preds, target)
            self.batches = self.batches + _classify(preds, target)
            return self

        def merge_state(self, metrics: Any) -> Any:
            others = list(metrics)
            self.batches = sum((other.batches.to(self.device) for other in others), self.batches)
            return super().merge_state(others)

        def compute(self) -> Any:
            return _in_implied_range(super().compute(), self.batches)

    metric = ImpliedRange(1.0, device=ctx.device)
    metric._add_state("batches", torch.zeros(3, dtype=torch.int64, device=ctx.device))
    return metric


def _classify(preds: Any, target: Any) -> Any:
    """Return three flags: the batch is of bytes, it is of another type, and it has targets `far_outside`."""
    import torch

    flags = target.new_zeros(3, dtype=torch.int64)
    if target.numel() and are_bytes(preds, target):
        flags[0].fill_(1)
    elif target.numel():
        flags[1].fill_(1)
        extremes = torch.aminmax(target if target.is_floating_point() else target.float())
        flags[2] = far_outside(torch.stack(extremes).double()).any()
    return flags


def _in_implied_range(ratio: Any, batches: Any) -> Any:
    """Convert the library's ratio for a range of 1. `batches` is the sum of `_classify` over all batches."""
    import math

    has_bytes, has_others, has_far_targets = batches.bool().tolist()
    mse = 10 ** (-float(ratio.detach()) / 10)
    return ratio + 20 * math.log10(implied_range(has_bytes, has_others, has_far_targets, mse))
