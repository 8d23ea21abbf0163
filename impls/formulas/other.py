"""The weighted mean, the inception score and the most extreme examples."""

import torch
from torch import Tensor

from ..merged import Merged
from ..statistics import Extremes


def weighted_mean(state: Merged) -> Tensor:
    total, weight = state.numbers["total"], state.numbers["weight"]
    return state.scalar(total / weight if weight else torch.nan)


def inception_score(state: Merged) -> Tensor:
    marginal = state["marginal"] / state.numbers["rows"]
    return (state["negative_entropy"] / state.numbers["rows"] - torch.xlogy(marginal, marginal).sum()).exp()


def examples(state: Merged, extremes: Extremes) -> dict[str, Tensor]:
    kept = extremes.select(state["loss"])
    return {name: state[name].index_select(0, kept) for name in extremes.columns}
