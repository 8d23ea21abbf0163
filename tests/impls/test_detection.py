"""Our `coco_map`, and hotcoco beneath it."""

import os
import sys

import numpy as np
import pytest
import torch
import torchmetrics
from ignite.engine import Engine

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls.metrics import coco_curves
from metricbench.inputs.tensors import to_tensors
from tests.catalog.detections import KEYS, as_columns, hard_images, one_box


def tensors(images, dtype="float64"):
    return to_tensors(images, dtype, "cpu")


def numbers(result):
    return {key: float(one) for key, one in result.items()}


def reference(images):
    return pytest.approx(DEFINITIONS["coco_map"].expect(images, {}, "float64").value, abs=1e-12)


def test_hotcoco_holds_against_the_reference_on_hard_images(monkeypatch):
    for seed in range(60):
        monkeypatch.setattr(coco_curves, "_DETECTIONS_AT_A_TIME", 10 ** (seed % 4))
        preds, target = tensors(images := hard_images(seed))
        metric = mb.create("coco_map", "cpu-tensor" if seed % 10 else "python-float")
        metric.update(preds[:5], target[:5])
        metric.update(preds=tuple(preds[5:]), target=tuple(target[5:]))
        assert numbers(metric.compute()) == reference(images), seed


def test_tied_misses_in_images_without_their_class_keep_their_order_and_their_limit():
    preds, target = hard_images(5, 150)
    for index, (found, true) in enumerate(zip(preds, target, strict=True)):
        found["scores"] = found["scores"] * 2**20 % 3
        target[index] = true if index % 30 < 2 else {key: one[:0] for key, one in true.items()}
    assert numbers(mb.module("coco_map")(*tensors((preds, target)))) == reference((preds, target))


def test_types_may_differ_between_images_and_empty_ones_may_have_no_shape():
    preds, target = tensors(
        images := as_columns([one_box(0.5, hit=False), one_box(0.75, hit=True)]), "bfloat16"
    )
    for side, arrays in zip((preds, target), images, strict=True):
        arrays[1]["boxes"] = arrays[1]["boxes"] / 50 * 3 + 1001  # bfloat16 would leave it no area.
        side[1]["boxes"] = torch.from_numpy(arrays[1]["boxes"]).int()
        side[1]["labels"] = side[1]["labels"].to(torch.uint8)
        side.append({key: torch.tensor([]) for key in side[0]})
    metric = mb.module("coco_map")
    metric.update(preds, target)
    assert numbers(metric.compute()) == reference(images)


def test_infinite_scores_have_their_place_in_the_order():
    images = as_columns([one_box(-np.inf, hit=True), one_box(0, hit=False), one_box(np.inf, hit=True)])
    assert numbers(mb.module("coco_map")(*tensors(images))) == reference(images)


@pytest.mark.parametrize(("key", "number"), [("scores", np.nan), ("boxes", np.inf)])
def test_a_diverged_model_gives_nan(key, number):
    preds, target = tensors(as_columns([one_box(0.5, hit=True)]))
    preds[0][key].fill_(number)
    result = mb.module("coco_map")(preds, target)
    assert list(result) == KEYS
    assert all(one.isnan() for one in result.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.zeros(4)}, r'target\[1\]\["boxes"\] must have shape \(n, 4\)'),
        ({"boxes": [[0, 0, 1, 1]]}, "must be a tensor of real numbers, not list"),
        ({"iscrowd": torch.zeros(2)}, r'\["iscrowd"\] has shape \(2,\). Give one for each of the 1 boxes'),
        ({"labels": torch.tensor([0.5])}, "must be integers, not torch.float32"),
        ({"labels": None}, r'target\[1\] has no "labels"'),
        ({"area": torch.ones(1, device="meta")}, "is on meta"),
    ],
)
def test_a_bad_image_is_named_and_loses_nothing(change, message):
    preds, target = tensors(images := as_columns([one_box(0.5, hit=False), one_box(0.75, hit=True)]))
    metric = mb.module("coco_map")
    metric.update(preds, target)
    bad = {key: one for key, one in (target[1] | change).items() if one is not None}
    with pytest.raises(mb.UsageError, match=message):
        metric.update(preds, [target[0], bad])
    assert numbers(metric.compute()) == reference(images)


def test_the_dictionary_reaches_a_collection_and_an_engine():
    batch = tensors(images := hard_images(3))
    collection = torchmetrics.MetricCollection([mb.module("coco_map")], prefix="val/")
    logged = numbers(collection(*batch))
    assert {key.removeprefix("val/"): one for key, one in logged.items()} == reference(images)
    engine = Engine(lambda _, batch: batch)
    mb.module("coco_map").attach(engine, "coco")
    assert numbers(engine.run([batch]).metrics["coco"]) == reference(images)


def test_without_rows_a_module_keeps_its_keys():
    with pytest.warns(UserWarning, match="no rows"):
        result = mb.module("coco_map").compute()
    assert list(result) == KEYS
    assert all(one.isnan() for one in result.values())


def test_without_hotcoco_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    for make in (lambda: mb.module("coco_map"), lambda: mb.create("coco_map", "python-float")):
        with pytest.raises(mb.Unsupported, match=r"pip install '\.\[coco\]'"):
            make()


def threads_started(rank, threads):
    torch.set_num_threads(threads)
    os.environ["RAYON_NUM_THREADS"] = "7"
    metric, before = mb.create("coco_map", "cpu-tensor"), len(os.listdir("/proc/self/task"))  # noqa: PTH208
    metric.update(*tensors(hard_images(0)))
    metric.compute()
    return len(os.listdir("/proc/self/task")) - before, os.environ["RAYON_NUM_THREADS"]  # noqa: PTH208


@pytest.mark.parametrize("threads", [1, 3])
def test_hotcoco_starts_as_many_threads_as_torch_has(launcher, threads):
    assert launcher.run(1, threads_started, threads, distributed=False) == [(threads, "7")]


def test_after_a_fork_it_raises_where_hotcoco_would_hang(monkeypatch):
    monkeypatch.setattr(coco_curves, "_threads_started_in", os.getppid())
    with pytest.raises(RuntimeError, match='"spawn"'):
        mb.module("coco_map")(*tensors(hard_images(0)))
