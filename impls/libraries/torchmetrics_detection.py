"""Adapts torchmetrics' `MeanAveragePrecision`, on each of its back ends."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import metricbench as mb

from .pickling import pickled_by_name
from .requirements import require_torchvision
from .variants import torchmetrics


@torchmetrics("coco_map")
def coco_map(ctx: mb.Context, backend: Any = "pycocotools") -> Any:
    require_torchvision()
    if not find_spec(backend):
        raise mb.Unsupported(
            f"torchmetrics' back end {backend} is not installed. Run: pip install {backend.replace('_', '-')}"
        )
    from torchmetrics.detection import MeanAveragePrecision
    from torchmetrics.metric import CompositionalMetric

    # Its own thresholds are rounded to float32, so a recall of exactly 0.6 falls short of its 0.6.
    metric = MeanAveragePrecision(
        iou_thresholds=np.linspace(0.5, 0.95, 10).tolist(),
        rec_thresholds=np.linspace(0, 1, 101).tolist(),
        backend=backend,
        process_group=ctx.group,
    )
    return CompositionalMetric(_twelve_numbers, metric, None).to(ctx.device)


@pickled_by_name
def _twelve_numbers(result: dict[str, Any]) -> dict[str, Any]:
    return {key: one for key, one in result.items() if "class" not in key}


mb.implementation(
    "coco_map", name="torchmetrics-faster-coco-eval", subgroups=True, variant_of="torchmetrics"
)(partial(coco_map, backend="faster_coco_eval"))
