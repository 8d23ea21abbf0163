"""Seeded images that hold every hard case at once, and what pycocotools makes of them."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

KEYS = """map map_50 map_75 map_small map_medium map_large
    mar_1 mar_10 mar_100 mar_small mar_medium mar_large""".split()  # noqa: SIM905


def hard_images(seed, count=12, inverted=True):
    """Corners lie on a coarse grid, so that IoUs and areas tie with each other and with the limits."""
    rng = np.random.default_rng(seed)
    classes = rng.choice([-3, 0, 1, 90, 70_000], rng.integers(1, 4), replace=False)
    levels = rng.choice([3, 20, 2**20])

    def boxes(number):
        starts = 8.0 * rng.integers(-1, 3, (number, 2))
        sides = [0, 16, 32, 32, 32, 40, 64, 80, 96, 96, 96, 128, *[-32] * inverted]
        sizes = np.where(
            rng.random((number, 1)) < 0.7, rng.choice(sides, (number, 1)), rng.choice(sides, (number, 2))
        )
        return {"boxes": np.hstack([starts, starts + sizes]), "labels": rng.choice(classes, number)}

    preds, target = [], []
    for _ in range(count):
        found, true = rng.choice([0, 1, 4, 8, 14, 120], p=[0.15, 0.15, 0.25, 0.2, 0.2, 0.05]), rng.integers(7)
        preds.append(boxes(found) | {"scores": rng.integers(-1, levels, found) / 2**20})
        target.append(boxes(true))
        if rng.random() < 0.5:
            target[-1]["iscrowd"] = rng.binomial(1, 0.3, true)
        if rng.random() < 0.3:
            target[-1]["area"] = rng.choice([0.0, -1, 500, 1024, 5000, 9216, np.inf], true)
    return preds, target


def by_pycocotools(preds, target):
    categories = [
        {"id": label} for label in {int(one) for image in preds + target for one in image["labels"]}
    ]

    def dataset(images):
        annotations = []
        for number, image in enumerate(images):
            for at, (x1, y1, x2, y2) in enumerate(image["boxes"].astype(float).tolist()):
                given = {key: values[at].item() for key, values in image.items() if key != "boxes"}
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": given["labels"],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": given["area"] if given.get("area", 0) > 0 else (x2 - x1) * (y2 - y1),
                        "iscrowd": int(given.get("iscrowd", 0)),
                        "score": given.get("scores"),
                    }
                )
        made = COCO()
        listed = [{"id": number} for number in range(len(images))]
        made.dataset = {"images": listed, "categories": categories, "annotations": annotations}
        made.createIndex()
        return made

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(dataset(target), dataset(preds), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return dict(zip(KEYS, evaluation.stats, strict=True))


def one_box(score, *, hit):
    """Return an image with one true box, and a detection that finds it or not."""
    box, labels = np.array([[0.0, 0, 50, 50]]), np.array([0])
    found = {"boxes": box + (0 if hit else 100), "scores": np.array([score], float), "labels": labels}
    return found, {"boxes": box, "labels": labels}


def as_columns(images):
    return [found for found, _ in images], [true for _, true in images]
