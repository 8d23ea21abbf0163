"""Adapts torchmetrics' metrics. Those of classification and ranking check their inputs unless told not to."""

from functools import partial
from typing import Any

import metricbench as mb

from ..metrics.images import is_given
from .variants import ignores_a_class, torchmetrics, torchmetrics_pair


@torchmetrics_pair("accuracy")
def accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassAccuracy", ctx, validate, average="micro")


@torchmetrics_pair("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassAccuracy", ctx, validate, average="micro", top_k=ctx.params["k"])


@torchmetrics_pair("precision")
def precision(ctx: mb.Context, validate: bool = True) -> Any:
    _refuse_other_micro(ctx)
    return _multiclass("MulticlassPrecision", ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("recall")
def recall(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassRecall", ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("f1")
def f1(ctx: mb.Context, validate: bool = True) -> Any:
    _refuse_other_micro(ctx)
    return _multiclass("MulticlassF1Score", ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("confusion_matrix")
def confusion_matrix(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassConfusionMatrix", ctx, validate)


@torchmetrics_pair("cohen_kappa")
def cohen_kappa(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassCohenKappa", ctx, validate)


@torchmetrics_pair("precision_times_recall")
def precision_times_recall(ctx: mb.Context, validate: bool = True) -> Any:
    return precision(ctx, validate) * recall(ctx, validate)


@torchmetrics_pair("collection")
def collection(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics import MetricCollection

    parts = (accuracy, precision, recall, f1, cohen_kappa)
    return MetricCollection({part.__name__: part(ctx, validate) for part in parts})


@torchmetrics_pair("iou")
def iou(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassJaccardIndex", ctx, validate, average=ctx.params["average"])


@torchmetrics_pair("calibration_error")
def calibration_error(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassCalibrationError", ctx, validate, n_bins=ctx.params["bins"])


@torchmetrics("perplexity")
def perplexity(ctx: mb.Context) -> Any:
    from torchmetrics.text import Perplexity

    group: Any = ctx.group  # torchmetrics annotates each keyword argument as a dictionary.
    return Perplexity(ctx.params["ignore_index"], process_group=group).to(ctx.device)


@torchmetrics_pair("token_accuracy")
def token_accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassAccuracy

    class TokenAccuracy(MulticlassAccuracy):
        def update(self, preds: Any, target: Any) -> None:
            # With the classes moved to the second dimension, the library's own argmax would be slower.
            super().update(preds.argmax(-1), target)

    options = {"ignore_index": ctx.params["ignore_index"], "validate_args": validate}
    return TokenAccuracy(average="micro", process_group=ctx.group, **options).to(ctx.device)


def binary_metric(ctx: mb.Context, kind: str, validate: bool = True) -> Any:
    """These classes name their parameters as the definitions do."""
    from torchmetrics import classification

    build = getattr(classification, kind)
    return build(**ctx.params, validate_args=validate, process_group=ctx.group).to(ctx.device)


_BINARY = {
    "roc_auc": "BinaryAUROC",
    "average_precision": "BinaryAveragePrecision",
    "multiclass_roc_auc": "MulticlassAUROC",
    "multilabel_roc_auc": "MultilabelAUROC",
    "binary_accuracy": "BinaryAccuracy",
    "binary_precision": "BinaryPrecision",
    "binary_recall": "BinaryRecall",
    "binary_f1": "BinaryF1Score",
    "binned_roc_auc": "BinaryAUROC",
    "binned_average_precision": "BinaryAveragePrecision",
    "multilabel_precision": "MultilabelPrecision",
    "multilabel_recall": "MultilabelRecall",
    "multilabel_f1": "MultilabelF1Score",
}
for _metric, _kind in _BINARY.items():
    torchmetrics_pair(_metric)(partial(binary_metric, kind=_kind))


def regression_metric(ctx: mb.Context, kind: str, **options: Any) -> Any:
    from torchmetrics import regression

    return getattr(regression, kind)(process_group=ctx.group, **options).to(ctx.device)


torchmetrics("mse")(partial(regression_metric, kind="MeanSquaredError"))
torchmetrics("rmse")(partial(regression_metric, kind="MeanSquaredError", squared=False))
torchmetrics("mae")(partial(regression_metric, kind="MeanAbsoluteError"))
torchmetrics("r2")(partial(regression_metric, kind="R2Score"))
torchmetrics("pearson")(partial(regression_metric, kind="PearsonCorrCoef"))
torchmetrics("manhattan_distance")(partial(regression_metric, kind="MinkowskiDistance", p=1))


def text_metric(ctx: mb.Context, kind: str) -> Any:
    from torchmetrics import text

    return getattr(text, kind)(process_group=ctx.group).to(ctx.device)


torchmetrics("wer")(partial(text_metric, kind="WordErrorRate"))
torchmetrics("cer")(partial(text_metric, kind="CharErrorRate"))


@torchmetrics("psnr")
def psnr(ctx: mb.Context) -> Any:
    from torchmetrics.image import PeakSignalNoiseRatio

    if is_given(ctx.params["data_range"]):
        return PeakSignalNoiseRatio(ctx.params["data_range"], process_group=ctx.group).to(ctx.device)
    from .torchmetrics_psnr import PsnrOfImpliedRange

    return PsnrOfImpliedRange(ctx.group).to(ctx.device)


@torchmetrics("mean")
def mean(ctx: mb.Context) -> Any:
    """There is no variant without validation: `nan_strategy="disable"` also discards the weights."""
    from torchmetrics.aggregation import MeanMetric

    return MeanMetric(process_group=ctx.group).to(ctx.device)


@torchmetrics("inception_score")
def inception_score(ctx: mb.Context) -> Any:
    """torchmetrics takes logits, and gives the mean and the deviation over random splits."""
    import torch
    from torchmetrics.image.inception import InceptionScore

    class Logits(torch.nn.Module):
        def forward(self, probabilities: Any) -> Any:
            # Widening and keeping the result finite ensure that this adds no error to the library's.
            # A negative input, which is no probability, must stay NaN.
            return probabilities.float().log().clamp_(min=-69)

    class OneSplit(InceptionScore):
        def compute(self) -> Any:
            return super().compute()[0]

    return OneSplit(feature=Logits(), splits=1, process_group=ctx.group).to(ctx.device)


def _multiclass(kind: str, ctx: mb.Context, validate: bool, **options: Any) -> Any:
    from torchmetrics import classification

    build, options["ignore_index"] = getattr(classification, kind), ctx.params.get("ignore_index")
    metric = build(ctx.params["num_classes"], validate_args=validate, process_group=ctx.group, **options)
    return metric.to(ctx.device)


def _refuse_other_micro(ctx: mb.Context) -> None:
    if ctx.params.get("average") == "micro" and ignores_a_class(ctx):
        raise mb.Unsupported(
            "torchmetrics defines this micro average differently: it counts predictions of the ignored class"
        )
