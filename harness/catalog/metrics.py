"""The catalogue: the table of the metrics that ship. docs/metrics.md gives each definition in full."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..judge.expectation import Expectation
from .definition import Definition
from .parameters import DefaultRange
from .references import (
    averages,
    binary,
    classification,
    detection,
    examples,
    ranking,
    regression,
    similarity,
    text,
    tokens,
)
from .totals import Summed

Reference = Callable[..., Expectation]


def _of(inputs: str, count: Callable[..., Any] | None = None, **shared: Any) -> Callable[..., Definition]:
    """Return a function that defines a metric of this input kind, and names it after its reference.

    With `count`, the reference takes the totals that this function makes of the rows.
    """

    def define(reference: Reference, summary: str, prefix: str = "", **fields: Any) -> Definition:
        whole = Summed(count, reference) if count else reference
        return Definition(prefix + reference.__name__, inputs, summary, whole, **shared, **fields)

    return define


_labelled = partial(_of, counts=True, optional=("ignore_index",))
_classes = _labelled("classification", classification.by_class)
_averaged = partial(_classes, defaults={"average": "macro"})
_tokens = partial(_of, "tokens", defaults={"ignore_index": -100}, optional=("num_classes",))
_binary = _labelled("binary", binary.positives, defaults={"threshold": 0.5})
_binned = _labelled("binary", binary.by_threshold, defaults={"thresholds": 200})
_multilabel = partial(
    _labelled("multilabel", binary.by_label, defaults={"threshold": 0.5, "average": "macro"}),
    prefix="multilabel_",
)
_ranking = _of("ranking", counts=True, fixed_size=False)
_by_column = partial(_labelled, fixed_size=False, defaults={"average": "macro"})
_errors = _of("regression", regression.errors)
_spreads = _of("regression", regression.spreads)
_examples = _of("examples", defaults={"k": 8})
_of_positives = partial(_of, "regression", excluded=("zeros", "negative", "sentinels", "bools"))

DEFINITIONS = {
    definition.name: definition
    for definition in (
        _classes(classification.accuracy, "Share of rows whose highest score is the label's."),
        _labelled("classification", classification.by_rank)(
            classification.top_k_accuracy, "Share of labels among the k best scores.", defaults={"k": 5}
        ),
        _averaged(classification.precision, "Share of a class's predictions that are right.", ratio_class=0),
        _averaged(classification.recall, "Share of a class's rows that are found.", ratio_class=-1),
        _averaged(classification.f1, "Harmonic mean of a class's precision and recall.", ratio_class=0),
        _labelled("classification", classification.by_cell)(
            classification.confusion_matrix,
            "Counts by true class (rows) and predicted class.",
            excluded=("past-int16",),
        ),
        _classes(classification.cohen_kappa, "Agreement beyond chance, unweighted."),
        _classes(classification.precision_times_recall, "Macro precision times macro recall.", ratio_class=0),
        _classes(classification.collection, "Accuracy, macro precision, recall and F1, and kappa at once."),
        _averaged(
            classification.iou, "A class's intersection over union in maps.", ratio_class=0, shape=(8, 8)
        ),
        _of("class-probabilities", classification.by_confidence, optional=("ignore_index",))(
            classification.calibration_error, "Gap between confidence and accuracy.", defaults={"bins": 15}
        ),
        _tokens(tokens.losses)(tokens.perplexity, "Exponential of the mean cross-entropy of a token."),
        _tokens(tokens.hits)(tokens.token_accuracy, "Share of tokens that score highest.", counts=True),
        _binary(binary.binary_accuracy, "Share of scores on the right side of the threshold."),
        _binary(binary.precision, "Share of the scores above the threshold that are positive.", "binary_"),
        _binary(binary.recall, "Share of the positives that score above the threshold.", "binary_"),
        _binary(binary.f1, "Harmonic mean of binary precision and recall.", "binary_"),
        _binned(binary.binned_roc_auc, "ROC AUC of scores rounded down to evenly spaced thresholds."),
        _binned(binary.binned_average_precision, "Average precision of such scores."),
        _multilabel(binary.precision, "Binary precision of each label, averaged."),
        _multilabel(binary.recall, "Binary recall of each label, averaged."),
        _multilabel(binary.f1, "Binary F1 of each label, averaged."),
        _ranking(ranking.roc_auc, "Chance that a positive row outscores a negative one."),
        _ranking(ranking.average_precision, "Mean precision at the score of each positive row."),
        _by_column("class-ranking")(ranking.multiclass_roc_auc, "ROC AUC of each class against the rest."),
        _by_column("label-ranking")(ranking.multilabel_roc_auc, "ROC AUC of each label, averaged."),
        _errors(regression.mse, "Mean squared error."),
        _errors(regression.rmse, "Square root of the mean squared error."),
        _errors(regression.mae, "Mean absolute error."),
        _spreads(regression.r2, "Share of the targets' variance that the predictions explain."),
        _spreads(regression.pearson, "Linear correlation of predictions and targets."),
        # What a maximum across ranks makes of NaN is left open by torch.distributed's backends.
        _errors(regression.max_absolute_error, "Largest absolute error.", excluded=("nan",)),
        _errors(regression.manhattan_distance, "Sum of absolute errors."),
        _of_positives(regression.over_targets)(regression.mean_normalized_bias, "Mean of (t - p) / t."),
        _of_positives(regression.over_means)(regression.fractional_bias, "Mean of 2 (t - p) / (t + p)."),
        _of_positives(regression.over_maxima)(regression.wave_hedges_distance, "Sum of |t - p| / max(t, p)."),
        _of("regression")(regression.gmrae, "Geometric mean of |t - p| / |t - mean(t)|.", fixed_size=False),
        _of("images", regression.pixel_errors, defaults={"data_range": DefaultRange(1.0)})(
            regression.psnr, "Peak signal-to-noise ratio over all pixels."
        ),
        _of(
            "whole-images", similarity.by_image, defaults={"data_range": DefaultRange(1.0), "border": "valid"}
        )(similarity.ssim, "Mean over images of the structural similarity of their windows."),
        _of("weighted", averages.weighted)(averages.mean, "Weighted mean."),
        _of("probabilities", averages.entropies)(
            averages.inception_score, "Exponential of the mean divergence from the marginal."
        ),
        _examples(examples.worst_examples, "The k highest losses, with their images and reconstructions."),
        _examples(examples.best_examples, "The k lowest losses, with their images and reconstructions."),
        _of("sentences")(text.wer, "Word error rate: edits of words over the number of true words."),
        _of("sentences")(text.cer, "Character error rate: edits of characters over the number of true ones."),
        _of("detections", counts=True, fixed_size=False, optional=("num_classes",))(
            detection.coco_map, "COCO's twelve mean average precisions and recalls of boxes."
        ),
    )
}
