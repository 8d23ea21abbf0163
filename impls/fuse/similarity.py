"""The rule for SSIM.

torchmetrics takes variances from float32 sums of squares, which cancel where images are bright and flat. The
kernel's do not, so on a CPU it also estimates torchmetrics' error, and a batch is handed back where it shows.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from ..metrics.base import Kernel, total
from ..metrics.similarity import MARGINS, Windows, WindowsInGivenRange
from .rule import FLOATS, INTEGERS, Attributes, Batch, Changes, example_scores
from .sums import Sums

_MOST_ERROR = 1e-4
_COVERED = {
    "gaussian_kernel": (True,),
    "sigma": (1.5, (1.5, 1.5), [1.5, 1.5]),
    "reduction": ("elementwise_mean", "sum"),
    "return_full_image": (False,),
    "return_contrast_sensitivity": (False,),
}
"""The values of these settings that the kernel covers."""


class WindowsWithCancellation(WindowsInGivenRange):
    """Also sums each image's mean ratio of squared brightness to variance. Only the C++ kernel does that.

    `flat_cancellation` counts the windows in which an image is flat, and `cancellation` counts all.
    """

    kernel = Kernel("WindowsWithCancellation", "windows", "images")

    def __init__(self, data_range: float, border: str, device: torch.device) -> None:
        super().__init__(data_range, border, device)
        states = {name: total() for name in ("total", "cancellation", "flat_cancellation")}
        Windows.__init__(self, states, border)


class StructuralSimilarityIndexMeasure(Sums):
    states = ("similarity", "total")
    settings = (*_COVERED, "kernel_size", "data_range", "k1", "k2")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        for name, covered in _COVERED.items():
            if (value := getattr(metric, name)) not in covered:
                raise mb.Unsupported(f"it has {name}={value!r}, and the kernel covers only {covered[0]!r}")
        size = metric.kernel_size  # A Gaussian's follows from its sigma, but torchmetrics checks this one.
        sizes = size if isinstance(size, list | tuple) else (size, size)
        if len(sizes) != 2 or not all(type(one) is int and one > 0 and one % 2 for one in sizes):
            raise mb.Unsupported(
                f"its kernel_size is {size!r}, and the fused kernel needs one or two odd numbers"
            )
        self._limits = metric.data_range if isinstance(metric.data_range, tuple) else None
        self._range = self._limits[1] - self._limits[0] if self._limits else metric.data_range
        if not all(type(one) in (int, float) for one in (metric.k1, metric.k2, self._range or 0)):
            raise mb.Unsupported("its k1, k2 or data_range is not a plain number")
        self._factors = torch.tensor([metric.k1, metric.k2], dtype=torch.float64, device=device)
        statistic = (WindowsWithCancellation if self.on_cpu else WindowsInGivenRange)(1, "reflect", device)
        self._stabilizers, self._totals = statistic.stabilizers, self.totals(statistic)
        self._set_range(1 if self._range is None else self._range)

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        has_room = preds.ndim == 4 and min(preds.shape[2:]) > MARGINS["reflect"]
        return has_room and target.dtype in (*FLOATS, *INTEGERS) and super().accepts(preds, target)

    def summed_in(self, preds: torch.dtype, target: torch.dtype) -> torch.dtype:
        return preds

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if preds.dtype == torch.float32 and torch.is_autocast_enabled(self.device.type):
            return None  # torchmetrics then filters in half precision.
        target = target.to(preds.dtype)
        if self._limits:
            preds, target = preds.clamp(*self._limits), target.clamp(*self._limits)
        elif self._range is None:
            self._set_range(torch.maximum(_spread(preds), _spread(target)))
        if not self._totals.measure(preds, target) or (self.on_cpu and not self._rounding_is_slight(preds)):
            return None
        return {"similarity": self._totals.views["total"], "total": self._totals.views["rows"]}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        """Draw images that overshoot the range, which shows whether they are clamped."""
        low, span = self._limits[0] if self._limits else 0, self._range or 3
        for shape in ((2, 1, 6, 9), (1, 2, 14, 12)):
            target, noise = (example_scores(shape, generator) for _ in range(2))
            yield low + span * (0.8 * target + 0.5 * noise - 0.1), low + span * target

    def _set_range(self, data_range: Tensor | float) -> None:
        torch.square(self._factors * data_range, out=self._stabilizers)

    def _rounding_is_slight(self, preds: Tensor) -> bool:
        """Estimate torchmetrics' error. All flat windows round alike, and the others' errors average out.

        Its weights also sum to less than 1, which biases every window by a share of 1 less its index.
        """
        views = self._totals.views
        bias = 3 / 8 * (1 - views["total"].item() / len(preds))
        left_over = max(1 / 64, 2 / preds.numel() ** 0.5) + bias
        cancellation = views["flat_cancellation"].item() + left_over * views["cancellation"].item()
        return bool(4 * torch.finfo(preds.dtype).eps * cancellation <= _MOST_ERROR * len(preds))


def _spread(images: Tensor) -> Tensor:
    return images.amax() - images.amin()
