"""Has hotcoco match detections to true boxes, and averages its curves into COCO's twelve numbers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from metricbench import Unsupported

Array = NDArray[Any]

SIZES = ("small", "medium", "large")
_DETECTIONS_AT_A_TIME = 40_000
_THREADS = "RAYON_NUM_THREADS"
_threads_started_in: int | None = None
"""The process in which hotcoco has started its threads."""


class Boxes(NamedTuple):
    """The boxes of all images, one image after another."""

    counts: Array
    """How many each image has."""
    xywh: Array
    labels: Array

    def images(self) -> Array:
        return np.arange(len(self.counts)).repeat(self.counts)


class Settings(NamedTuple):
    """The defaults are those of pycocotools."""

    iou_thresholds: Sequence[float] = tuple(np.linspace(0.5, 0.95, 10).tolist())
    recall_thresholds: Sequence[float] = tuple(np.linspace(0, 1, 101).tolist())
    most_detections: Sequence[int] = (1, 10, 100)

    @property
    def keys(self) -> list[str]:
        recalls = (f"mar_{one}" for one in (*self.most_detections, *SIZES))
        return ["map", "map_50", "map_75", *(f"map_{size}" for size in SIZES), *recalls]


class Curves(NamedTuple):
    """Both arrays end in the axes class, range of areas and most detections. -1 means no true boxes."""

    precision: Array
    """Starts with the axes IoU threshold and recall threshold. It holds for the last limit, and for 100."""
    recall: Array
    """Starts with the axis IoU threshold."""
    classes: Array
    settings: Settings

    def summary(self) -> dict[str, float]:
        precision, recall = self.precision[..., -1], self.recall
        thresholds = np.array(self.settings.iou_thresholds)
        parts = [
            precision[..., 0],
            *(precision[thresholds == one, ..., 0] for one in (0.5, 0.75)),
            *(precision[..., area] for area in (1, 2, 3)),
            *(recall[..., 0, limit] for limit in (0, 1, 2)),
            *(recall[..., area, -1] for area in (1, 2, 3)),
        ]
        return dict(zip(self.settings.keys, map(mean_of_present, parts), strict=True))


def mean_of_present(values: Array) -> float:
    present = values[values > -1]
    return float(present.mean()) if present.size else -1.0


def require_hotcoco() -> None:
    if not find_spec("hotcoco"):
        raise Unsupported("hotcoco is not installed. In a clone of metricbench, run: pip install '.[coco]'")


def curves(found: Boxes, scores: Array, true: Boxes, crowd: Array, area: Array, settings: Settings) -> Curves:
    """Evaluate finite boxes whose scores are not NaN. An `area` that is not above 0 stands for the box's.

    Classes do not affect each other, so hotcoco gets a few at a time, whose records then stay in the cache.
    """
    import hotcoco

    order = _by_class(found.labels)
    labels, images, true_images = found.labels[order], found.images()[order], true.images()
    classes = np.union1d(np.append(labels[:1], labels[1:][labels[1:] != labels[:-1]]), true.labels)
    starts = np.append(np.searchsorted(labels, classes), len(labels))
    numbers, true_numbers = np.arange(len(classes)).repeat(np.diff(starts)), classes.searchsorted(true.labels)
    area = np.where(area > 0, area, true.xywh[:, 2] * true.xywh[:, 3])
    listed, limit = (
        [{"id": image} for image in range(len(true.counts))],
        min(settings.most_detections[-1], 100),
    )

    def evaluate(first: int, end: int) -> Any:
        own, mine = slice(starts[first], starts[end]), (true_numbers >= first) & (true_numbers < end)
        dataset = hotcoco.COCO.from_arrays(
            listed,
            [{"id": number, "name": str(number)} for number in range(first, max(end, 1))],
            true_images[mine],
            true_numbers[mine],
            true.xywh[mine],
            area=area[mine],
            iscrowd=crowd[mine],
        )
        cells = numbers[own] * len(listed) + images[own]
        cells = _packed(cells, true_numbers[mine] * len(listed) + true_images[mine], len(listed), limit)
        columns = cells % len(listed), found.xywh.take(order[own], 0), scores[order[own]], numbers[own]
        evaluation = hotcoco.COCOeval(dataset, dataset.load_res(np.column_stack(columns)), "bbox")
        params = evaluation.params
        params.iou_thrs, params.rec_thrs = list(settings.iou_thresholds), list(settings.recall_thresholds)
        params.max_dets = list(settings.most_detections)
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation.eval

    step = len(classes) * _DETECTIONS_AT_A_TIME // max(len(scores), 1) + 1
    with _torchs_thread_count():
        parts = [evaluate(at, min(at + step, len(classes))) for at in range(0, len(classes) or 1, step)]
    precision, recall = (np.concatenate([part[key] for part in parts], -3) for key in ("precision", "recall"))
    return Curves(precision, recall, classes, settings)


def _by_class(labels: Array) -> Array:
    """Return the stable order of the labels. NumPy sorts integers of up to 16 bits in linear time."""
    least, most = int(labels.min(initial=0)), int(labels.max(initial=0))
    return np.argsort((labels - least).astype(np.min_scalar_type(most - least)), kind="stable")


def _packed(cells: Array, true_cells: Array, images: int, limit: int) -> Array:
    """Move detections into fewer cells, since hotcoco spends time on each. A cell is a class in an image.

    `cells` rises, and numbers each detection's cell by its class and then its image. In a cell without true
    boxes all detections miss, so neighbours of that sort can share a cell of at most `limit` detections.
    Their order stays, and so do all recalls and the precisions at that limit or above.
    """
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    half, held = max(limit // 2, 1), cells[starts]
    movable = ~np.isin(held, true_cells) & (np.diff(starts, append=len(cells)) <= half)
    joins = movable[1:] & movable[:-1] & (np.diff(held // images) == 0) & (np.diff(starts // half) == 0)
    firsts = np.delete(starts, np.flatnonzero(joins) + 1)
    return cells[firsts].repeat(np.diff(firsts, append=len(cells)))


@contextmanager
def _torchs_thread_count() -> Iterator[None]:
    """Have hotcoco start as many threads as torch uses. It starts them once, by default one for each core."""
    global _threads_started_in
    if _threads_started_in not in (None, os.getpid()):
        raise RuntimeError(
            "this process was forked from one that had computed coco_map, and hotcoco would wait for ever "
            'for threads that a fork does not copy. Start the process with "spawn" or "forkserver".'
        )
    _threads_started_in, before = os.getpid(), os.environ.get(_THREADS)
    os.environ[_THREADS] = str(torch.get_num_threads())
    try:
        yield
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before
