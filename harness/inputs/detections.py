"""Detection inputs: two lists with a dictionary for each image, as torchmetrics takes them.

A prediction has `boxes` (n, 4) as x1 y1 x2 y2, `scores` and `labels`. A target has `boxes` and `labels`, and
may have `iscrowd` and `area`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from .kind import Array, Change, Params, Perturbations
from .lists import ListInputs

Image = dict[str, Array]
Images = tuple[list[Image], list[Image]]

_COCO_CLASSES, _MOST_TRUE_BOXES = 80, 14
"""An image of COCO has about seven true boxes."""


class DetectionInputs(ListInputs):
    name = "detections"
    usual_axes: ClassVar[Params] = {"batch_size": 8, "shape": "100", "batches": 4}
    most_rows = 257

    def row_names(self, dims: tuple[int, ...]) -> tuple[str, str]:
        return "image", "detection"

    def draw_rows(self, rng: Generator, rows: int, length: int, params: Params) -> Any:
        """Draw `length` detections an image. Corners are sixteenths, which float32 subtracts exactly."""
        true = rng.integers(1, min(length, _MOST_TRUE_BOXES) + 1, rows)
        classes = params.get("num_classes", _COCO_CLASSES)
        return _draw(rng, np.full(rows, length), true, classes, side=640, steps=16, good=0.3, noise=0.15)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Any:
        """Corners are whole numbers below 256, which every type of float holds."""
        found, true = rng.integers(2, 6, rows), rng.integers(1, 4, rows)
        classes = min(params.get("num_classes", 3), 3)
        return _draw(
            rng, found, true, classes, side=255, steps=1, good=0.9 - 0.4 * tilt, noise=0.1 + 0.1 * tilt
        )

    def row_size(self, num_classes: int | None) -> int:
        return 7

    def perturbations(self) -> Perturbations:
        return {
            "ties": [_each_image(_tied)],
            "on-threshold": [_each_image(_on_thresholds), _each_image(_on_area_limits)],
            "absent-class": [_each_image(_without_class_0(*one)) for one in ((0, 1), (0,), (1,))],
            "single-class": [_each_image(_only_class(0)), _each_image(_only_class(1))],
            "perfect": [_each_image(_all_found), _each_image(_none_found)],
            "zeros": [_each_image(_zeros)],
            "negative": [_each_image(_negative)],
            "integers": [_each_image(_as_bytes)],
            "bools": [_each_image(partial(_crowded, dtype=np.bool_))],
            "sorted": [_by_best_score],
            "empty-rows": [_each_image(_emptied(*one)) for one in ((2, 3), (1, 0), (0, 1))],
            "long-rows": [_each_image(_past_the_limits)],
            "crowds": [_each_image(_crowded)],
            "given-areas": [_each_image(_with_areas)],
        }

    def conditions(self, columns: Any, rows: int) -> set[str]:
        scores = np.concatenate([image["scores"] for image in columns[0]])
        return {"ties"} if len(np.unique(scores)) < len(scores) else set()


def overlaps(found: Array, true: Array, crowd: Array | bool = False) -> Array:
    """Return the IoU of (..., n, 4) detections with (..., m, 4) true boxes, rounded as pycocotools rounds it.

    With a crowd, it is the share of the detection that lies inside.
    """
    first, second = found[..., :, None, :], true[..., None, :, :]
    sides = [one[..., 2:] - one[..., :2] for one in (first, second)]
    ends = np.minimum(first[..., :2] + sides[0], second[..., :2] + sides[1])
    shared = (ends - np.maximum(first[..., :2], second[..., :2])).clip(min=0).prod(axis=-1)
    own, other = (one.prod(axis=-1) for one in sides)
    union = np.where(crowd, own, own + other - shared)
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))


def _draw(
    rng: Generator,
    found: Array,
    true: Array,
    classes: int,
    *,
    side: int,
    steps: int,
    good: float,
    noise: float,
) -> Images:
    """Draw so many detections and true boxes for each image. A share `good` is aimed at a true box."""

    def anywhere(count: int) -> tuple[Array, Array]:
        sizes = (
            12
            * (side / 16) ** rng.random((len(found), count, 1))
            * rng.uniform(0.7, 1.3, (len(found), count, 2))
        )
        starts = rng.random(sizes.shape) * (side - sizes)
        return np.concatenate([starts, starts + sizes], axis=-1), rng.integers(classes, size=sizes.shape[:2])

    true_boxes, true_labels = anywhere(true.max(initial=1))
    boxes, labels = anywhere(found.max(initial=1))
    aimed = np.arange(len(found))[:, None], (rng.random(labels.shape) * true[:, None]).astype(int)
    errors, near = rng.random(labels.shape), rng.random(labels.shape) < good
    sizes = np.tile(true_boxes[aimed][..., 2:] - true_boxes[aimed][..., :2], 2)
    moved = true_boxes[aimed] + 2 * noise * errors[..., None] * sizes * rng.uniform(-1, 1, boxes.shape)
    boxes = np.where(near[..., None], moved.clip(0, side), boxes)
    labels = np.where(near & (rng.random(labels.shape) < 0.9), true_labels[aimed], labels)
    scores = (0.6 * rng.random(labels.shape) + 0.4 * near * (1 - errors)).round(7)
    boxes, true_boxes = (boxes * steps).round() / steps, (true_boxes * steps).round() / steps
    preds, target = [], []
    for row, (count, true_count) in enumerate(zip(found, true, strict=True)):
        target.append({"boxes": true_boxes[row, :true_count], "labels": true_labels[row, :true_count]})
        preds.append(
            {"boxes": boxes[row, :count], "scores": scores[row, :count], "labels": labels[row, :count]}
        )
        _move_off_thresholds(preds[-1]["boxes"], target[-1]["boxes"])
    return preds, target


def _move_off_thresholds(boxes: Array, true: Array) -> None:
    """Make a sliver of each detection whose IoU is so near a threshold that rounding decides its match."""
    twentieths = 20 * overlaps(boxes, true)
    near = ((abs(twentieths - twentieths.round()) < 1e-4) & (twentieths > 9) & (twentieths < 19.5)).any(
        axis=1
    )
    boxes[near, 2] = boxes[near, 0] + 1


ImageChange = Callable[[int, Image, Image], tuple[Image, Image]]
"""Takes an image's place in the batch, its prediction and its target, and returns new ones."""


