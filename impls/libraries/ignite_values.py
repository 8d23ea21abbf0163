"""Adapts ignite's metrics of scores and real values."""

from functools import partial
from operator import attrgetter
from typing import Any

import metricbench as mb

from .pickling import pickled_by_name
from .variants import ignite, ignite_pair, state_device

_CLASSES = {
    "roc_auc": "ROC_AUC",
    "average_precision": "AveragePrecision",
    "mse": "MeanSquaredError",
    "rmse": "RootMeanSquaredError",
    "mae": "MeanAbsoluteError",
    "r2": "regression.R2Score",
    "pearson": "regression.PearsonCorrelation",
    "manhattan_distance": "regression.ManhattanDistance",
    "mean_normalized_bias": "regression.MeanNormalizedBias",
    "fractional_bias": "regression.FractionalBias",
    "wave_hedges_distance": "regression.WaveHedgesDistance",
    "gmrae": "regression.GeometricMeanRelativeAbsoluteError",
}


def ignite_metric(ctx: mb.Context, kind: str, on_device: bool = False) -> Any:
    from ignite import metrics

    return attrgetter(kind)(metrics)(device=state_device(ctx, on_device))


for _metric, _kind in _CLASSES.items():
    ignite_pair(_metric)(partial(ignite_metric, kind=_kind))


@ignite("max_absolute_error")
def max_absolute_error(ctx: mb.Context) -> Any:
    """This has no `ignite-device` variant, since its state is a Python number whatever the device."""
    from ignite.metrics.regression.maximum_absolute_error import MaximumAbsoluteError

    return MaximumAbsoluteError()


@ignite_pair("mean")
def mean(ctx: mb.Context, on_device: bool = False) -> Any:
    """Average takes no weights, so this is the ratio of two averages over batches, whose counts cancel.

    One Average of both sums would be cheaper, but its state would have another shape on a rank without rows.
    """
    from ignite.metrics import Average

    def weighted_sum(output: Any) -> Any:
        values, weights = output
        return values.reshape(-1).double() @ weights.reshape(-1).double()

    def total_weight(output: Any) -> Any:
        return output[1].double().sum()

    device = state_device(ctx, on_device)
    return Average(weighted_sum, device=device) / Average(total_weight, device=device)


@ignite_pair("perplexity")
def perplexity(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite import metrics

    if not hasattr(metrics, "Perplexity"):
        raise mb.Unsupported("this version of ignite has no Perplexity")
    ignored = ctx.params["ignore_index"]
    return metrics.Perplexity(_by_token, state_device(ctx, on_device), -100 if ignored is None else ignored)


@pickled_by_name
def _by_token(output: Any) -> Any:
    """ignite takes the classes second. A row for each token is several times as fast as transposed logits."""
    return output[0].flatten(0, -2), output[1].flatten()


@ignite_pair("cer")
def cer(ctx: mb.Context, on_device: bool = False) -> Any:
    from ignite.metrics import nlp

    if not hasattr(nlp, "CharacterErrorRate"):
        raise mb.Unsupported("this version of ignite has no CharacterErrorRate")
    return nlp.CharacterErrorRate(device=state_device(ctx, on_device))


@ignite_pair("inception_score")
def inception_score(ctx: mb.Context, on_device: bool = False) -> Any:
    import torch
    from ignite.metrics import InceptionScore

    device = state_device(ctx, on_device)
    return InceptionScore(ctx.params["num_classes"], feature_extractor=torch.nn.Identity(), device=device)
