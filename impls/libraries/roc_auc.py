"""Adapts the three libraries' ROC AUC of several classes or labels."""

from functools import partial
from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .torcheval_all import torcheval_object
from .torcheval_binary import Flat
from .variants import ignite_pair, refuse_ignoring, state_device, torchmetrics_pair


def torchmetrics_area(ctx: mb.Context, kind: str, validate: bool = True) -> Any:
    from torchmetrics import classification

    build = getattr(classification, kind)
    return build(**ctx.params, validate_args=validate, process_group=ctx.group).to(ctx.device)


def ignite_area(ctx: mb.Context, on_device: bool = False) -> Any:
    """ignite passes its rows to scikit-learn, which takes classes as one label each."""
    from ignite.metrics import ROC_AUC

    refuse_ignoring(ctx)
    _refuse_other_averages(ctx, "macro")
    options: Any = {"output_transform": _one_hot} if "num_classes" in ctx.params else {}
    return ROC_AUC(device=state_device(ctx, on_device), **options)


@pickled_by_name
def _one_hot(output: Any) -> Any:
    import torch

    preds, target = output
    return preds, target[:, None] == torch.arange(preds.shape[1], device=target.device)


@mb.implementation("multiclass_roc_auc", name="torcheval", subgroups=True)
def torcheval_classes(ctx: mb.Context) -> Any:
    _refuse_other_averages(ctx, "macro", "none")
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
def torcheval_labels(ctx: mb.Context) -> Any:
    _refuse_other_averages(ctx, "macro", "micro", "none")
    if ctx.params["average"] == "micro":
        return Flat(ctx, "BinaryAUROC")
    return AsTasks(ctx, "BinaryAUROC", num_tasks=ctx.params["num_labels"])


def _refuse_other_averages(ctx: mb.Context, *averages: str) -> None:
    if ctx.params["average"] not in averages:
        raise mb.Unsupported(f'the library\'s class has no average "{ctx.params["average"]}"')


for _task in ("multiclass", "multilabel"):
    torchmetrics_pair(f"{_task}_roc_auc")(partial(torchmetrics_area, kind=f"{_task.title()}AUROC"))
    ignite_pair(f"{_task}_roc_auc")(ignite_area)
