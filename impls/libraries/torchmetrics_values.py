"""torchmetrics' metrics of real values."""

from typing import Any

import metricbench as mb

from .variants import torchmetrics


@torchmetrics("mse")
def mse(ctx: mb.Context) -> Any:
    from torchmetrics.regression import MeanSquaredError

    return MeanSquaredError(process_group=ctx.group).to(ctx.device)


@torchmetrics("rmse")
def rmse(ctx: mb.Context) -> Any:
    from torchmetrics.regression import MeanSquaredError

    return MeanSquaredError(squared=False, process_group=ctx.group).to(ctx.device)


@torchmetrics("mae")
def mae(ctx: mb.Context) -> Any:
    from torchmetrics.regression import MeanAbsoluteError

    return MeanAbsoluteError(process_group=ctx.group).to(ctx.device)


@torchmetrics("r2")
def r2(ctx: mb.Context) -> Any:
    from torchmetrics.regression import R2Score

    return R2Score(process_group=ctx.group).to(ctx.device)


@torchmetrics("pearson")
def pearson(ctx: mb.Context) -> Any:
    from torchmetrics.regression import PearsonCorrCoef

    return PearsonCorrCoef(process_group=ctx.group).to(ctx.device)


@torchmetrics("manhattan_distance")
def manhattan_distance(ctx: mb.Context) -> Any:
    from torchmetrics.regression import MinkowskiDistance

    return MinkowskiDistance(p=1, process_group=ctx.group).to(ctx.device)


@torchmetrics("mean")
def mean(ctx: mb.Context) -> Any:
    """There is no variant without validation: `nan_strategy="disable"` also discards the weights."""
    from torchmetrics.aggregation import MeanMetric

    return MeanMetric(process_group=ctx.group).to(ctx.device)


@torchmetrics("inception_score")
def inception_score(ctx: mb.Context) -> Any:
    """torchmetrics takes logits, and gives the mean and the deviation over random splits."""
    import torch
    from torchmetrics.image.inception import InceptionScore

    class Logits(torch.nn.Module):
        def forward(self, probabilities: Any) -> Any:
            # Widened and kept finite, so that this conversion adds no error to the library's.
            return probabilities.float().clamp(min=1e-30).log_()

    class OneSplit(InceptionScore):
        def compute(self) -> Any:
            return super().compute()[0]

    return OneSplit(feature=Logits(), splits=1, process_group=ctx.group).to(ctx.device)
