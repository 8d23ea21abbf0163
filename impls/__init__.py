"""The implementations that ship with metricbench: a plug-in like any user's, on the public API alone.

An own implementation is a statistic × a placement × a sync strategy. Every rank imports this package, so it
registers names only, and the code behind one loads when it is first built.
"""

from functools import partial

import metricbench as mb

from .names import METRICS, SYNCS

_PLACEMENTS = {"python-float": ("cpu", "cuda"), "cpu-tensor": ("cpu", "cuda"), "gpu-tensor": ("cuda",)}


def _build(metric: str, placement: str, ctx: mb.Context) -> object:
    from .placements import place

    return place(metric, placement, ctx)


for _metric in METRICS:
    for _name, _devices in _PLACEMENTS.items():
        _register = mb.implementation(_metric, name=_name, devices=_devices, subgroups=True, syncs=SYNCS)
        _register(partial(_build, _metric, _name))

# Last, so that the own implementations come first in every list.
from . import kernels, libraries  # noqa: E402, F401
