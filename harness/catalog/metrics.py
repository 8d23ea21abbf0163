"""The catalogue: the table of the metrics that ship. docs/metrics.md gives each definition in full."""

from collections.abc import Callable
from typing import Any

from .definition import Definition
from .expectation import Expectation
from .references import averages, classification, examples, ranking, regression

Reference = Callable[..., Expectation]


def _of(inputs: str, **shared: Any) -> Callable[..., Definition]:
    """Return a function that defines a metric of this input kind, and names it after its reference."""

    def define(reference: Reference, summary: str, **fields: Any) -> Definition:
        return Definition(reference.__name__, inputs, summary, reference, **shared, **fields)

    return define


_classes = _of("classification", counts=True)
_ranking = _of("ranking", counts=True, fixed_size=False)
_regression = _of("regression")
_examples = _of("examples", defaults={"k": 8})
_averaged = _of("classification", counts=True, defaults={"average": "macro"})
_of_positives = _of("regression", excluded=("zeros", "negative", "sentinels"))

DEFINITIONS = {
    definition.name: definition
    for definition in (
        _classes(classification.accuracy, "Share of rows whose highest score is the label's."),
        _classes(
            classification.top_k_accuracy, "Share of labels among the k best scores.", defaults={"k": 5}
        ),
        _averaged(classification.precision, "Share of a class's predictions that are right.", ratio_class=0),
        _averaged(classification.recall, "Share of a class's rows that are found.", ratio_class=-1),
        _averaged(classification.f1, "Harmonic mean of a class's precision and recall.", ratio_class=0),
        _classes(
            classification.confusion_matrix,
            "Counts by true class (rows) and predicted class.",
            excluded=("past-int16",),
        ),
        _classes(classification.cohen_kappa, "Agreement beyond chance, unweighted."),
        _classes(classification.precision_times_recall, "Macro precision times macro recall.", ratio_class=0),
        _classes(classification.collection, "Accuracy, macro precision, recall and F1, and kappa at once."),
        _ranking(ranking.roc_auc, "Chance that a positive row outscores a negative one."),
        _ranking(ranking.average_precision, "Mean precision at the score of each positive row."),
        _regression(regression.mse, "Mean squared error."),
        _regression(regression.rmse, "Square root of the mean squared error."),
        _regression(regression.mae, "Mean absolute error."),
        _regression(regression.r2, "Share of the targets' variance that the predictions explain."),
        _regression(regression.pearson, "Linear correlation of predictions and targets."),
        # What a maximum across ranks makes of NaN is left open by torch.distributed's backends.
        _regression(regression.max_absolute_error, "Largest absolute error.", excluded=("nan",)),
        _regression(regression.manhattan_distance, "Sum of absolute errors."),
        _of_positives(regression.mean_normalized_bias, "Mean of (t - p) / t."),
        _of_positives(regression.fractional_bias, "Mean of 2 (t - p) / (t + p)."),
        _of_positives(regression.wave_hedges_distance, "Sum of |t - p| / max(t, p)."),
        _regression(regression.gmrae, "Geometric mean of |t - p| / |t - mean(t)|.", fixed_size=False),
        _of("weighted")(averages.mean, "Weighted mean."),
        _of("probabilities")(
            averages.inception_score, "Exponential of the mean divergence from the marginal."
        ),
        _examples(examples.worst_examples, "The k highest losses, with their images and reconstructions."),
        _examples(examples.best_examples, "The k lowest losses, with their images and reconstructions."),
    )
}
