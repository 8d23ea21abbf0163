"""The weighted mean, the inception score and the most extreme examples."""

import torch
from torch import Tensor

from ..statistics import Extremes
from . import States


def weighted_mean(state: States) -> Tensor:
    return (state["total"] / state["weight"]).masked_fill(state["weight"] == 0, torch.nan)


def inception_score(state: States) -> Tensor:
    marginal = state["marginal"] / state["rows"]
    return (state["negative_entropy"] / state["rows"] - torch.xlogy(marginal, marginal).sum()).exp()


def examples(state: States, extremes: Extremes) -> dict[str, Tensor]:
    kept = extremes.select(state["loss"])
    return {name: state[name].index_select(0, kept) for name in extremes.columns}
