"""Adapts ignite's ROC AUC to several classes or labels."""

from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .variants import ignite_pair, refuse_ignoring, refuse_other_averages, state_device


@ignite_pair("multiclass_roc_auc")
@ignite_pair("multilabel_roc_auc")
def roc_auc(ctx: mb.Context, on_device: bool = False) -> Any:
    """ignite passes its rows to scikit-learn, which takes classes as one label each."""
    from ignite.metrics import ROC_AUC

    refuse_ignoring(ctx)
    refuse_other_averages(ctx, "macro")
    options: Any = {"output_transform": _one_hot} if "num_classes" in ctx.params else {}
    return ROC_AUC(device=state_device(ctx, on_device), **options)


@pickled_by_name
def _one_hot(output: Any) -> Any:
    import torch

    preds, target = output
    return preds, target[:, None] == torch.arange(preds.shape[1], device=target.device)
