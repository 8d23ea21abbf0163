"""Defines the shipped metrics, one file a family, and lists them in `METRICS`.

A statistic declares some states, and measures what a batch adds to each. A formula turns those states, merged
over all ranks, into the metric's value. One call pairs the two, for every placement and sync strategy:

    def error_mean(state: MergedState) -> Tensor:
        return state.scalar(state.numbers["total"] / state.numbers["rows"])

    register("mae", partial(ErrorSum, absolute, "AbsoluteError"), error_mean, fused=True)

A formula runs only if some rank has rows. It returns tensors on the states' device, which are float64 unless
they are counts or retained rows.
"""

# ruff: noqa: F401, I001 - importing a module registers its metrics, in this order
from . import classification, tokens, binary, ranking, regression, images, similarity, averages, examples
from . import text, detection
from .table import METRICS

__all__ = ["METRICS"]
