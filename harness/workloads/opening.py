"""Sets up a case's workload and builds its metrics, on one rank."""

from collections.abc import Callable
from typing import Any

import torch

from ..errors import Unsupported
from ..inputs import InputKind
from ..plugins import building, registry
from ..plugins.contract import Context, Metric
from ..store import Case, Contender
from .dense_loops import language_loop, segmentation_loop
from .fixed import metric_only, own_batches, predictions
from .loops import TrainLoop, eval_loop
from .specs import OWN_BATCHES, SPECS, USER_SPEC
from .user import UserLoop
from .workload import Workload

SetUp = Callable[[Case, InputKind, Context], Workload]


def _shipped(name: str) -> SetUp:
    # These import scikit-learn and ignite, which would cost the supervisor seconds.
    from .digits import digits
    from .engine import ignite_engine

    table: dict[str, SetUp] = {
        "metric-only": metric_only,
        "digits": digits,
        "eval-loop": eval_loop,
        "train-loop": TrainLoop,
        "ignite-engine": ignite_engine,
        "segmentation-loop": segmentation_loop,
        "language-loop": language_loop,
        "predictions": predictions,
        OWN_BATCHES: own_batches,
    }
    return table[name]


def open_workload(case: Case, device: torch.device) -> Workload:
    """Set up this rank's part of the workload. All ranks call it together."""
    settings = {name: value for name in USER_SPEC.axes if (value := getattr(case, name)) is not None}
    ctx = building.context(device, {**settings, "seed": case.seed})
    if case.workload in SPECS:
        return _shipped(case.workload)(case, registry.find_definition(case.metric.name).kind, ctx)
    return UserLoop(registry.find_workload(case.workload), ctx)


def build_metric(case: Case, contender: Contender, device: torch.device) -> Metric:
    """Build the contender's metric. Raise `Unsupported` if it cannot run the case."""
    params = registry.find_definition(case.metric.name).resolve(case.params)
    entry = registry.find_implementation(case.metric.name, contender.impl)
    metric = building.build(entry, building.context(device, params, sync=contender.sync))
    return _ThroughForward(metric) if case.forward else metric


class _ThroughForward:
    """Takes each batch as under Lightning: by calling the metric, which also computes the batch's value."""

    def __init__(self, metric: Any) -> None:
        forward = getattr(metric, "forward", None)
        if not callable(forward) or getattr(forward, "__func__", None) is torch.nn.Module.forward:
            raise Unsupported("has no forward()")
        self.update = metric if callable(metric) else forward
        self.reset, self.compute = metric.reset, metric.compute
