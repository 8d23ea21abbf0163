"""Adapts torchmetrics' metrics. Those of classification and ranking check their inputs unless told not to."""

from functools import partial
from typing import Any

import metricbench as mb

from .variants import torchmetrics, torchmetrics_pair


@torchmetrics_pair("accuracy")
def accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassAccuracy", ctx, validate, average="micro")


@torchmetrics_pair("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassAccuracy", ctx, validate, average="micro", top_k=ctx.params["k"])


@torchmetrics_pair("precision")
def precision(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassPrecision", ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("recall")
def recall(ctx: mb.Context, validate: bool = True) -> Any:
    return _multiclass("MulticlassRecall", ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("f1")
def f1(ctx: mb.Context, validate: bool = True) -> Any:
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


def binary_metric(ctx: mb.Context, kind: str, validate: bool = True) -> Any:
    from torchmetrics import classification

    return getattr(classification, kind)(validate_args=validate, process_group=ctx.group).to(ctx.device)


torchmetrics_pair("roc_auc")(partial(binary_metric, kind="BinaryAUROC"))
torchmetrics_pair("average_precision")(partial(binary_metric, kind="BinaryAveragePrecision"))


def regression_metric(ctx: mb.Context, kind: str, **options: Any) -> Any:
    from torchmetrics import regression

    return getattr(regression, kind)(process_group=ctx.group, **options).to(ctx.device)


torchmetrics("mse")(partial(regression_metric, kind="MeanSquaredError"))
torchmetrics("rmse")(partial(regression_metric, kind="MeanSquaredError", squared=False))
torchmetrics("mae")(partial(regression_metric, kind="MeanAbsoluteError"))
torchmetrics("r2")(partial(regression_metric, kind="R2Score"))
torchmetrics("pearson")(partial(regression_metric, kind="PearsonCorrCoef"))
torchmetrics("manhattan_distance")(partial(regression_metric, kind="MinkowskiDistance", p=1))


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
            return probabilities.float().clamp(min=1e-30).log_()

    class OneSplit(InceptionScore):
        def compute(self) -> Any:
            return super().compute()[0]

    return OneSplit(feature=Logits(), splits=1, process_group=ctx.group).to(ctx.device)


def _multiclass(kind: str, ctx: mb.Context, validate: bool, **options: Any) -> Any:
    from torchmetrics import classification

    build = getattr(classification, kind)
    metric = build(ctx.params["num_classes"], validate_args=validate, process_group=ctx.group, **options)
    return metric.to(ctx.device)
