"""Adapts torchmetrics' classification and ranking metrics, which check their inputs unless told not to."""

from typing import Any

import metricbench as mb

from .variants import torchmetrics_pair


@torchmetrics_pair("accuracy")
def accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassAccuracy

    return _multiclass(MulticlassAccuracy, ctx, validate, average="micro")


@torchmetrics_pair("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassAccuracy

    return _multiclass(MulticlassAccuracy, ctx, validate, average="micro", top_k=ctx.params["k"])


@torchmetrics_pair("precision")
def precision(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassPrecision

    return _multiclass(MulticlassPrecision, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("recall")
def recall(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassRecall

    return _multiclass(MulticlassRecall, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("f1")
def f1(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassF1Score

    return _multiclass(MulticlassF1Score, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_pair("confusion_matrix")
def confusion_matrix(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassConfusionMatrix

    return _multiclass(MulticlassConfusionMatrix, ctx, validate)


@torchmetrics_pair("cohen_kappa")
def cohen_kappa(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassCohenKappa

    return _multiclass(MulticlassCohenKappa, ctx, validate)


@torchmetrics_pair("precision_times_recall")
def precision_times_recall(ctx: mb.Context, validate: bool = True) -> Any:
    return precision(ctx, validate) * recall(ctx, validate)


@torchmetrics_pair("collection")
def collection(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics import MetricCollection

    return MetricCollection(
        {
            "accuracy": accuracy(ctx, validate),
            "precision": precision(ctx, validate),
            "recall": recall(ctx, validate),
            "f1": f1(ctx, validate),
            "cohen_kappa": cohen_kappa(ctx, validate),
        }
    )


@torchmetrics_pair("roc_auc")
def roc_auc(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import BinaryAUROC

    return BinaryAUROC(validate_args=validate, process_group=ctx.group).to(ctx.device)


@torchmetrics_pair("average_precision")
def average_precision(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import BinaryAveragePrecision

    return BinaryAveragePrecision(validate_args=validate, process_group=ctx.group).to(ctx.device)


def _multiclass(kind: Any, ctx: mb.Context, validate: bool, **options: Any) -> Any:
    metric = kind(ctx.params["num_classes"], validate_args=validate, process_group=ctx.group, **options)
    return metric.to(ctx.device)
