"""torcheval's metrics. It is an optional extra, so each factory asks for it."""

from typing import Any

import metricbench as mb

from .variants import torcheval


@torcheval("accuracy")
def accuracy(ctx: mb.Context) -> Any:
    return _metrics().MulticlassAccuracy(device=ctx.device)


@torcheval("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context) -> Any:
    return _metrics().MulticlassAccuracy(k=ctx.params["k"], device=ctx.device)


@torcheval("precision")
def precision(ctx: mb.Context) -> Any:
    return _metrics().MulticlassPrecision(
        num_classes=ctx.params["num_classes"], average=_average(ctx), device=ctx.device
    )


@torcheval("recall")
def recall(ctx: mb.Context) -> Any:
    return _metrics().MulticlassRecall(
        num_classes=ctx.params["num_classes"], average=_average(ctx), device=ctx.device
    )


@torcheval("f1")
def f1(ctx: mb.Context) -> Any:
    return _metrics().MulticlassF1Score(
        num_classes=ctx.params["num_classes"], average=_average(ctx), device=ctx.device
    )


@torcheval("confusion_matrix")
def confusion_matrix(ctx: mb.Context) -> Any:
    return _metrics().MulticlassConfusionMatrix(num_classes=ctx.params["num_classes"], device=ctx.device)


@torcheval("roc_auc")
def roc_auc(ctx: mb.Context) -> Any:
    return _metrics().BinaryAUROC(device=ctx.device)


@torcheval("average_precision")
def average_precision(ctx: mb.Context) -> Any:
    return _metrics().BinaryAUPRC(device=ctx.device)


@torcheval("mse")
def mse(ctx: mb.Context) -> Any:
    return _metrics().MeanSquaredError(device=ctx.device)


@torcheval("r2")
def r2(ctx: mb.Context) -> Any:
    return _metrics().R2Score(device=ctx.device)


@torcheval("mean")
def mean(ctx: mb.Context) -> Any:
    return _metrics().Mean(device=ctx.device)


def _metrics() -> Any:
    try:
        from torcheval import metrics
    except ImportError as error:
        raise mb.Unsupported(
            f"torcheval cannot be imported ({error}). Install it: pip install torcheval"
        ) from error
    return metrics


def _average(ctx: mb.Context) -> Any:
    return None if ctx.params["average"] == "none" else ctx.params["average"]
