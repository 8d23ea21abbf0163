import re
from pathlib import Path

import numpy as np
import pytest

from metricbench import UsageError
from metricbench.catalog import DEFINITIONS, define

PAIR = (np.float32([1, 2, 4]), np.float32([1, 1, 1]))


def test_defaults_are_filled_in_as_plain_values():
    params = DEFINITIONS["top_k_accuracy"].resolve({"num_classes": np.int64(10)})
    assert params == {"k": 5, "num_classes": 10}
    assert type(params["num_classes"]) is int


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("accuracy", {}, "accuracy needs num_classes"),
        ("accuracy", {"num_class": 3}, 'Did you mean "num_classes"'),
        ("accuracy", {"num_classes": 1}, "at least 2, not 1"),
        ("accuracy", {"num_classes": "10"}, "whole number of at least 2, not '10'"),
        ("accuracy", {"num_classes": 2.5}, "whole number"),
        ("top_k_accuracy", {"num_classes": 3}, "k = 5 is more than num_classes = 3"),
        ("worst_examples", {"k": 0}, "k must be a whole number of at least 1"),
        ("worst_examples", {"k": True}, "not True"),
        ("f1", {"num_classes": 3, "average": "makro"}, 'Did you mean "macro"'),
        ("f1", {"num_classes": 3, "average": None}, 'cannot be None. Did you mean "none"'),
        ("mse", {"num_classes": 3}, "It takes no parameters"),
    ],
)
def test_bad_parameters_are_refused_with_the_way_out(name, params, message):
    with pytest.raises(UsageError, match=message):
        DEFINITIONS[name].resolve(params)


def test_only_metrics_that_keep_rows_lack_a_fixed_size():
    growing = {name for name, definition in DEFINITIONS.items() if not definition.fixed_size}
    assert growing == {
        "roc_auc",
        "average_precision",
        "multiclass_roc_auc",
        "multilabel_roc_auc",
        "gmrae",
        "coco_map",
    }


def test_top_k_needs_a_class_outside_the_top():
    assert DEFINITIONS["top_k_accuracy"].min_classes({}) == 6
    assert DEFINITIONS["top_k_accuracy"].min_classes({"k": 1}) == 2
    assert DEFINITIONS["worst_examples"].min_classes({}) == 2


def test_every_metric_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert [name for name in DEFINITIONS if not re.search(rf"(?m)^\| [^|]*`{name}`[^|]* \|", page)] == []


def custom(reference, rows=PAIR, inputs="regression", **defaults):
    definition = define("mine", inputs, reference, defaults)
    classes = {"num_classes": 3} if inputs == "classification" else {}
    return definition.expect(rows, definition.resolve(classes), "float32")


def test_a_users_reference_gets_float64_copies_and_its_parameters():
    def scaled(preds, target, factor):
        assert preds.dtype == np.float64
        preds -= target
        return factor * preds.sum()

    rows = (np.array([1.0, 2.0, 4.0]), PAIR[1])
    assert custom(scaled, rows, factor=2).value == 8
    assert rows[0].tolist() == [1, 2, 4]


def test_a_users_reference_gets_num_classes_only_if_it_asks():
    rows = (np.eye(3), np.arange(3))
    assert custom(lambda preds, target, num_classes: num_classes, rows, "classification").value == 3
    assert custom(lambda preds, target: len(target), rows, "classification").value == 3


def test_a_users_dictionary_is_judged_by_key_and_its_integers_exactly():
    expectation = custom(lambda p, t: {"rows": 100_000 * len(p), "ends": [p.min(), p.max()]})
    assert expectation.compare({"rows": 300_000, "ends": [1.00001, 4]}).passed
    assert not expectation.compare({"rows": 300_001, "ends": [1, 4]}).passed
    assert not expectation.compare({"rows": 300_000, "ends": [1.01, 4]}).passed


def test_a_users_cancelling_sum_is_held_to_the_size_of_its_terms():
    errors = np.random.default_rng(0).normal(size=100)
    expectation = custom(lambda p, t: (p - t).mean(), (errors - errors.mean(), np.zeros(100)))
    assert expectation.compare(1e-7).passed
    assert not expectation.compare(1e-3).passed


def test_rows_that_a_users_reference_refuses_have_no_agreed_value():
    assert "ValueError" in custom(lambda p, t: int("one class")).undefined
    assert not custom(lambda p, t: np.corrcoef(p, t)[0, 1]).defined


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda p: 0, r"must be a function that takes \(preds, target\)"),
        (lambda p, t, power: 0, "power"),
        (3, "must be a function"),
        (lambda p, t: None, "returned None"),
        (lambda p, t: p.nope, "raised AttributeError"),
    ],
)
def test_a_broken_reference_is_a_usage_error(reference, message):
    with pytest.raises(UsageError, match=message):
        custom(reference)


def test_a_users_parameter_must_be_like_its_default():
    definition = define("mine", "regression", lambda p, t, k: 0, {"k": 0.5})
    assert definition.resolve({"k": 0}) == {"k": 0}
    with pytest.raises(UsageError, match="k must be of type float"):
        definition.resolve({"k": "0.9"})
