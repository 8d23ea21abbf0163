import json
import pickle

import numpy as np
import pytest

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.batch import Rows
from tests.catalog.cases import draw, expect

SELECTIONS = {"worst_examples", "best_examples", "max_absolute_error"}


class Unreadable:
    def __array__(self, *args, **kwargs):
        raise RuntimeError("no")


GARBAGE = [
    *(None, "0.5", b"", [[1], [1, 2]], np.array([None]), np.array("x"), 1j, {}, {1: None}, Unreadable()),
    *((), print, 10**400, np.nan, np.inf, -1e308, np.datetime64("2020"), np.zeros((0, 3))),
    dict.fromkeys(["loss", "image", "reconstruction"], "x"),
    dict.fromkeys(["accuracy", "precision", "recall", "f1", "cohen_kappa"], {}),  # noqa: RUF024
]


def rounded(value, dtype=np.float32):
    if isinstance(value, dict):
        return {key: rounded(part) for key, part in value.items()}
    return np.asarray(value).astype(dtype)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_the_answer_passes_in_float32_and_after_pickling(name):
    expectation = pickle.loads(pickle.dumps(expect(name, *draw(name))))
    comparison = expectation.compare(rounded(expectation.value))
    assert expectation.defined
    assert comparison.passed
    assert comparison.error < 1e-7


@pytest.mark.parametrize("name", DEFINITIONS)
def test_garbage_fails_with_a_reason_and_never_raises(name):
    expectation = expect(name, *draw(name))
    for garbage in GARBAGE:
        comparison = expectation.compare(garbage)
        assert not comparison.passed
        assert comparison.reason
        json.dumps(comparison.error, allow_nan=False)


@pytest.mark.parametrize("name", sorted(set(DEFINITIONS) - SELECTIONS))
def test_one_lost_row_shows(name):
    rows = draw(name, 60)
    expectation = expect(name, *rows)
    without = [expect(name, *Rows.of(rows).select(np.arange(60) != row).listed()) for row in range(60)]
    comparisons = [expectation.compare(other.value) for other in without]
    # Some rows change nothing, such as a negative below all positives, and a few are close to the mean.
    # These three do not read every row: none of them counts a true negative.
    fewest = 20 if name in ("binary_precision", "binary_recall", "binary_f1") else 50
    assert sum(not comparison.passed for comparison in comparisons) >= fewest


def test_the_tolerance_is_one_in_ten_thousand_and_the_error_is_recorded_either_way():
    expectation = expect("mae", [3.0], [1.0])
    inside, outside = expectation.compare(2 * 1.00009), expectation.compare(2 * 1.00011)
    assert (inside.passed, outside.passed) == (True, False)
    assert (inside.error, outside.error) == pytest.approx((9e-5, 11e-5))


def test_counts_are_exact_however_large():
    zeros = np.zeros(100_000, dtype=np.int64)
    expectation = expect("confusion_matrix", zeros, zeros, num_classes=2)
    assert expectation.compare([[100_000.0, 0], [0, 0]]).passed
    assert (
        expectation.compare([[99_999, 0], [0, 0]]).reason
        == "the count at [0, 0] is 99999, but must be exactly 100000"
    )


@pytest.mark.parametrize(("dtype", "epsilon"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_half_precision_excuses_arithmetic_but_not_counting(dtype, epsilon):
    assert expect("mae", [3.0], [1.0], dtype=dtype).compare(2 * (1 + 1.9 * epsilon)).passed
    assert not expect("mae", [3.0], [1.0], dtype=dtype).compare(2 * (1 + 2.1 * epsilon)).passed
    for name in ("accuracy", "top_k_accuracy", "f1", "cohen_kappa", "roc_auc", "average_precision"):
        expectation = expect(name, *draw(name), dtype=dtype)
        assert not expectation.compare(expectation.value * (1 + epsilon / 2)).passed


@pytest.mark.parametrize(
    ("name", "preds", "target"),
    [
        ("fractional_bias", [0.1, 0.3], [0.3, 0.1]),
        ("mean_normalized_bias", [0.9, 1.1], [1.0, 1.0]),
        ("mean", [0.1, 0.2, -0.3], [1.0, 1.0, 1.0]),
        ("r2", [0.2, 0.2, 0.2], [0.1, 0.2, 0.3]),
        ("pearson", [0.1, 0.2, 0.1], [0.1, 0.2, 0.3]),
        ("cohen_kappa", [0, 0, 1, 1], [0, 1, 0, 1]),
    ],
)
def test_a_cancelling_sum_is_held_to_the_size_of_its_terms(name, preds, target):
    expectation = expect(name, preds, target)
    assert abs(expectation.value) < 1e-15
    assert expectation.compare(1e-7).passed
    assert not expectation.compare(1e-3).passed


@pytest.mark.parametrize("name", ["mse", "rmse", "mae", "max_absolute_error", "manhattan_distance", "mean"])
def test_tiny_inputs_have_no_floor_to_hide_under(name):
    expectation = expect(name, *(column * 1e-12 for column in draw(name)))
    assert not expectation.compare(0.0).passed
    assert not expectation.compare(expectation.value * 1.001).passed


def test_only_zero_passes_for_no_error_at_all():
    assert expect("mse", [1.0], [1.0]).compare(0).passed
    assert not expect("mse", [1.0], [1.0]).compare(1e-30).passed


def test_gmrae_excuses_a_mean_rounded_to_float32():
    target = np.float32([1.1, 1.7, 2.00001, 3.2])
    preds = target + np.float32(0.5)
    plain = np.exp(np.log(np.abs(target - preds) / np.abs(target - target.mean())).mean())
    expectation = expect("gmrae", preds, target)
    assert abs(plain / expectation.value - 1) > 1e-4
    assert expectation.compare(plain).passed


def test_shapes_and_keys_must_match():
    assert (
        expect("mae", [3.0], [1.0]).compare(np.array([2.0])).reason == "the shape is (1,), but should be ()"
    )
    expectation = expect("collection", *draw("collection"))
    assert "keys" in expectation.compare(expectation.value | {"loss": 0.1}).reason
    assert expectation.compare(expectation.value | {"f1": 0.1}).reason.startswith("f1: the relative error")


def test_infinity_passes_only_where_the_reference_has_the_same():
    expectation = expect("mse", [np.inf], [0.0])
    passed = [expectation.compare(value).passed for value in (np.inf, -np.inf, np.nan, 1e308)]
    assert passed == [True, False, False, False]
