"""The rules. Each has the name of the torchmetrics class whose method it does, for all that inherit it."""

from . import classification, curves, detection_compute, detection_update, similarity, sums, text
from .rule import ComputeRule, Rule

RULES: tuple[type[Rule], ...] = (
    classification.BinaryStatScores,
    classification.MulticlassStatScores,
    classification.MultilabelStatScores,
    classification.BinaryConfusionMatrix,
    classification.MulticlassConfusionMatrix,
    classification.MultilabelConfusionMatrix,
    classification.BinaryPrecisionRecallCurve,
    classification.MulticlassPrecisionRecallCurve,
    classification.MultilabelPrecisionRecallCurve,
    curves.BinaryPrecisionRecallCurve,
    curves.MulticlassPrecisionRecallCurve,
    curves.MultilabelPrecisionRecallCurve,
    sums.MeanSquaredError,
    sums.MeanAbsoluteError,
    sums.R2Score,
    sums.PeakSignalNoiseRatio,
    sums.Perplexity,
    text.WordErrorRate,
    text.CharErrorRate,
    text.MatchErrorRate,
    text.WordInfoLost,
    text.WordInfoPreserved,
    detection_update.MeanAveragePrecision,
    similarity.StructuralSimilarityIndexMeasure,
)
"""The rules for `update()`. Of two with one name, a metric gets the one whose states it has."""

COMPUTE_RULES: tuple[type[ComputeRule], ...] = (
    detection_compute.MeanAveragePrecision,
    curves.BinaryAUROC,
    curves.MulticlassAUROC,
    curves.MultilabelAUROC,
    curves.BinaryAveragePrecision,
    curves.MulticlassAveragePrecision,
    curves.MultilabelAveragePrecision,
)
