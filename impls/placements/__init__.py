"""Where a statistic's state lives between batches. Each placement is written once for all metrics."""

from dataclasses import replace

from metricbench import Context

from ..state.metric import StatefulMetric
from .python import PythonMetric
from .tensor import TensorMetric

__all__ = ["PythonMetric", "TensorMetric", "place"]


def place(metric: str, placement: str, ctx: Context) -> StatefulMetric:
    if metric == "precision_times_recall":
        macro = replace(ctx, params={**ctx.params, "average": "macro"})
        return place("precision", placement, macro) * place("recall", placement, macro)
    if placement == "python-float":
        return PythonMetric(ctx, metric)
    return TensorMetric(ctx, metric, "cpu" if placement == "cpu-tensor" else ctx.device)
