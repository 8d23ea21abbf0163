"""A fused `MeanAveragePrecision` against a plain one. The class needs torchvision: `make versions-check`."""

import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close

import metricbench as mb
from metricbench.impls.fuse import detection_compute
from metricbench.inputs.tensors import to_tensors
from tests.catalog.detections import as_columns, hard_images, one_box

torchvision = pytest.importorskip(
    "torchvision", reason="torchmetrics' MeanAveragePrecision needs torchvision"
)
from torchmetrics.detection import MeanAveragePrecision  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Encountered more than")
BACKENDS = ("pycocotools", "faster_coco_eval")
OPTIONS = [
    {},
    {"class_metrics": True},
    {"average": "micro", "class_metrics": True, "box_format": "cxcywh"},
    {"iou_thresholds": [0.3, 0.75], "rec_thresholds": [0.1, 0.5, 1.0], "box_format": "xywh"},
    {"max_detection_thresholds": [2, 5, 300], "class_metrics": True},
    {"max_detection_thresholds": [1, 100, 110]},
]


def images(seed, dtype="float32", box_format="xyxy", **_):
    batch = to_tensors(hard_images(seed, 8, inverted=False), dtype, "cpu")
    for image in (*batch[0], *batch[1]):
        image["boxes"] = torchvision.ops.box_convert(image["boxes"] * (1 + seed % 2 / 10), "xyxy", box_format)
    return batch


def pair(**options):
    return MeanAveragePrecision(**options), mb.fuse(MeanAveragePrecision(**options), strict=True)


def assert_same(found, expected):
    assert list(found) == list(expected)
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def evaluations(monkeypatch):
    """Lists the calls that reach hotcoco."""
    calls, curves = [], detection_compute.curves
    monkeypatch.setattr(detection_compute, "curves", lambda *given: calls.append(given) or curves(*given))
    return calls


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "defaults")
def test_values_and_states_are_torchmetrics_to_the_bit(backend, options, evaluations):
    plain, fused = pair(backend=backend, **options)
    assert f"converting whole batches, fused by hotcoco in place of {backend}" in repr(fused)
    for seed, dtype in enumerate(("float32", "float32", "float64", "float16", "bfloat16")):
        batch = images(seed, dtype, **options)
        evaluations.clear()
        assert_same(fused(*batch), plain(*batch))
        assert evaluations
    assert_same(fused.metric_state, plain.metric_state)
    assert_same(pickle.loads(pickle.dumps(fused)).compute(), plain.compute())


def test_its_float32_thresholds_are_kept():
    """Six of ten boxes are found: a recall of 0.6, which is below 0.6 as a float32."""
    batch = to_tensors(as_columns([one_box(1 - at / 10, hit=at < 6) for at in range(10)]), "float32", "cpu")
    plain, fused = (one(*batch)["map"] for one in pair())
    assert plain == fused == pytest.approx(60 / 101)
    assert mb.module("coco_map")(*batch)["map"] == pytest.approx(61 / 101)


def outcome(metric, batch):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            metric.update(*batch)
            return metric.compute(), [str(one.message) for one in warned if one.category is UserWarning]
        except Exception as error:
            return {}, repr(error)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("side", "change"),
    [
        (0, {"scores": torch.tensor([torch.nan])}),
        (0, {"scores": torch.tensor([1])}),
        (0, {"scores": torch.ones(2)}),
        (0, {"labels": torch.zeros(1)}),
        (0, {"boxes": torch.tensor([[50.0, 0, 0, 50]])}),
        (0, {"boxes": torch.tensor([[0, 0, 50, 50]])}),
        (0, {"boxes": torch.ones(1, 4, requires_grad=True)}),
        (0, dict.fromkeys(("boxes", "scores", "labels"), torch.tensor([]))),
        (0, {"boxes": torch.ones(101, 4), "scores": torch.ones(101), "labels": torch.ones(101).long()}),
        (1, {"boxes": torch.ones(1, 5)}),
        (1, {"labels": [0]}),
        (1, {"iscrowd": torch.tensor([True])}),
        (1, {"iscrowd": torch.tensor([0.5])}),
        (1, {"area": torch.tensor([])}),
        (1, {"area": torch.tensor([7])}),
    ],
)
def test_odd_images_get_torchmetrics_value_error_or_warning(backend, side, change):
    batch = to_tensors(as_columns([one_box(0.5, hit=True), one_box(0.7, hit=True)]), "float32", "cpu")
    batch[side][1] |= change
    (expected, said), (found, says) = (outcome(one, batch) for one in pair(backend=backend))
    assert_same(found, expected)
    assert says == said


def test_a_changed_setting_is_followed():
    plain, fused = pair()
    for one in (plain, fused):
        one.warn_on_many_detections, one.iou_thresholds = False, [0.6]
    assert_same(fused(*images(0)), plain(*images(0)))
    assert "converting whole batches, fused by hotcoco" in repr(fused)


def test_masks_are_left_alone():
    with pytest.raises(mb.Unsupported, match="masks"):
        mb.fuse(MeanAveragePrecision(iou_type="segm"), strict=True)
