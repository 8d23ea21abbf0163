"""torchmetrics' classification and ranking metrics, which check their inputs unless told not to."""

from typing import Any

import metricbench as mb

from .variants import torchmetrics, torchmetrics_novalidate


@torchmetrics("accuracy")
def accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassAccuracy

    return _multiclass(MulticlassAccuracy, ctx, validate, average="micro")


@torchmetrics_novalidate("accuracy")
def accuracy_unvalidated(ctx: mb.Context) -> Any:
    return accuracy(ctx, validate=False)


@torchmetrics("top_k_accuracy")
def top_k_accuracy(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassAccuracy

    return _multiclass(MulticlassAccuracy, ctx, validate, average="micro", top_k=ctx.params["k"])


@torchmetrics_novalidate("top_k_accuracy")
def top_k_accuracy_unvalidated(ctx: mb.Context) -> Any:
    return top_k_accuracy(ctx, validate=False)


@torchmetrics("precision")
def precision(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassPrecision

    return _multiclass(MulticlassPrecision, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_novalidate("precision")
def precision_unvalidated(ctx: mb.Context) -> Any:
    return precision(ctx, validate=False)


@torchmetrics("recall")
def recall(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassRecall

    return _multiclass(MulticlassRecall, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_novalidate("recall")
def recall_unvalidated(ctx: mb.Context) -> Any:
    return recall(ctx, validate=False)


@torchmetrics("f1")
def f1(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassF1Score

    return _multiclass(MulticlassF1Score, ctx, validate, average=ctx.params.get("average", "macro"))


@torchmetrics_novalidate("f1")
def f1_unvalidated(ctx: mb.Context) -> Any:
    return f1(ctx, validate=False)


@torchmetrics("confusion_matrix")
def confusion_matrix(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassConfusionMatrix

    return _multiclass(MulticlassConfusionMatrix, ctx, validate)


@torchmetrics_novalidate("confusion_matrix")
def confusion_matrix_unvalidated(ctx: mb.Context) -> Any:
    return confusion_matrix(ctx, validate=False)


@torchmetrics("cohen_kappa")
def cohen_kappa(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import MulticlassCohenKappa

    return _multiclass(MulticlassCohenKappa, ctx, validate)


@torchmetrics_novalidate("cohen_kappa")
def cohen_kappa_unvalidated(ctx: mb.Context) -> Any:
    return cohen_kappa(ctx, validate=False)


@torchmetrics("precision_times_recall")
def precision_times_recall(ctx: mb.Context, validate: bool = True) -> Any:
    return precision(ctx, validate) * recall(ctx, validate)


@torchmetrics_novalidate("precision_times_recall")
def precision_times_recall_unvalidated(ctx: mb.Context) -> Any:
    return precision_times_recall(ctx, validate=False)


@torchmetrics("collection")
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


@torchmetrics_novalidate("collection")
def collection_unvalidated(ctx: mb.Context) -> Any:
    return collection(ctx, validate=False)


@torchmetrics("roc_auc")
def roc_auc(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import BinaryAUROC

    return BinaryAUROC(validate_args=validate, process_group=ctx.group).to(ctx.device)


@torchmetrics_novalidate("roc_auc")
def roc_auc_unvalidated(ctx: mb.Context) -> Any:
    return roc_auc(ctx, validate=False)


@torchmetrics("average_precision")
def average_precision(ctx: mb.Context, validate: bool = True) -> Any:
    from torchmetrics.classification import BinaryAveragePrecision

    return BinaryAveragePrecision(validate_args=validate, process_group=ctx.group).to(ctx.device)


@torchmetrics_novalidate("average_precision")
def average_precision_unvalidated(ctx: mb.Context) -> Any:
    return average_precision(ctx, validate=False)


def _multiclass(kind: Any, ctx: mb.Context, validate: bool, **options: Any) -> Any:
    metric = kind(ctx.params["num_classes"], validate_args=validate, process_group=ctx.group, **options)
    return metric.to(ctx.device)
