"""The reference for COCO's twelve numbers for boxes, as pycocotools' `COCOeval` defines them.

In each image, the detections of a class take the true boxes of that class in the order of their scores. That
is done anew for each range of areas and each IoU threshold, which are the first two axes of the arrays here.
A detection is then a *hit*, a *miss*, or neither: it counts nowhere if it took a crowd or a box outside the
range, or took nothing and is outside the range itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs.detections import overlaps
from ...judge.expectation import Expectation
from ...judge.row_order import Tied
from ..columns import Floats, Labels

Marks = NDArray[np.bool_]

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e5**2), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e5**2)}
"""Both limits belong to a range, so a box of 32 by 32 is small and medium."""
MOST_DETECTIONS = (1, 10, 100)
"""How many of the best detections of each class in each image count."""


class Boxes(NamedTuple):
    """The detections or the true boxes of one image."""

    corners: Floats
    labels: Labels
    scores: Floats
    crowd: Marks
    area: Floats


class Detections(NamedTuple):
    """The detections that count, ordered by image, then by class, then from the best score down."""

    images: Labels
    labels: Labels
    scores: Floats
    places: Labels
    """How many detections of its class in its image come before each."""
    area: Floats


def coco_map(preds: Sequence[Any], target: Sequence[Any], num_classes: int | None = None) -> Expectation:
    predicted = [_read(f"preds[{index}]", image, scored=True) for index, image in enumerate(preds)]
    true = [_read(f"target[{index}]", image, scored=False) for index, image in enumerate(target)]
    if not all(np.isfinite(one.corners).all() and not np.isnan(one.scores).any() for one in predicted + true):
        nan = np.full((len(AREAS), len(IOU_THRESHOLDS), 1), np.nan)
        value = _summary(nan, np.stack([nan] * len(MOST_DETECTIONS)), np.ones((len(AREAS), 1), bool))
        return Expectation(value, undefined="a score is NaN, or a box's corner is not finite")
    boxes = Boxes(*map(np.concatenate, zip(*true, strict=True)))
    counted = _in_range(boxes.area) & ~boxes.crowd
    found, pairs = _pair_up(predicted, true)
    matched, hits = _match(found.places, *pairs, boxes.crowd, counted)
    misses = ~matched & _in_range(found.area)[:, None]

    classes = np.unique(boxes.labels)
    totals = np.zeros((len(AREAS), len(classes)))
    precisions = np.zeros((3, len(AREAS), len(IOU_THRESHOLDS), len(classes)))
    recalls = np.zeros((len(MOST_DETECTIONS), *precisions.shape[1:]))
    for index, label in enumerate(classes):
        totals[:, index] = counted[:, boxes.labels == label].sum(axis=1)
        total = np.maximum(totals[:, index], 1)
        own = np.flatnonzero(found.labels == label)
        own = own[np.argsort(-found.scores[own], kind="stable")]
        precisions[..., index] = _in_three_orders(
            hits[..., own], misses[..., own], total, found.scores[own], found.images[own]
        )
        for limit, recall in zip(MOST_DETECTIONS, recalls, strict=True):
            recall[..., index] = hits[..., own[found.places[own] < limit]].sum(axis=-1) / total[:, None]
    value, least, most = (_summary(one, recalls, totals > 0) for one in precisions)
    return Expectation(value) if least == most else Tied(value, least=least, most=most)


def _read(name: str, image: Any, *, scored: bool) -> Boxes:
    needed = ("boxes", "labels", "scores") if scored else ("boxes", "labels")
    if not isinstance(image, Mapping) or any(key not in image for key in needed):
        raise UsageError(f"{name} must be a dictionary with the keys {', '.join(needed)}")
    corners = np.asarray(image["boxes"], dtype=np.float64)
    if corners.size and corners.shape[1:] != (4,):
        raise UsageError(f'{name}["boxes"] must have shape (n, 4), not {corners.shape}')
    corners = corners.reshape(-1, 4)

    def column(key: str, *, read: bool = True) -> NDArray[Any]:
        values = np.asarray(image[key]) if read and key in image else np.zeros(len(corners))
        if values.shape != (len(corners),):
            raise UsageError(f'{name}["{key}"] has shape {values.shape}, but there are {len(corners)} boxes')
        return values

    if (labels := column("labels")).size and labels.dtype.kind not in "iu":
        raise UsageError(f'{name}["labels"] must be integers, not {labels.dtype}')
    given, own = column("area", read=not scored), (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    scores, crowd = column("scores", read=scored), column("iscrowd", read=not scored)
    area = np.where(given > 0, given.astype(np.float64), own)
    return Boxes(corners, labels.astype(np.int64), scores.astype(np.float64), crowd != 0, area)


def _in_range(area: Floats) -> Marks:
    return np.array([(area >= least) & (area <= most) for least, most in AREAS.values()])


def _pair_up(predicted: list[Boxes], true: list[Boxes]) -> tuple[Detections, tuple[Labels, Labels, Floats]]:
    """List the detections that count, and the detection, the true box and the IoU of each possible match."""
    kept, pairs, first_detection, first_box = [], [], 0, 0
    for image, (found, boxes) in enumerate(zip(predicted, true, strict=True)):
        order = np.lexsort((-found.scores, found.labels))
        places = np.arange(len(order)) - np.searchsorted(found.labels[order], found.labels[order])
        order, places = order[places < MOST_DETECTIONS[-1]], places[places < MOST_DETECTIONS[-1]]
        labels, iou = found.labels[order], overlaps(found.corners[order], boxes.corners, boxes.crowd)
        detection, box = np.nonzero((labels[:, None] == boxes.labels) & (iou >= IOU_THRESHOLDS[0]))
        kept.append((np.full(len(order), image), labels, found.scores[order], places, found.area[order]))
        pairs.append((first_detection + detection, first_box + box, iou[detection, box]))
        first_detection, first_box = first_detection + len(order), first_box + len(boxes.labels)
    detection, box, iou = map(np.concatenate, zip(*pairs, strict=True))
    return Detections(*map(np.concatenate, zip(*kept, strict=True))), (detection, box, iou)


def _match(
    places: Labels, detection: Labels, box: Labels, iou: Floats, crowd: Marks, counted: Marks
) -> tuple[Marks, Marks]:
    """Mark the detections that take any true box, and those that take one which counts.

    A detection prefers a box that counts, then the highest IoU, then the last box. Only a crowd can be taken
    twice. Detections in the same place never compete, so all of those choose at once.
    """
    shape = len(AREAS), len(IOU_THRESHOLDS)
    matched, hits = np.zeros((2, *shape, len(places)), bool)
    taken = np.zeros((*shape, len(crowd)), bool)
    ranked = np.lexsort((box, iou, detection))
    for place in np.unique(places[detection]):
        pairs = ranked[places[detection[ranked]] == place]
        choosers, starts = np.unique(detection[pairs], return_index=True)
        free = (iou[pairs] >= IOU_THRESHOLDS[:, None]) & (crowd[box[pairs]] | ~taken[..., box[pairs]])
        preference = np.arange(len(pairs)) + len(pairs) * counted[:, None, box[pairs]]
        best = np.maximum.reduceat(np.where(free, preference, -1), starts, axis=-1)
        matched[..., choosers], hits[..., choosers] = best >= 0, best >= len(pairs)
        area, threshold, _ = np.nonzero(best >= 0)
        taken[area, threshold, box[pairs[best[best >= 0] % len(pairs)]]] = True
    return matched, hits


def _in_three_orders(
    hits: Marks, misses: Marks, total: Floats, scores: Floats, images: Labels
) -> list[Floats]:
    """Return a class's average precisions, then those with ties between images at their worst and best."""
    as_given = _average_precisions(hits, misses, total)
    ties = scores[1:] == scores[:-1]
    if not (between_images := ties & (images[1:] != images[:-1])).any():
        return [as_given] * 3
    runs = np.cumsum(np.append(0, ~ties))
    movable = np.isin(runs, runs[1:][between_images])

    def putting_last(marks: Marks) -> Floats:
        order = np.argsort(2 * runs + (marks & movable), kind="stable")
        moved_hits, moved_misses = (np.take_along_axis(one, order, -1) for one in (hits, misses))
        return _average_precisions(moved_hits, moved_misses, total)

    return [as_given, putting_last(hits), putting_last(~hits)]


