"""COCO's mean average precision and recall of boxes. It keeps every box, and hotcoco matches them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from ..state.storage import concatenate
from .base import ListStatistic, retained
from .coco_curves import Boxes, Settings, curves, require_hotcoco
from .inputs import floating
from .table import register

Image = Mapping[str, Tensor]

_NEEDED = {"preds": ("boxes", "labels", "scores"), "target": ("boxes", "labels")}
_OPTIONAL = {"preds": (), "target": ("iscrowd", "area")}


class Detections(ListStatistic):
    """Keeps each column of all images in one tensor, so that merging ranks costs the same for any number."""

    computed_by = "hotcoco"
    result_keys = Settings().keys

    def __init__(self, num_classes: int | None = None) -> None:
        require_hotcoco()
        self.num_classes = num_classes  # type: ignore[assignment]
        whole = torch.int64
        found = {"boxes": retained(), "scores": retained(), "labels": retained(whole)}
        true = {"true_boxes": retained(), "true_labels": retained(whole)}
        others = {"crowd": retained(torch.bool), "area": retained(), "box_counts": retained(whole)}
        super().__init__(found | true | others)

    def check_rows(self, name: str, rows: Any) -> list[Any]:
        images = super().check_rows(name, rows)
        for index, image in enumerate(images):
            if problem := _problem(image, _NEEDED[name], _OPTIONAL[name]):
                raise UsageError(f"update(): {name}[{index}]{problem}")
        return images

    @torch.no_grad()
    def measure(self, preds: list[Image], target: list[Image]) -> tuple[Tensor, ...]:
        counts = np.array([[image["labels"].shape[0] for image in side] for side in (preds, target)]).T
        found, true = ([image for image in side if image["labels"].shape[0]] for side in (preds, target))
        return (
            floating(_column(found, "boxes")).reshape(-1, 4),
            floating(_column(found, "scores")),
            _column(found, "labels").long(),
            floating(_column(true, "boxes")).reshape(-1, 4),
            _column(true, "labels").long(),
            _column(true, "iscrowd").double() != 0,
            floating(_column(true, "area")),
            torch.from_numpy(counts),
        )


def _problem(image: Any, needed: tuple[str, ...], optional: tuple[str, ...]) -> str:
    """Say what is wrong with an image's dictionary, in words that follow its name. Return "" if nothing."""
    if not isinstance(image, Mapping):
        return f" must be a dictionary with the keys {', '.join(needed)}, not a {type(image).__name__}."
    count = 0
    for key in (*needed, *(key for key in optional if key in image)):
        if key not in image:
            return f' has no "{key}". Give each image {", ".join(needed)}; they may be empty.'
        if not isinstance(values := image[key], Tensor) or values.is_complex():
            found = values.dtype if isinstance(values, Tensor) else type(values).__name__
            return f'["{key}"] must be a tensor of real numbers, not {found}. Use torch.as_tensor().'
        if key == "boxes":
            if values.shape[1:] != (4,) and values.shape != (0,):
                return f'["boxes"] must have shape (n, 4), for x1 y1 x2 y2, not {tuple(values.shape)}.'
            count = values.shape[0]
        elif values.device != image["boxes"].device:
            return f'["{key}"] is on {values.device}, but its boxes are on {image["boxes"].device}.'
        elif values.shape != (count,):
            return f'["{key}"] has shape {tuple(values.shape)}. Give one for each of the {count} boxes.'
    if count and (image["labels"].is_floating_point() or image["labels"].dtype == torch.bool):
        return f'["labels"] must be integers, not {image["labels"].dtype}. Convert them with .long().'
    return ""


def _column(images: list[Image], key: str) -> Tensor:
    """Join a column of images that have boxes. Where an image lacks it, it is zeros."""
    if images and not any(key in image for image in images):
        return images[0]["labels"].new_zeros(sum(image["labels"].shape[0] for image in images))
    return joined([image[key] if key in image else torch.zeros_like(image["labels"]) for image in images])


def joined(parts: list[Tensor]) -> Tensor:
    """Concatenate without loss. torch would round integers to the type of a half-precision neighbour."""
    if len(types := {part.dtype for part in parts}) > 1:
        wide = torch.float64 if any(one.is_floating_point for one in types) else torch.int64
        parts = [part.to(wide) for part in parts]
    return concatenate(parts) if parts else torch.empty(0, device="cpu")


def coco_map(state: MergedState, statistic: Detections) -> dict[str, Tensor]:
    def floats(name: str) -> Any:
        return state[name].to("cpu", torch.float64, copy=True).numpy()

    def boxes(prefix: str, side: int) -> Boxes:
        xywh = floats(f"{prefix}boxes").reshape(-1, 4)
        with np.errstate(invalid="ignore"):
            xywh[:, 2:] -= xywh[:, :2]
        return Boxes(
            state["box_counts"][:, side].numpy(force=True), xywh, state[f"{prefix}labels"].numpy(force=True)
        )

    found, true, scores = boxes("", 0), boxes("true_", 1), floats("scores")
    if np.isnan(scores).any() or not (np.isfinite(found.xywh).all() and np.isfinite(true.xywh).all()):
        return {key: state.scalar(torch.nan) for key in statistic.result_keys}
    numbers = curves(
        found, scores, true, state["crowd"].numpy(force=True), floats("area"), Settings()
    ).summary()
    return {key: state.scalar(number) for key, number in numbers.items()}


register("coco_map", Detections, coco_map)
