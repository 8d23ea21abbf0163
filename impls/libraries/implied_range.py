"""Finds the range of images for a library's PSNR as the definition does, where no `data_range` is given.

torchmetrics requires a range, and torcheval's default, the spread of the targets, is another metric.
"""

import math

import torch
from torch import Tensor

from ..metrics.images import are_bytes, far_outside, implied_range


def classify(preds: Tensor, target: Tensor) -> Tensor:
    """Return three flags: the batch is of bytes, it is of another type, and it has targets `far_outside`."""
    flags = target.new_zeros(3, dtype=torch.int64)
    if target.numel() and are_bytes(preds, target):
        flags[0].fill_(1)
    elif target.numel():
        flags[1].fill_(1)
        extremes = torch.aminmax(target if target.is_floating_point() else target.float())
        flags[2] = far_outside(torch.stack(extremes).double()).any()
    return flags


def in_implied_range(ratio: Tensor, batches: Tensor) -> Tensor:
    """Convert the library's ratio for a range of 1. `batches` is the sum of `classify` over all batches."""
    has_bytes, has_others, has_far_targets = batches.bool().tolist()
    mse = 10 ** (-ratio.item() / 10)
    return ratio + 20 * math.log10(implied_range("psnr", has_bytes, has_others, has_far_targets, mse))
