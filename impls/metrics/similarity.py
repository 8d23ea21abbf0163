"""The structural similarity of images (SSIM). kernels/common/windows.h explains the formula."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from metricbench import UsageError

from ..state import MergedState, State
from .base import Kernel, Statistic, count, total
from .images import are_bytes, far_outside, implied_range, is_given
from .inputs import count_true, same_shape
from .table import register

TAPS = 11
"""The height and width of a window."""
MARGINS = {"valid": 0, "reflect": TAPS // 2, "either": 0}
"""For each `border`, the pixels by which an image is mirrored at its edges."""

_BELL = [math.exp(-0.5 * ((tap - TAPS // 2) / 1.5) ** 2) for tap in range(TAPS)]
_WEIGHTS = tuple(one / sum(_BELL) for one in _BELL)


class Windows(Statistic):
    """Sums a value for each image over two (N, C, H, W) batches. Every image is a row."""

    def __init__(self, states: Mapping[str, State], border: str) -> None:
        super().__init__(states)
        self.border, self.margin = border, MARGINS[border]

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        images = same_shape(self.columns, inputs)
        shape, least = tuple(images[0].shape), TAPS - self.margin
        if len(shape) != 4:
            raise UsageError(
                f"update(): the images must have shape (N, C, H, W), not {shape}. "
                "Add a dimension of size 1 for a single image or channel."
            )
        if min(shape[2:]) < least:
            raise UsageError(
                f'update(): border="{self.border}" needs images of at least {least}×{least} pixels, and '
                f"those of shape (N, C, H, W) = {shape} have {shape[2]}×{shape[3]}."
                + (" If the channels come last, pass x.permute(0, 3, 1, 2)." if shape[3] in (1, 3, 4) else "")
            )
        return images

    def _sum_indices(self, preds: Tensor, target: Tensor, c1: Tensor | float, c2: Tensor | float) -> Tensor:
        """Take float64 images, in which a variance does not cancel, and sum their mean indices."""
        if self.margin:
            preds, target = (pad(one, [self.margin] * 4, mode="reflect") for one in (preds, target))
        both, apart = preds + target, preds - target
        bright, bias = _blur(both).square_(), _blur(apart).square_()
        spread, noise = _blur(both.square_()).sub_(bright), _blur(apart.square_()).sub_(bias)
        bright, spread = bright.add_(2 * c1), spread.add_(2 * c2)
        indices = (bright - bias).div_(bright + bias).mul_(spread - noise).div_(spread + noise)
        return indices.sum() / math.prod(indices.shape[1:])


class WindowsInGivenRange(Windows):
    """The constants C1 and C2 are in `stabilizers`, which may be changed between updates."""

    kernel = Kernel("WindowsInGivenRange", "windows", "images")

    def __init__(self, data_range: float, border: str, device: torch.device) -> None:
        super().__init__({"total": total()}, border)
        self.stabilizers = torch.tensor(_stabilizers(data_range), dtype=torch.float64, device=device)
        self.constants = (self.stabilizers,)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        # As tensors without dimensions, they may be on the CPU beside images that are not.
        return (self._sum_indices(preds.double(), target.double(), *self.stabilizers.unbind()),)


class WindowsInImpliedRange(Windows):
    """Gives uint8 images a range of 255 and others one of 1, and counts what shows whether that is right."""

    kernel = Kernel("WindowsInImpliedRange", "windows", "images")

    def __init__(self, border: str) -> None:
        states = {"total": total(), "squared_error": total(), "outside": count(), "byte_images": count()}
        super().__init__(states, border)

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        of_bytes, zero = are_bytes(preds, target), target.new_zeros((), dtype=torch.int64)
        preds, target = preds.double(), target.double()
        indices = self._sum_indices(preds, target, *_stabilizers(255 if of_bytes else 1))
        if of_bytes:
            return indices, zero.double(), zero, zero + len(target)
        error = (preds - target).square_().sum() / math.prod(target.shape[1:])
        return indices, error, count_true(far_outside(target)), zero


def _stabilizers(data_range: float) -> tuple[float, float]:
    return (0.01 * data_range) ** 2, (0.03 * data_range) ** 2


def _blur(images: Tensor) -> Tensor:
    """Take the weighted mean of each whole window. A convolution in float64 is slower than these sums."""
    for dim in (-2, -1):
        length = images.shape[dim] - TAPS + 1
        blurred = images.narrow(dim, 0, length) * _WEIGHTS[0]
        for tap in range(1, TAPS):
            blurred.add_(images.narrow(dim, tap, length), alpha=_WEIGHTS[tap])
        images = blurred
    return images


def windows(data_range: float, border: str, device: torch.device) -> Windows:
    if is_given(data_range):
        return WindowsInGivenRange(data_range, border, device)
    return WindowsInImpliedRange(border)


def ssim(state: MergedState, data_range: float) -> Tensor:
    counts = state.numbers
    if not is_given(data_range) and not math.isnan(counts["total"]):
        of_bytes, error = counts["byte_images"], counts["squared_error"] / counts["rows"]
        # Each batch has been given its range already. This raises if they do not all fit theirs.
        implied_range("ssim", of_bytes > 0, of_bytes < counts["rows"], counts["outside"] > 0, error)
    return state.scalar(counts["total"] / counts["rows"])


register("ssim", windows, ssim, fused=True)
