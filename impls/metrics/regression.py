"""Metrics of real predictions and targets. Values are widened first, so no term overflows or cancels."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..state import MergedState, State
from .base import Kernel, Statistic, retained, total
from .inputs import floating
from .moments import measure_moments, merge_moments
from .table import register


def squared(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).square_()


def absolute(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).abs_()


def normalized_bias(preds: Tensor, target: Tensor) -> Tensor:
    return (target - preds).div_(target)


def fractional_bias(preds: Tensor, target: Tensor) -> Tensor:
    return _ratio((target - preds).mul_(2), target + preds)


def wave_hedges(preds: Tensor, target: Tensor) -> Tensor:
    return _ratio(absolute(preds, target), torch.maximum(target, preds))


def _ratio(error: Tensor, size: Tensor) -> Tensor:
    """Divide, but give 0 for a perfect prediction, even where `size` is 0."""
    return (error / size).masked_fill_(error == 0, 0.0)


class ErrorSum(Statistic):
    """Sums `term(preds, target)` over the rows. `kernel` names the same sum in C++, if it is there."""

    def __init__(self, term: Callable[[Tensor, Tensor], Tensor], kernel: str | None = None) -> None:
        super().__init__({"total": total()})
        self.term = term
        if kernel:
            self.kernel = Kernel(kernel, "pairs")

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (self.term(preds.double(), target.double()).sum(),)


class LargestError(Statistic):
    kernel = Kernel("LargestError", "pairs")

    def __init__(self) -> None:
        super().__init__({"largest": State(0.0, reduce="max")})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (absolute(preds.double(), target.double()).max(),)


class Residuals(Statistic):
    """Keeps the squared error, and the targets' `moments`: [n, mean, centred sum of squares]."""

    kernel = Kernel("Residuals", "pairs")

    def __init__(self) -> None:
        super().__init__({"squared_error": total(), "moments": State([0.0] * 3, reduce=merge_moments)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        target = target.double()
        errors = target - preds.double()
        return errors.dot(errors), measure_moments(target)


class Comoments(Statistic):
    """Keeps `moments`: [n, two means, two centred sums of squares, that of products], predictions first."""

    kernel = Kernel("Comoments", "pairs")

    def __init__(self) -> None:
        super().__init__({"moments": State([0.0] * 6, reduce=merge_moments)})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor]:
        return (measure_moments(preds.double(), target.double()),)


class Pairs(Statistic):
    def __init__(self) -> None:
        super().__init__({"preds": retained(), "target": retained()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return floating(preds), floating(target)


def error_sum(state: MergedState) -> Tensor:
    return state["total"]


def error_mean(state: MergedState) -> Tensor:
    return state.scalar(state.numbers["total"] / state.numbers["rows"])


def root_error_mean(state: MergedState) -> Tensor:
    return error_mean(state).sqrt()


def r2(state: MergedState) -> Tensor:
    residual, spread = state.numbers["squared_error"], state["moments"].tolist()[2]
    if state.numbers["rows"] < 2 or math.isnan(residual):
        return state.scalar(math.nan)
    # Constant targets leave nothing to explain: a perfect fit scores 1, and any other 0.
    return state.scalar(1 - residual / spread if spread else float(residual == 0))


def pearson(state: MergedState) -> Tensor:
    preds, target, product = state["moments"].tolist()[3:]
    spread = math.sqrt(preds) * math.sqrt(target)
    return state.scalar(product / spread if spread else math.nan).clamp_(-1, 1)


def gmrae(state: MergedState) -> Tensor:
    target = state["target"].double()
    # Measured from a value of the data, constant targets have deviations of exactly zero.
    shifted = target - target[0]
    ratios = (target - state["preds"].double()).div_(shifted.sub_(shifted.mean()))
    return ratios.abs_().log_().mean().exp()


_SQUARED, _ABSOLUTE = partial(ErrorSum, squared, "SquaredError"), partial(ErrorSum, absolute, "AbsoluteError")


register("mse", _SQUARED, error_mean, fused=True, higher_is_better=False)
register("rmse", _SQUARED, root_error_mean, fused=True, higher_is_better=False)
register("mae", _ABSOLUTE, error_mean, fused=True, higher_is_better=False)
register("r2", Residuals, r2, fused=True)
register("pearson", Comoments, pearson, fused=True)
register(
    "max_absolute_error", LargestError, lambda state: state["largest"], fused=True, higher_is_better=False
)
register("manhattan_distance", _ABSOLUTE, error_sum, fused=True, higher_is_better=False)
register(
    "mean_normalized_bias",
    partial(ErrorSum, normalized_bias, "NormalizedBias"),
    error_mean,
    fused=True,
    higher_is_better=None,
)
register(
    "fractional_bias",
    partial(ErrorSum, fractional_bias, "FractionalBias"),
    error_mean,
    fused=True,
    higher_is_better=None,
)
register(
    "wave_hedges_distance",
    partial(ErrorSum, wave_hedges, "WaveHedges"),
    error_sum,
    fused=True,
    higher_is_better=False,
)
register("gmrae", Pairs, gmrae, higher_is_better=False)
