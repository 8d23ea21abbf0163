"""The implementations that ship with metricbench. This is a plug-in like any user's, on the public API alone.

metrics/ defines each metric once. placements/ and kernels/ are the ways to update its state, and state/ holds
that state and merges it over ranks. module/ wraps them as a torchmetrics object, and libraries/ adapts
torchmetrics, ignite and torcheval. Every rank imports this package, so the code of a placement, a kernel or a
library loads only when a metric first needs it.
"""

from functools import partial

import metricbench as mb

from .metrics import METRICS
from .state import SYNCS

_PLACEMENTS = {"python-float": ("cpu", "cuda"), "cpu-tensor": ("cpu", "cuda"), "gpu-tensor": ("cuda",)}
_KERNELS = {"custom-cuda": ("cuda",), "custom-cpu": ("cpu",)}


def _build(metric: str, name: str, ctx: mb.Context) -> object:
    if name == "custom-cuda":
        from .kernels.gpu import GpuMetric

        return GpuMetric(ctx, metric)
    if name == "custom-cpu":
        from .kernels.cpu import CpuMetric

        return CpuMetric(ctx, metric)
    if name == "torch-compile":
        from .placements.compiled import CompiledMetric

        return CompiledMetric(ctx, metric)
    if name == "module":
        from .module.metric import CLASSES

        return CLASSES[metric](ctx)
    from .placements import place

    return place(metric, name, ctx)


for _metric, _entry in METRICS.items():
    for _name, _devices in (_PLACEMENTS | _KERNELS if _entry.fused else _PLACEMENTS).items():
        _register = mb.implementation(_metric, name=_name, devices=_devices, subgroups=True, syncs=SYNCS)
        _register(partial(_build, _metric, _name))
    mb.implementation(_metric, name="module", subgroups=True)(partial(_build, _metric, "module"))
    if _entry.fused:  # Every metric of fixed size is. Compiling takes too long for the default study.
        _register = mb.implementation(
            _metric, name="torch-compile", subgroups=True, syncs=SYNCS, by_default=False
        )
        _register(partial(_build, _metric, "torch-compile"))

# This import comes last, so that the libraries follow the implementations above in every list.
from . import libraries  # noqa: E402, F401
