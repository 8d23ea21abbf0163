"""`custom-cpu` and `custom-cuda`: one fused kernel an update, for every metric whose state has a fixed size.

common/ holds the arithmetic that both share, cpp/ the C++ kernels and cu/ the CUDA ones. Every rank imports
this package, so nothing is read, built or loaded until a metric is.
"""

from functools import partial

import metricbench as mb

from ..names import METRICS, SYNCS

_RETAIN_ROWS = ("roc_auc", "average_precision", "gmrae", "worst_examples", "best_examples")
FUSED_METRICS = tuple(metric for metric in METRICS if metric not in _RETAIN_ROWS)


def _on_cpu(metric: str, ctx: mb.Context) -> object:
    from .cpu import CpuMetric

    return CpuMetric(ctx, metric)


def _on_gpu(metric: str, ctx: mb.Context) -> object:
    from .gpu import GpuMetric

    return GpuMetric(ctx, metric)


for _metric in FUSED_METRICS:
    for _device, _factory in (("cuda", _on_gpu), ("cpu", _on_cpu)):
        _register = mb.implementation(
            _metric, name=f"custom-{_device}", devices=(_device,), subgroups=True, syncs=SYNCS
        )
        _register(partial(_factory, _metric))
