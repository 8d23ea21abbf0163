"""Adapts torchmetrics' metrics of real values."""

from functools import partial
from typing import Any

import metricbench as mb

from .variants import torchmetrics


def regression_metric(ctx: mb.Context, kind: str, **options: Any) -> Any:
    from torchmetrics import regression

    return getattr(regression, kind)(process_group=ctx.group, **options).to(ctx.device)


torchmetrics("mse")(partial(regression_metric, kind="MeanSquaredError"))
torchmetrics("rmse")(partial(regression_metric, kind="MeanSquaredError", squared=False))
torchmetrics("mae")(partial(regression_metric, kind="MeanAbsoluteError"))
torchmetrics("r2")(partial(regression_metric, kind="R2Score"))
torchmetrics("pearson")(partial(regression_metric, kind="PearsonCorrCoef"))
torchmetrics("manhattan_distance")(partial(regression_metric, kind="MinkowskiDistance", p=1))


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
            # Widening and keeping the result finite ensure that this adds no error to the library's.
            return probabilities.float().clamp(min=1e-30).log_()

    class OneSplit(InceptionScore):
        def compute(self) -> Any:
            return super().compute()[0]

    return OneSplit(feature=Logits(), splits=1, process_group=ctx.group).to(ctx.device)
