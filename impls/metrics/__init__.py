"""What a batch adds to a mergeable state. Metrics share these, and placements and kernels keep them."""

from .averages import InceptionSums, WeightedSum
from .base import SparseCounts, Statistic
from .classification import ClassCounts, Confusion, Hits, TopKHits
from .moments import Comoments, Residuals
from .regression import ErrorSum, LargestError
from .retained import Extremes, LabelledScores, Pairs

__all__ = [
    "ClassCounts",
    "Comoments",
    "Confusion",
    "ErrorSum",
    "Extremes",
    "Hits",
    "InceptionSums",
    "LabelledScores",
    "LargestError",
    "Pairs",
    "Residuals",
    "SparseCounts",
    "Statistic",
    "TopKHits",
    "WeightedSum",
]
