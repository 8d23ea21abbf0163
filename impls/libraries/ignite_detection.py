"""Adapts ignite's `CommonObjectDetectionMetrics`."""

from typing import Any

import numpy as np
import torch

import metricbench as mb

from .pickling import pickled_by_name
from .requirements import require_torchvision
from .variants import ignite_pair, state_device

_KEYS = {
    "map": "AP@50..95",
    "map_50": "AP@50",
    "map_75": "AP@75",
    "map_small": "AP-S",
    "map_medium": "AP-M",
    "map_large": "AP-L",
    "mar_1": "AR-1",
    "mar_10": "AR-10",
    "mar_100": "AR-100",
    "mar_small": "AR-S",
    "mar_medium": "AR-M",
    "mar_large": "AR-L",
}


@ignite_pair("coco_map")
def coco_map(ctx: mb.Context, on_device: bool = False) -> Any:
    require_torchvision()
    from ignite.metrics import CommonObjectDetectionMetrics, MetricsLambda

    device = state_device(ctx, on_device)
    group: Any = CommonObjectDetectionMetrics(ctx.params.get("num_classes", 80), _as_bbox, device)
    # Its own thresholds are rounded to float32, so a recall of exactly 0.6 falls short of its 0.6.
    for part in (group.ap_50_95, *group.metrics.values()):
        part.rec_thresholds = torch.from_numpy(np.linspace(0, 1, 101)).to(device)
    return MetricsLambda(_under_our_keys, group)


@pickled_by_name
def _as_bbox(output: Any) -> Any:
    if any("area" in image for image in output[1]):
        raise mb.Unsupported('ignite\'s class does not read "area", and these targets have one')
    return tuple([{**image, "bbox": image["boxes"]} for image in images] for images in output)


@pickled_by_name
def _under_our_keys(result: dict[str, float]) -> dict[str, float]:
    return {ours: result[its] for ours, its in _KEYS.items()}