def _each_image(change: ImageChange) -> Change:
    def apply(preds: list[Image], target: list[Image]) -> Any:
        changed = [change(index, *image) for index, image in enumerate(zip(preds, target, strict=True))]
        return [image[0] for image in changed], [image[1] for image in changed]

    return apply


def _by_best_score(preds: list[Image], target: list[Image]) -> Any:
    order = np.argsort([image["scores"].max() for image in preds])
    return [preds[index] for index in order], [target[index] for index in order]


def _tied(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    return found | {"scores": (found["scores"] * 4).round() / 4}, true


def _one_pair(found: Image, true: Image, box: list[int], true_box: list[int]) -> tuple[Image, Image]:
    """Leave one detection and one true box, of the same class."""
    labels = true["labels"][:1]
    return (
        {"boxes": np.array([box], float), "scores": found["scores"][:1], "labels": labels},
        {"boxes": np.array([true_box], float), "labels": labels.copy()},
    )


def _on_thresholds(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    """Give every second image an IoU of exactly 0.5 or 0.75, which is a match at that threshold."""
    if index % 2:
        return found, true
    return _one_pair(found, true, [0, 0, 48 if index % 4 else 32, 64], [0, 0, 64, 64])


def _on_area_limits(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    """Give every second image boxes of 32 or 96 squared, which are in both ranges. Some do not match."""
    if index % 2:
        return found, true
    side, away = 96 if index % 4 else 32, 0 if index % 3 else 100
    return _one_pair(found, true, [away, 0, away + side, side], [0, 0, side, side])


def _without_class_0(*sides: int) -> ImageChange:
    """Remove the class from the detections (0), from the true boxes (1), or from both."""

    def change(index: int, *image: Image) -> Any:
        return [one | {"labels": one["labels"].clip(min=int(at in sides))} for at, one in enumerate(image)]

    return change


def _only_class(label: int) -> ImageChange:
    def change(index: int, *image: Image) -> Any:
        return [one | {"labels": np.full_like(one["labels"], label)} for one in image]

    return change


def _all_found(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    scores = np.resize(found["scores"], len(true["labels"]))
    return {"boxes": true["boxes"].copy(), "scores": scores, "labels": true["labels"].copy()}, true


def _none_found(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    return found | {"boxes": found["boxes"] + 256}, true


def _zeros(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    """Give some images a true box and a detection of no area, which never match, with a score of 0 or 1."""
    if index % 4:
        return found, true
    return _one_pair(found | {"scores": np.array([index % 8 / 4])}, true, [9, 9, 9, 9], [9, 9, 9, 9])


def _negative(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    shifted = {"boxes": found["boxes"] - 256, "scores": found["scores"] - 1}
    return found | shifted, true | {"boxes": true["boxes"] - 256}


def _as_bytes(index: int, *image: Image) -> Any:
    return [one | {key: one[key].astype(np.uint8) for key in ("boxes", "labels")} for one in image]


def _emptied(*periods: int) -> ImageChange:
    """Empty the detections, and the true boxes, of every so many images. With 0 none are emptied."""

    def change(index: int, *image: Image) -> Any:
        return [
            {key: values[:0] for key, values in one.items()} if period and index % period == 0 else one
            for one, period in zip(image, periods, strict=True)
        ]

    return change


def _past_the_limits(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    """Give two images 130 detections, of one class and of two, with hits on both sides of each limit."""
    if index > 1:
        return found, true
    places, hits = np.arange(130), [0, 1, 9, 10, 11, 60, 99, 100, 101, 129]
    starts = 20.0 * np.stack([places % 12, places // 12], axis=1)
    boxes, labels = np.concatenate([starts, starts + 16], axis=1), places % (1 + index)
    scores = (1 - (places + found["scores"][0]) / 131).round(7)
    # The best come last, so that a metric must sort before it cuts.
    found = {"boxes": boxes[::-1].copy(), "scores": scores[::-1].copy(), "labels": labels[::-1].copy()}
    return found, {"boxes": boxes[hits], "labels": labels[hits]}


def _crowded(index: int, found: Image, true: Image, dtype: type = np.int64) -> tuple[Image, Image]:
    """Cover every second image with a crowd of one class, listed first. Other images lack the key."""
    if index % 2:
        return found, true
    boxes, labels = (
        np.vstack([[0, 0, 255, 255], true["boxes"]]),
        np.append(found["labels"][0], true["labels"]),
    )
    return found, {"boxes": boxes, "labels": labels, "iscrowd": (np.arange(len(labels)) == 0).astype(dtype)}


def _with_areas(index: int, found: Image, true: Image) -> tuple[Image, Image]:
    """Give the true boxes the smaller areas of their masks, but for some that have 0, which means none."""
    areas = (true["boxes"][:, 2:] - true["boxes"][:, :2]).prod(axis=1) / 4
    areas[index % 3 :: 3] *= index % 2
    return found, true | {"area": areas}
