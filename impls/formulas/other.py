"""The weighted mean, the inception score and the most extreme examples."""

import torch
from torch import Tensor

from ..metrics import Extremes
from ..state.merged import MergedState


def weighted_mean(state: MergedState) -> Tensor:
    total, weight = state.numbers["total"], state.numbers["weight"]
    return state.scalar(total / weight if weight else torch.nan)


def inception_score(state: MergedState) -> Tensor:
    marginal = state["marginal"] / state.numbers["rows"]
    return (state["negative_entropy"] / state.numbers["rows"] - torch.xlogy(marginal, marginal).sum()).exp()


def examples(state: MergedState, extremes: Extremes) -> dict[str, Tensor]:
    kept = extremes.select(state["loss"])
    return {name: state[name].index_select(0, kept) for name in extremes.columns}
