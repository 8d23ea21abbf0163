"""The reference of `coco_map` against pycocotools."""

from itertools import permutations

import numpy as np
import pytest

from metricbench import UsageError
from metricbench.catalog import DEFINITIONS
from metricbench.judge.row_order import Tied
from tests.catalog.detections import KEYS, as_columns, by_pycocotools, hard_images, one_box

COCO_MAP = DEFINITIONS["coco_map"]


def expect(preds, target):
    return COCO_MAP.expect((preds, target), {}, "float32")


def assert_as_pycocotools(preds, target):
    value = expect(preds, target).value
    assert list(value) == KEYS
    assert value == pytest.approx(by_pycocotools(preds, target), abs=1e-12)


def test_hard_images_have_the_numbers_of_pycocotools():
    for seed in range(25):
        assert_as_pycocotools(*hard_images(seed))


def test_so_have_timed_rows_and_every_perturbation():
    kind = COCO_MAP.kind
    assert_as_pycocotools(*kind.draw(np.random.default_rng(0), 6, {"num_classes": 5}))
    for changes in kind.perturbations().values():
        for change in changes:
            assert_as_pycocotools(*change(*kind.draw_shard(np.random.default_rng(0), 12, {}, 0.5)))


def test_values_by_hand():
    value = expect(*as_columns([one_box(0.9, hit=False), one_box(0.8, hit=True)])).value
    # Half the boxes are found at a precision of a half, which holds for the recalls 0, 0.01, ... 0.5.
    assert value["map"] == value["map_medium"] == pytest.approx(0.5 * 51 / 101)
    assert value["mar_1"] == 0.5
    assert value["map_small"] == value["mar_large"] == -1


def test_every_order_of_tied_images_is_within_the_bounds():
    kind = COCO_MAP.kind
    (tie,), tied = kind.perturbations()["ties"], 0
    for seed in range(4):
        columns = tie(*kind.draw_shard(np.random.default_rng(seed), 4, {"num_classes": 2}, 0.5))
        bounds = expect(*columns)
        tied += isinstance(bounds, Tied)
        least, most = (getattr(bounds, name, bounds.value) for name in ("least", "most"))
        for order in permutations(zip(*columns, strict=True)):
            for key, number in expect(*as_columns(order)).value.items():
                assert least[key] - 1e-12 <= number <= most[key] + 1e-12
    assert tied > 1


def test_the_bounds_are_the_values_of_the_worst_and_the_best_order():
    miss, hit = one_box(0.5, hit=False), one_box(0.5, hit=True)
    bounds = expect(*as_columns([miss, hit, miss, hit]))
    assert bounds.least == pytest.approx(by_pycocotools(*as_columns([miss, miss, hit, hit])))
    assert bounds.most == pytest.approx(by_pycocotools(*as_columns([hit, hit, miss, miss])))


def test_ties_within_an_image_leave_one_value():
    (miss, true), (hit, _) = one_box(0.5, hit=False), one_box(0.5, hit=True)
    found = {key: np.concatenate([miss[key], hit[key]]) for key in miss}
    assert not isinstance(expect([found], [true]), Tied)


@pytest.mark.parametrize(("key", "number"), [("scores", np.nan), ("boxes", np.nan), ("boxes", np.inf)])
def test_a_diverged_model_has_no_agreed_value(key, number):
    found, true = one_box(0.5, hit=True)
    expectation = expect([found | {key: np.full_like(found[key], number)}], [true])
    assert not expectation.defined
    assert list(expectation.value) == KEYS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": np.zeros((1, 5))}, r'preds\[0\]\["boxes"\] must have shape \(n, 4\)'),
        ({"scores": np.zeros(2)}, r'preds\[0\]\["scores"\] has shape \(2,\), but there are 1 boxes'),
        ({"labels": np.array([0.5])}, "must be integers"),
        (None, r"preds\[0\] must be a dictionary with the keys boxes, labels, scores"),
    ],
)
def test_bad_images_are_named(change, message):
    found, true = one_box(0.5, hit=True)
    with pytest.raises(UsageError, match=message):
        expect([found | change if change else true], [true])
