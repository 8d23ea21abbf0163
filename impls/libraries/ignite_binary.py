"""Adapts ignite's binary and multilabel metrics, which take decisions and not scores."""

from functools import partial
from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .variants import ignite_pair, refuse_ignoring, state_device


def thresholded(ctx: mb.Context, kind: str, on_device: bool = False) -> Any:
    from ignite import metrics

    refuse_ignoring(ctx)
    multilabel, average = "num_labels" in ctx.params, ctx.params.get("average", "none")
    options = {
        "output_transform": partial(_decide, ctx.params["threshold"], multilabel),
        "is_multilabel": multilabel,
        "device": state_device(ctx, on_device),
    }
    if kind == "Accuracy":
        return metrics.Accuracy(**options)
    if kind != "F1":
        return getattr(metrics, kind)(average=False if average == "none" else average, **options)
    parts = "micro" if average == "micro" else False
    precision, recall = metrics.Precision(average=parts, **options), metrics.Recall(average=parts, **options)
    # This is the formula of ignite's Fbeta, which takes no averaged parts.
    f1 = 2 * precision * recall / (precision + recall + 1e-15)
    if average == "weighted":
        return metrics.MetricsLambda(_weighted, f1, [recall])
    return f1.mean() if average == "macro" else f1


@pickled_by_name
def _decide(threshold: float, multilabel: bool, output: Any) -> Any:
    """Flatten binary inputs, since ignite would take a second dimension for classes or for samples."""
    decisions, target = (output[0] > threshold).byte(), output[1]
    return (decisions, target) if multilabel else (decisions.reshape(-1), target.reshape(-1))


@pickled_by_name
def _weighted(by_label: Any, recalls: list[Any]) -> Any:
    import ignite.distributed as idist

    support: Any = idist.all_reduce(recalls[0]._denominator.clone())
    return by_label @ support.cpu() / support.sum().clamp(min=1).item()


ignite_pair("binary_accuracy")(partial(thresholded, kind="Accuracy"))
for _kind in ("Precision", "Recall", "F1"):
    for _prefix in ("binary", "multilabel"):
        ignite_pair(f"{_prefix}_{_kind.lower()}")(partial(thresholded, kind=_kind))
