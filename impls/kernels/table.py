"""Which kernel keeps which statistic."""

from enum import Enum, auto
from typing import NamedTuple

from .. import metrics as stats


class Family(Enum):
    CLASSES = auto()
    PAIRS = auto()
    PROBABILITIES = auto()


class Kernel(NamedTuple):
    name: str
    """Of the statistic in C++."""
    family: Family
    states: tuple[str, ...]
    """In the order of `Batch.state`."""


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("Hits", Family.CLASSES, ("hits",)),
        Kernel("TopKHits", Family.CLASSES, ("hits",)),
        Kernel("ClassCounts", Family.CLASSES, ("hits", "predicted", "actual")),
        Kernel("Confusion", Family.CLASSES, ("matrix",)),
        Kernel("SquaredError", Family.PAIRS, ("total",)),
        Kernel("AbsoluteError", Family.PAIRS, ("total",)),
        Kernel("NormalizedBias", Family.PAIRS, ("total",)),
        Kernel("FractionalBias", Family.PAIRS, ("total",)),
        Kernel("WaveHedges", Family.PAIRS, ("total",)),
        Kernel("LargestError", Family.PAIRS, ("largest",)),
        Kernel("Residuals", Family.PAIRS, ("squared_error", "moments")),
        Kernel("Comoments", Family.PAIRS, ("moments",)),
        Kernel("WeightedSum", Family.PAIRS, ("total", "weight")),
        Kernel("InceptionSums", Family.PROBABILITIES, ("marginal", "negative_entropy")),
    )
}

_ERROR_SUMS = {
    "squared": "SquaredError",
    "absolute": "AbsoluteError",
    "normalized_bias": "NormalizedBias",
    "fractional_bias": "FractionalBias",
    "wave_hedges": "WaveHedges",
}


def kernel_of(statistic: stats.Statistic) -> Kernel:
    if isinstance(statistic, stats.ErrorSum):
        return KERNELS[_ERROR_SUMS[statistic.term]]
    if isinstance(statistic, stats.TopKHits) and statistic.k == 1:
        return KERNELS["Hits"]
    return KERNELS[type(statistic).__name__]
