"""ignite's metrics of scores and real values."""

from typing import Any

import metricbench as mb

from .variants import ignite, ignite_device


@ignite("roc_auc")
def roc_auc(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import ROC_AUC

    return ROC_AUC(device=device)


@ignite_device("roc_auc")
def roc_auc_on_device(ctx: mb.Context) -> Any:
    return roc_auc(ctx, ctx.device)


@ignite("average_precision")
def average_precision(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import AveragePrecision

    return AveragePrecision(device=device)


@ignite_device("average_precision")
def average_precision_on_device(ctx: mb.Context) -> Any:
    return average_precision(ctx, ctx.device)


@ignite("mse")
def mse(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import MeanSquaredError

    return MeanSquaredError(device=device)


@ignite_device("mse")
def mse_on_device(ctx: mb.Context) -> Any:
    return mse(ctx, ctx.device)


@ignite("rmse")
def rmse(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import RootMeanSquaredError

    return RootMeanSquaredError(device=device)


@ignite_device("rmse")
def rmse_on_device(ctx: mb.Context) -> Any:
    return rmse(ctx, ctx.device)


@ignite("mae")
def mae(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics import MeanAbsoluteError

    return MeanAbsoluteError(device=device)


@ignite_device("mae")
def mae_on_device(ctx: mb.Context) -> Any:
    return mae(ctx, ctx.device)


@ignite("r2")
def r2(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.r2_score import R2Score

    return R2Score(device=device)


@ignite_device("r2")
def r2_on_device(ctx: mb.Context) -> Any:
    return r2(ctx, ctx.device)


@ignite("pearson")
def pearson(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.pearson_correlation import PearsonCorrelation

    return PearsonCorrelation(device=device)


@ignite_device("pearson")
def pearson_on_device(ctx: mb.Context) -> Any:
    return pearson(ctx, ctx.device)


@ignite("manhattan_distance")
def manhattan_distance(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.manhattan_distance import ManhattanDistance

    return ManhattanDistance(device=device)


@ignite_device("manhattan_distance")
def manhattan_distance_on_device(ctx: mb.Context) -> Any:
    return manhattan_distance(ctx, ctx.device)


@ignite("mean_normalized_bias")
def mean_normalized_bias(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.mean_normalized_bias import MeanNormalizedBias

    return MeanNormalizedBias(device=device)


@ignite_device("mean_normalized_bias")
def mean_normalized_bias_on_device(ctx: mb.Context) -> Any:
    return mean_normalized_bias(ctx, ctx.device)


@ignite("fractional_bias")
def fractional_bias(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.fractional_bias import FractionalBias

    return FractionalBias(device=device)


@ignite_device("fractional_bias")
def fractional_bias_on_device(ctx: mb.Context) -> Any:
    return fractional_bias(ctx, ctx.device)


@ignite("wave_hedges_distance")
def wave_hedges_distance(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.wave_hedges_distance import WaveHedgesDistance

    return WaveHedgesDistance(device=device)


@ignite_device("wave_hedges_distance")
def wave_hedges_distance_on_device(ctx: mb.Context) -> Any:
    return wave_hedges_distance(ctx, ctx.device)


@ignite("gmrae")
def gmrae(ctx: mb.Context, device: Any = "cpu") -> Any:
    from ignite.metrics.regression.geometric_mean_relative_absolute_error import (
        GeometricMeanRelativeAbsoluteError,
    )

    return GeometricMeanRelativeAbsoluteError(device=device)


@ignite_device("gmrae")
def gmrae_on_device(ctx: mb.Context) -> Any:
    return gmrae(ctx, ctx.device)


@ignite("max_absolute_error")
def max_absolute_error(ctx: mb.Context) -> Any:
    """Its state is a Python number whatever the device, so there is no variant."""
    from ignite.metrics.regression.maximum_absolute_error import MaximumAbsoluteError

    return MaximumAbsoluteError()


@ignite("mean")
def mean(ctx: mb.Context, device: Any = "cpu") -> Any:
    """Average takes no weights, so this is the ratio of two averages over batches, whose counts cancel.

    One Average of both sums would be cheaper, but its state would have another shape on a rank without rows.
    """
    from ignite.metrics import Average

    def weighted_sum(output: Any) -> Any:
        values, weights = output
        return values.reshape(-1).double() @ weights.reshape(-1).double()

    def total_weight(output: Any) -> Any:
        return output[1].double().sum()

    return Average(weighted_sum, device=device) / Average(total_weight, device=device)


@ignite_device("mean")
def mean_on_device(ctx: mb.Context) -> Any:
    return mean(ctx, ctx.device)


@ignite("inception_score")
def inception_score(ctx: mb.Context, device: Any = "cpu") -> Any:
    import torch
    from ignite.metrics import InceptionScore

    return InceptionScore(ctx.params["num_classes"], feature_extractor=torch.nn.Identity(), device=device)


@ignite_device("inception_score")
def inception_score_on_device(ctx: mb.Context) -> Any:
    return inception_score(ctx, ctx.device)
