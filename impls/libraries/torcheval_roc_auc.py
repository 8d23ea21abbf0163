"""Adapts torcheval's ROC AUC of several classes or labels."""

from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .torcheval_all import torcheval_object
from .torcheval_binary import Flat
from .variants import refuse_other_averages


@mb.implementation("multiclass_roc_auc", name="torcheval", subgroups=True)
def of_classes(ctx: mb.Context) -> Any:
    refuse_other_averages(ctx, "macro", "none")
    return torcheval_object(
        ctx, "MulticlassAUROC", num_classes=ctx.params["num_classes"], average=ctx.params["average"]
    )


@pickled_by_name
class AsTasks(Flat):
    """Makes each label one of the tasks of torcheval's binary class, which come first in its inputs."""

    def update(self, preds: Any, target: Any) -> None:
        self.metric.update(preds.T, target.T)

    def compute(self) -> Any:
        by_label = super().compute()
        return by_label.mean() if self.ctx.params["average"] == "macro" else by_label


@mb.implementation("multilabel_roc_auc", name="torcheval", subgroups=True)
def of_labels(ctx: mb.Context) -> Any:
    refuse_other_averages(ctx, "macro", "micro", "none")
    if ctx.params["average"] == "micro":
        return Flat(ctx, "BinaryAUROC")
    return AsTasks(ctx, "BinaryAUROC", num_tasks=ctx.params["num_labels"])
