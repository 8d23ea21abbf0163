"""Each metric of the catalogue as a statistic and a formula."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from . import metrics as stats
from .formulas import classification, other, ranking, regression
from .state.merged import MergedState


class Recipe(NamedTuple):
    statistic: stats.Statistic
    formula: Callable[[MergedState], Any]


def _of(
    statistic: Callable[..., stats.Statistic], formula: Callable[[MergedState], Any]
) -> Callable[..., Recipe]:
    """For a metric whose parameters are all its statistic's."""
    return lambda **params: Recipe(statistic(**params), formula)


def _errors(term: str, formula: Callable[[MergedState], Any]) -> Callable[..., Recipe]:
    return _of(partial(stats.ErrorSum, term), formula)


def _averaged(formula: Callable[..., Any], num_classes: int, average: str) -> Recipe:
    return Recipe(stats.ClassCounts(num_classes), partial(formula, average=average))


def _examples(k: int, largest: bool) -> Recipe:
    extremes = stats.Extremes(k, largest=largest)
    return Recipe(extremes, partial(other.examples, extremes=extremes))


RECIPES: dict[str, Callable[..., Recipe]] = {
    "accuracy": _of(stats.Hits, classification.hit_rate),
    "top_k_accuracy": _of(stats.TopKHits, classification.hit_rate),
    "precision": partial(_averaged, classification.precision),
    "recall": partial(_averaged, classification.recall),
    "f1": partial(_averaged, classification.f1),
    "confusion_matrix": _of(stats.Confusion, classification.confusion_matrix),
    "cohen_kappa": _of(stats.ClassCounts, classification.cohen_kappa),
    "precision_times_recall": _of(stats.ClassCounts, classification.precision_times_recall),
    "collection": _of(stats.ClassCounts, classification.collection),
    "roc_auc": _of(stats.LabelledScores, ranking.roc_auc),
    "average_precision": _of(stats.LabelledScores, ranking.average_precision),
    "mse": _errors("squared", regression.error_mean),
    "rmse": _errors("squared", regression.root_error_mean),
    "mae": _errors("absolute", regression.error_mean),
    "r2": _of(stats.Residuals, regression.r2),
    "pearson": _of(stats.Comoments, regression.pearson),
    "max_absolute_error": _of(stats.LargestError, regression.largest_error),
    "manhattan_distance": _errors("absolute", regression.error_sum),
    "mean_normalized_bias": _errors("normalized_bias", regression.error_mean),
    "fractional_bias": _errors("fractional_bias", regression.error_mean),
    "wave_hedges_distance": _errors("wave_hedges", regression.error_sum),
    "gmrae": _of(stats.Pairs, regression.gmrae),
    "mean": _of(stats.WeightedSum, other.weighted_mean),
    "inception_score": _of(stats.InceptionSums, other.inception_score),
    "worst_examples": partial(_examples, largest=True),
    "best_examples": partial(_examples, largest=False),
}
"""Each takes the metric's parameters by keyword."""