def _average_precisions(hits: Marks, misses: Marks, total: Floats) -> Floats:
    """Average, over the recall thresholds, the highest precision at that recall or above."""
    means = np.zeros(hits.shape[:2])
    for at in np.ndindex(*means.shape):
        (positions,) = np.nonzero(hits[at][hits[at] | misses[at]])
        found = np.arange(1, len(positions) + 1)
        highest = np.maximum.accumulate(np.append(found / (positions + 1), 0)[::-1])[::-1]
        means[at] = highest[np.searchsorted(found / total[at[0]], RECALL_THRESHOLDS)].mean()
    return means


def _summary(precisions: Floats, recalls: Floats, present: Marks) -> dict[str, np.float64]:
    """Average over the classes that have true boxes in a range of areas. Without any, the number is -1."""

    def mean(values: Floats, area: int = 0, threshold: int | slice = slice(None)) -> np.float64:
        return np.float64(values[area, threshold][..., present[area]].mean() if present[area].any() else -1)

    sizes = list(enumerate(AREAS))[1:]
    return {
        "map": mean(precisions),
        "map_50": mean(precisions, threshold=0),
        "map_75": mean(precisions, threshold=5),
        **{f"map_{name}": mean(precisions, area) for area, name in sizes},
        **{f"mar_{limit}": mean(recall) for limit, recall in zip(MOST_DETECTIONS, recalls, strict=True)},
        **{f"mar_{name}": mean(recalls[-1], area) for area, name in sizes},
    }
