"""Formulas over errors and moments."""

import math

from torch import Tensor

from ..state.merged import MergedState


def error_sum(state: MergedState) -> Tensor:
    return state["total"]


def error_mean(state: MergedState) -> Tensor:
    return state.scalar(state.numbers["total"] / state.numbers["rows"])


def root_error_mean(state: MergedState) -> Tensor:
    return error_mean(state).sqrt()


def largest_error(state: MergedState) -> Tensor:
    return state["largest"]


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
