"""The rule for `MeanAveragePrecision.compute()` of boxes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import metricbench as mb

from ..metrics.coco_curves import Array, Boxes, Curves, Settings, curves, mean_of_present, require_hotcoco
from ..metrics.detection import joined
from .detection_update import BACKEND, FOUND, TRUE, example_images, refuse_masks
from .rule import FLOATS, INTEGERS, Attributes, ComputeRule


class MeanAveragePrecision(ComputeRule):
    """Has hotcoco evaluate the states, with the metric's own thresholds."""

    states = (*FOUND, *TRUE)
    settings = (
        *("iou_type", "iou_thresholds", "rec_thresholds", "max_detection_thresholds"),
        *("average", "class_metrics", "extended_summary", *BACKEND),
    )
    rounding = 0.0

    def __init__(self, metric: Any, device: torch.device) -> None:
        super().__init__(metric, device)
        refuse_masks(metric)
        require_hotcoco()
        if metric.extended_summary:
            raise mb.Unsupported(
                "it has extended_summary=True, which returns arrays that only its own back end makes"
            )
        lists = metric.iou_thresholds, metric.rec_thresholds, metric.max_detection_thresholds
        if not all(sorted(set(one)) == list(one) for one in lists) or len(lists[2]) != 3:
            raise mb.Unsupported("its thresholds are not in increasing order")
        if not (0 < lists[0][0] <= lists[0][-1] < 1 and lists[2][0] > 0):
            raise mb.Unsupported("it has an IoU threshold of 0 or 1, or allows no detections")
        self._settings = Settings(*map(tuple, lists))
        self._backend = getattr(metric, "_coco_backend", metric).backend
        self._format = metric.box_format
        self.description = f"fused by hotcoco in place of {self._backend}"

    def compute(self, attributes: Attributes) -> Any:
        if not (inputs := _read_states(attributes)):
            return None
        found, scores, true, crowd, area = inputs

        def evaluate(micro: bool) -> Curves:
            first, second = (one._replace(labels=0 * one.labels) if micro else one for one in (found, true))
            return curves(first, scores, second, crowd, area, self._settings)

        micro = attributes["average"] == "micro"
        whole = evaluate(micro)
        numbers = whole.summary() | {"map": self._mean_precision(whole.precision)}
        result = {key: [number] for key, number in numbers.items()}
        precisions = recalls = [-1.0]
        classes = np.union1d(found.labels, true.labels) if micro else whole.classes
        if attributes["class_metrics"]:
            apart = evaluate(False) if micro else whole
            precisions = [self._mean_precision(apart.precision[:, :, one]) for one in range(len(classes))]
            recalls = [mean_of_present(apart.recall[:, one, 0, -1]) for one in range(len(classes))]
        result["map_per_class"] = precisions
        result[f"mar_{self._settings.most_detections[-1]}_per_class"] = recalls
        tensors = {key: torch.tensor(values, dtype=torch.float32) for key, values in result.items()}
        return tensors | {"classes": torch.tensor(classes.tolist(), dtype=torch.int32)}

    def _mean_precision(self, precision: Array) -> float:
        """pycocotools gives `map` for a limit of 100 detections alone, and -1 if there is no such limit."""
        limits = self._settings.most_detections
        limit = 100 if self._backend == "pycocotools" else limits[-1]
        return mean_of_present(precision[..., 0, limits.index(limit)]) if limit in limits else -1.0

    def examples(self, generator: torch.Generator) -> Iterator[list[tuple[Any, ...]]]:
        yield [example_images(generator, 14, self._format)]


def _read_states(attributes: Attributes) -> tuple[Boxes, Array, Boxes, Array, Array] | None:
    """Join the states. Return None for any that the back ends would refuse, or might read differently."""
    found, true = (_joined_states([attributes[name] for name in names]) for names in (FOUND, TRUE))
    if not (found and true) or len(found[0].counts) != len(true[0].counts):
        return None
    (scores,), (crowd, area) = found[1], true[1]
    if any(one.dtype not in FLOATS and one.shape[0] for one in attributes["detection_scores"]):
        return None
    if not np.isin(crowd, (0, 1)).all() or not np.isfinite(scores).all():
        return None
    return found[0], scores, true[0], crowd != 0, area


def _joined_states(states: list[list[Tensor]]) -> tuple[Boxes, list[Array]] | None:
    """Take the states of boxes, labels and further columns, of the detections or of the true boxes."""
    boxes, labels, *others = states
    shapes = [one.shape for one in labels]
    if not shapes or any([one.shape for one in column] != shapes for column in others):
        return None
    counts = [count for (count,) in shapes]
    if any(count and one.shape != (count, 4) for count, one in zip(counts, boxes, strict=True)):
        return None
    # An image without boxes often has the labels torch.tensor([]), which turns all labels into float32.
    if any(one.dtype not in INTEGERS and (one.shape[0] or one.dtype != torch.float32) for one in labels):
        return None
    filled = ([one for count, one in zip(counts, column, strict=True) if count] for column in states)
    xywh, whole, *rest = (joined(column).to("cpu", torch.float64).numpy(force=True) for column in filled)
    if not np.isfinite(xywh).all() or (xywh.reshape(-1, 4)[:, 2:] < 0).any() or (abs(whole) >= 2**24).any():
        return None
    return Boxes(np.array(counts), xywh.reshape(-1, 4), whole.astype(np.int64)), rest
