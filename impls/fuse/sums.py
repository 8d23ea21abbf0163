"""The rules for the metrics whose states are sums of floats: MSE, MAE, R², PSNR and perplexity.

A kernel sums in float64, where torchmetrics sums in the inputs' type. So a batch that torchmetrics would sum
in half precision or in integers is handed back, since its value would move by more than float32's rounding.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

import metricbench as mb

from ..metrics.regression import ErrorSum, absolute, squared
from ..metrics.tokens import LogLoss
from .rule import FLOATS, INTEGERS, Attributes, Batch, Changes, Rule, example_scores
from .statistics import LogLossWithUnderflows, RawMoments

_WIDE_FLOATS = (torch.float32, torch.float64)
_MOST_CANCELLATION = 16
"""R² subtracts two sums. Where they are so many times their difference, their rounding shows in its value."""


class Sums(Rule):
    differentiable = True

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        if preds.shape != target.shape or not {preds.dtype, target.dtype} <= {*FLOATS, *INTEGERS}:
            return False
        return self.summed_in(preds.dtype, target.dtype) in _WIDE_FLOATS

    def summed_in(self, preds: torch.dtype, target: torch.dtype) -> torch.dtype:
        return torch.promote_types(preds, target)

    def takes(self, preds: Tensor, target: Tensor) -> bool:
        has_tangent = unpack_dual(preds).tangent is not None or unpack_dual(target).tangent is not None
        return not has_tangent and super().takes(preds, target)

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        for shape in ((16,), (12, 1)):
            yield example_scores(shape, generator) * 4 - 2, example_scores(shape, generator) * 4 - 1.5


class MeanSquaredError(Sums):
    states: ClassVar[tuple[str, ...]] = ("sum_squared_error", "total")
    settings = ("num_outputs",)

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if metric.num_outputs != 1:
            raise mb.Unsupported(
                f"it has num_outputs={metric.num_outputs!r}, and the kernel covers only one output"
            )
        self._totals = self.totals(self.statistic())

    def statistic(self) -> ErrorSum:
        return ErrorSum(squared, "SquaredError")

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if preds.ndim != 1:
            # Like torchmetrics, this raises for a layout that has no flat view.
            preds, target = preds.view(-1), target.view(-1)
        if not self._totals.measure(preds, target):
            return None
        return {self.states[0]: self._totals.views["total"], "total": self._totals.views["rows"]}


class MeanAbsoluteError(MeanSquaredError):
    states = ("sum_abs_error", "total")

    def statistic(self) -> ErrorSum:
        return ErrorSum(absolute, "AbsoluteError")


class PeakSignalNoiseRatio(Sums):
    states, settings = ("sum_squared_error", "total"), ("dim", "clamping_fn", "data_range")

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        if metric.dim is not None:
            raise mb.Unsupported(f"it has dim={metric.dim!r}, and the kernel covers only dim=None")
        if metric.data_range is None:
            raise mb.Unsupported("it has no data_range, which the kernel needs")
        self._clamp = metric.clamping_fn
        self._totals = self.totals(ErrorSum(squared, "SquaredError"))

    def summed_in(self, preds: torch.dtype, target: torch.dtype) -> torch.dtype:
        return torch.promote_types(*(one if one in FLOATS else torch.float32 for one in (preds, target)))

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if self._clamp is not None:
            preds, target = self._clamp(preds), self._clamp(target)
        if not self._totals.measure(preds.reshape(-1), target.reshape(-1)):
            return None
        return {"sum_squared_error": self._totals.views["total"], "total": self._totals.views["rows"]}


class R2Score(Sums):
    states, in_place = ("sum_squared_error", "sum_error", "residual", "total"), False

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self._totals = self.totals(RawMoments())
        self._sums = next(
            one.data for one in self._totals.state.storage.blocks if one.data.is_floating_point()
        )
        self._rounded = {dtype: torch.zeros(3, dtype=dtype, device=device) for dtype in _WIDE_FLOATS}
        rows = self._totals.views["rows"]
        self._increments = {
            (dtype, ndim): (*(sums if ndim == 1 else sums.unsqueeze(1)).unbind(), rows)
            for dtype, sums in self._rounded.items()
            for ndim in (1, 2)
        }
        """The states take the targets' type, and the shape of a row of them."""

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        one_output = preds.ndim > 0 and preds.shape[1:] in ((), (1,))
        return (
            one_output and super().accepts(preds, target) and torch.result_type(preds, target) == target.dtype
        )

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        if not self._totals.measure(preds, target):
            return None
        rows = target.numel()
        if self.on_cpu and rows > 1:
            squares, total, _ = self._sums.tolist()
            if not squares <= _MOST_CANCELLATION * (squares - total * total / rows):
                return None
        self._rounded[target.dtype].copy_(self._sums)
        increments = self._increments[target.dtype, target.ndim]
        return {name: attributes[name] + one for name, one in zip(self.states, increments, strict=True)}


class Perplexity(Sums):
    states, settings = ("total_log_probs", "count"), ("ignore_index",)

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        self._totals = self.totals((LogLossWithUnderflows if self.on_cpu else LogLoss)(self.ignore_index))

    def accepts(self, preds: Tensor, target: Tensor) -> bool:
        fits = preds.ndim == 3 and preds.shape[:2] == target.shape and preds.shape[2] > 1
        return fits and preds.dtype in FLOATS and target.dtype == torch.int64

    def measure(self, attributes: Attributes, preds: Tensor, target: Tensor) -> Changes | None:
        # A GPU's autocast takes the softmax in float32.
        if preds.dtype not in _WIDE_FLOATS and (
            self.on_cpu or not torch.is_autocast_enabled(self.device.type)
        ):
            return None
        views = self._totals.views
        if not self.count(self._totals, preds, target) or (self.on_cpu and views["bad_scores"].item()):
            return None
        return {"total_log_probs": views["total"], "count": views["rows"]}

    def examples(self, generator: torch.Generator) -> Iterator[Batch]:
        for scale in (1, 8):
            yield example_scores((3, 4, 5), generator) * scale, self.example_labels(5, (3, 4), generator)
