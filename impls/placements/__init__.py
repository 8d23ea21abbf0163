"""Keeps a metric's state between batches. A placement is one place to keep it, written once for all metrics:
Python numbers (`python-float`), tensors on the host (`cpu-tensor`) or tensors by the inputs (`gpu-tensor`).
"""

import operator
from functools import reduce

from metricbench import Context

from ..metrics import METRICS
from ..state.metric import StatefulMetric
from .python import PythonMetric
from .tensor import TensorMetric


def place(metric: str, placement: str, ctx: Context) -> StatefulMetric:
    if factors := METRICS[metric].factors:
        return reduce(operator.mul, [place(factor, placement, ctx) for factor in factors])
    if placement == "python-float":
        return PythonMetric(ctx, metric)
    return TensorMetric(ctx, metric, "cpu" if placement == "cpu-tensor" else ctx.device)
