"""Formulas over errors and moments."""

import torch
from torch import Tensor

from . import States


def error_sum(state: States) -> Tensor:
    return state["total"]


def error_mean(state: States) -> Tensor:
    return state["total"] / state["rows"]


def root_error_mean(state: States) -> Tensor:
    return error_mean(state).sqrt()


def largest_error(state: States) -> Tensor:
    return state["largest"]


def r2(state: States) -> Tensor:
    residual, spread = state["squared_error"], state["moments"][2]
    # Constant targets leave nothing to explain: a perfect fit scores 1, and any other 0.
    unexplained = torch.where((spread == 0) & (residual >= 0), residual.sign(), residual / spread)
    return (1 - unexplained).masked_fill(state["rows"] < 2, torch.nan)


def pearson(state: States) -> Tensor:
    preds, target, product = state["moments"][3:].unbind()
    return (product / preds.sqrt() / target.sqrt()).clamp(-1, 1)


def gmrae(state: States) -> Tensor:
    target = state["target"].double()
    # Measured from a value of the data, constant targets have deviations of exactly zero.
    shifted = target - target[0]
    ratios = (target - state["preds"].double()).div_(shifted.sub_(shifted.mean()))
    return ratios.abs_().log_().mean().exp()
