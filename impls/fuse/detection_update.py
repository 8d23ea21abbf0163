"""The rule for `MeanAveragePrecision.update()` of boxes. Its states list a tensor for each image."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from .rule import Attributes, Changes, Rule

FOUND = ("detection_box", "detection_labels", "detection_scores")
TRUE = ("groundtruth_box", "groundtruth_labels", "groundtruth_crowds", "groundtruth_area")
BACKEND = ("_coco_backend", "backend")
"""Where torchmetrics keeps its back end. The second is that of 1.7."""


class MeanAveragePrecision(Rule):
    """Converts the boxes of a whole batch at once."""

    states = (*FOUND, *TRUE)
    settings = ("box_format", "iou_type", "max_detection_thresholds", *BACKEND)
    read_each_time = ("warn_on_many_detections",)
    keeps_batches = needs_compute_rule = True

    def __init__(self, metric: Any, device: torch.device) -> None:
        from torchvision.ops import box_convert

        super().__init__(metric, device)
        refuse_masks(metric)
        self._convert, self._format = box_convert, metric.box_format
        self._limit = metric.max_detection_thresholds[-1]
        self._warns = getattr(type(metric), "warn_on_many_detections", True)
        self.description = "converting whole batches"

    def changes(self, attributes: Attributes, preds: Any, target: Any) -> Changes | None:
        if not (type(preds) in (list, tuple) and type(target) in (list, tuple) and len(preds) == len(target)):
            return None
        found, true = _plain_columns(preds, "labels", "scores"), _plain_columns(target, "labels")
        if not (found and true and self.has_usual_states(attributes)):
            return None
        warns = attributes.get("warn_on_many_detections", self._warns)
        if warns and any(boxes.shape[0] > self._limit for boxes in found[0]):
            return None
        optional = [
            [image[key] if key in image else torch.zeros_like(image["labels"]) for image in target]
            for key in ("iscrowd", "area")
        ]
        columns = self._as_xywh(found[0]), *found[1:], self._as_xywh(true[0]), true[1], *optional
        return dict(zip(self.states, columns, strict=True))

    def _as_xywh(self, boxes: list[Tensor]) -> list[Tensor]:
        """Give each image memory of its own. Pickle would store the whole batch with every view of it."""
        converted = self._convert(torch.cat(boxes), self._format, "xywh")
        parts = converted.split_with_sizes([one.shape[0] for one in boxes])
        return [part.clone() if part.shape[0] else given for part, given in zip(parts, boxes, strict=True)]

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, Any]]:
        for _ in range(2):
            yield example_images(generator, min(self._limit, 5), self._format)


def refuse_masks(metric: Any) -> None:
    if tuple(metric.iou_type) != ("bbox",):
        raise mb.Unsupported("it evaluates masks, and only boxes are covered")


def _plain_columns(images: Sequence[Any], *keys: str) -> list[list[Tensor]] | None:
    """List the images' boxes and their values for `keys`, if they are valid and can be joined."""
    if not images or any(type(image) is not dict for image in images):
        return None
    boxes, *others = columns = [[image[key] for image in images] for key in ("boxes", *keys)]
    if any(type(one) is not Tensor or one.requires_grad for column in columns for one in column):
        return None
    if len({(one.dtype, one.device, one.shape[1:]) for one in boxes}) > 1 or boxes[0].shape[1:] != (4,):
        return None
    counts = [one.shape[:1] for one in boxes]
    return columns if all([one.shape for one in column] == counts for column in others) else None


def example_images(generator: torch.Generator, detections: int, box_format: str) -> tuple[Any, Any]:
    """Draw four images with tied scores, a crowd, given areas, and boxes of every size. One is empty."""
    from torchvision.ops import box_convert

    def draw(high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=generator, device="cpu")

    preds, target = [], []
    for count in (5, 0, 5, 5):
        starts = draw(99, count, 2)
        boxes, labels = torch.cat([starts, starts + 20 + draw(12, count, 1) ** 2], 1).float(), draw(2, count)
        aimed = draw(count, detections) if count else labels
        moved = box_convert(boxes[aimed] + draw(9, len(aimed), 4), "xyxy", box_format)
        preds.append({"boxes": moved, "scores": draw(8, len(aimed)) / 8, "labels": labels[aimed]})
        target.append({"boxes": box_convert(boxes, "xyxy", box_format), "labels": labels})
    target[0] |= {"iscrowd": (draw(3, 5) == 0).long(), "area": 900.0 * draw(3, 5)}
    return preds, target
