"""Adapts torcheval's metrics. The library is an optional extra, and they are skipped without it."""

from functools import partial
from typing import Any

import metricbench as mb

from ..metrics.images import is_given
from .variants import refuse_ignoring

_CLASSES = {
    "accuracy": ("MulticlassAccuracy",),
    "top_k_accuracy": ("MulticlassAccuracy", "k"),
    "precision": ("MulticlassPrecision", "num_classes", "average"),
    "recall": ("MulticlassRecall", "num_classes", "average"),
    "f1": ("MulticlassF1Score", "num_classes", "average"),
    "confusion_matrix": ("MulticlassConfusionMatrix", "num_classes"),
    "roc_auc": ("BinaryAUROC",),
    "average_precision": ("BinaryAUPRC",),
    "perplexity": ("Perplexity", "ignore_index"),
    "mse": ("MeanSquaredError",),
    "r2": ("R2Score",),
    "mean": ("Mean",),
    "wer": ("WordErrorRate",),
}
"""Maps a metric to torcheval's class, followed by the metric's parameters that the class is given."""


def torcheval_metric(ctx: mb.Context, kind: str, params: list[str]) -> Any:
    # torcheval spells average="none" as None.
    options = {name: None if ctx.params[name] == "none" else ctx.params[name] for name in params}
    return torcheval_object(ctx, kind, **options)


def torcheval_object(ctx: mb.Context, kind: str, **options: Any) -> Any:
    try:
        from torcheval import metrics
    except ImportError as error:
        raise mb.Unsupported(
            f"torcheval cannot be imported ({error}). Install it: pip install torcheval"
        ) from error
    if "ignore_index" not in options:
        refuse_ignoring(ctx)
    return getattr(metrics, kind)(device=ctx.device, **options)


@mb.implementation("psnr", name="torcheval", subgroups=True)
def psnr(ctx: mb.Context) -> Any:
    # This comes first in either case, since it says how to install the library.
    plain = torcheval_object(ctx, "PeakSignalNoiseRatio", data_range=float(ctx.params["data_range"]))
    if is_given(ctx.params["data_range"]):
        return plain
    from .torcheval_psnr import PsnrOfImpliedRange

    return PsnrOfImpliedRange(ctx.device)


for _metric, (_kind, *_params) in _CLASSES.items():
    _register = mb.implementation(_metric, name="torcheval", subgroups=True)
    _register(partial(torcheval_metric, kind=_kind, params=_params))
