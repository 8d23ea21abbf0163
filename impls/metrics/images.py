"""The peak signal-to-noise ratio, and the range that images have where the user gives none.

Two uint8 images have a range of 255. Others have a range of 1, provided that they look like it. The targets
decide that, since a model's output may overshoot by any amount early in training.
"""

import math
from typing import Any

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import Kernel, Statistic, count, total
from .inputs import count_true, same_shape
from .regression import squared
from .table import register

_LARGEST_RMSE = 10
"""Predictions that are further than this from targets of range 1 are on another scale."""


class PixelErrors(Statistic):
    """Sums the squared error of two tensors of any one shape. Every element is a row."""

    kernel = Kernel("SquaredError", "pairs", "same")

    def __init__(self, *counts: str) -> None:
        super().__init__({"total": total(), **{name: count() for name in counts}})

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        return same_shape(self.columns, inputs)

    def count_rows(self, *inputs: Tensor) -> int:
        return inputs[0].numel()

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        return (squared(preds.double(), target.double()).sum(),)


class ImageErrors(PixelErrors):
    """Also counts the pixels of uint8 images, and in other images the targets that are `far_outside`."""

    kernel = Kernel("ImageErrors", "pairs", "same")

    def __init__(self) -> None:
        super().__init__("outside", "byte_pixels")

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        wide, zero = target.double(), target.new_zeros((), dtype=torch.int64)
        error = squared(preds.double(), wide).sum()
        if are_bytes(preds, target):
            return error, zero, zero + target.numel()
        return error, count_true(far_outside(wide)), zero


def is_given(data_range: float) -> bool:
    """Tell a range that the user chose from the catalogue's default, a 1.0 whose `given` is False."""
    return getattr(data_range, "given", True)


def are_bytes(preds: Tensor, target: Tensor) -> bool:
    return preds.dtype == target.dtype == torch.uint8


def far_outside(target: Tensor) -> Tensor:
    """Mark the values outside [-0.5, 1.5]. Resampling or noise takes an image a little outside [0, 1]."""
    return (target - 0.5).abs_() > 1


def implied_range(metric: str, has_bytes: bool, has_others: bool, has_far_targets: bool, mse: float) -> float:
    """Return the range of all ranks' images, or raise `UsageError` if the user must say what it is."""
    if not math.isfinite(mse):
        return 1.0  # The ratio is NaN or -inf in any range.
    if has_bytes and has_others:
        cause = "some batches are uint8, with a range of 255, and others are not"
    elif has_far_targets:
        cause = "preds and target are not both uint8, and the targets are not from 0 to 1"
    elif has_others and mse > _LARGEST_RMSE**2:
        cause = (
            f"the targets are from 0 to 1, but the predictions are about {math.sqrt(mse):.3g} away from them"
        )
    else:
        return 255.0 if has_bytes else 1.0
    raise UsageError(
        f"{metric}: the range of the images is not clear, since {cause}. Put all images on one scale, and "
        "create the metric with data_range: 1 for values from 0 to 1, 2 for -1 to 1, or 255 for 0 to 255."
    )


def pixel_errors(data_range: float) -> PixelErrors:
    return PixelErrors() if is_given(data_range) else ImageErrors()


def psnr(state: MergedState, data_range: float) -> Tensor:
    counts = state.numbers
    mse = counts["total"] / counts["rows"]
    if not is_given(data_range):
        of_bytes = counts["byte_pixels"]
        data_range = implied_range(
            "psnr", of_bytes > 0, of_bytes < counts["rows"], counts["outside"] > 0, mse
        )
    return 20 * math.log10(data_range) - 10 * state.scalar(mse).log10()


register("psnr", pixel_errors, psnr, fused=True)
