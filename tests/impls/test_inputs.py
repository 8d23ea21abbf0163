"""The forms that a batch may take, and what `update()` refuses."""

import gc
import weakref

import pytest
import torch
from torch import ones, tensor, zeros

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from tests.catalog.cases import OF_TENSORS
from tests.impls.shards import ON_A_CPU, build, draw, feed, mismatch, value_of

pytestmark = pytest.mark.parametrize("placement", ON_A_CPU)


def of_kind(*kinds):
    return [name for name, definition in DEFINITIONS.items() if definition.inputs in kinds]


def test_columns_dictionaries_keywords_and_strides_change_nothing(placement):
    for name in OF_TENSORS:
        rows = draw(name, 30)
        forms = [
            [column.unsqueeze(1) if column.ndim == 1 else column for column in rows],
            [dict(zip(DEFINITIONS[name].kind.columns, rows, strict=True))],
            [torch.stack([column, column], -1)[..., 1] for column in rows],
        ]
        for inputs in forms:
            assert not mismatch(name, value_of(name, placement, *inputs), rows), name
        metric = build(name, placement)
        metric.update(**forms[1][0])
        assert not mismatch(name, metric.compute(), rows), name


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_any_float_type_is_as_exact_as_float32_even_under_autocast(placement, dtype):
    for name in DEFINITIONS:
        rows = draw(name, 30, dtype=dtype)
        with torch.autocast("cpu", torch.bfloat16):
            value = feed(build(name, placement), rows, [0, 10, 30]).compute()
        assert not mismatch(name, value, rows), name


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64, torch.bool])
def test_integer_values_neither_wrap_nor_truncate(placement, dtype):
    rows = tensor([200, 0, 3, 250]).to(dtype), tensor([1, 255, 0, 7]).to(dtype)
    for name in of_kind("regression", "weighted"):
        assert not mismatch(name, value_of(name, placement, *rows), rows), name
    for name in of_kind("ranking"):
        labelled = rows[0], tensor([1, 0, 1, 0]).to(dtype)
        assert not mismatch(name, value_of(name, placement, *labelled), labelled), name


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.float32])
def test_predicted_labels_stand_for_scores_with_two_classes_too(placement, dtype):
    preds, target = tensor([0, 1, 1, 1, 0]), tensor([0, 1, 0, 0, 1])
    for name in of_kind("classification"):
        params = {"num_classes": 2} | ({"k": 1} if name == "top_k_accuracy" else {})
        for shape in [(5,), (5, 1)]:
            value = value_of(name, placement, preds.to(dtype).view(shape), target.to(dtype), **params)
            assert not mismatch(name, value, (torch.eye(2)[preds], target), **params), name


def test_a_batch_is_neither_changed_nor_kept_nor_is_its_graph(placement):
    for name in OF_TENSORS:
        rows = draw(name, 20, dtype="float64")
        leaf = rows[0].clone().requires_grad_()
        buffers = [leaf * 1, *(column.clone() for column in rows[1:])]
        metric = build(name, placement)
        metric.update(*buffers)
        assert all(map(torch.equal, buffers, rows)), name
        for buffer in buffers:
            buffer.detach().zero_()
        alive = weakref.ref(leaf)
        del leaf, buffers, buffer
        assert alive() is None, name
        assert not mismatch(name, metric.compute(), rows), name


def test_a_metric_made_in_inference_mode_works_outside_it_and_back(placement):
    for name in DEFINITIONS:
        rows = draw(name, 30)
        with torch.inference_mode():
            metric = feed(build(name, placement), rows, [0, 10])
        feed(metric, rows, [10, 20]).compute()
        with torch.inference_mode():
            assert not mismatch(name, feed(metric, rows, [20, 30]).compute(), rows), name
        metric.reset()


def test_a_dropped_metric_frees_its_state_without_the_collector(placement):
    gc.disable()
    try:
        alive = weakref.ref(build("confusion_matrix", placement).state.views["matrix"])
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("mse", (ones(3), ones(4)), "preds has 3 rows but target has 4"),
        ("mse", (ones(3, 2), ones(3, 2)), r"preds must have shape \(N,\) or \(N, 1\), not \(3, 2\)"),
        ("mse", ([1.0], ones(1)), "preds must be a tensor, not a list"),
        ("mse", (ones(1, dtype=torch.complex64), ones(1)), "real numbers"),
        ("mse", (ones(1), ones(1, device="meta")), "preds is on cpu but target is on meta"),
        ("mse", (ones(1),), r"takes \(preds, target\)"),
        ("mse", ({"preds": ones(1), "y": ones(1)},), "or a dictionary with those keys"),
        ("accuracy", (ones(3, 6), zeros(3)), r"\(N, 7\), not \(3, 6\)"),
        ("accuracy", (ones(3, 7, 2), zeros(3)), r"shape \(3, 7, 2\) and target \(3,\)"),
        ("accuracy", (ones(3, 7), ones(3, 7)), "or integer predictions of the same shape"),
        ("top_k_accuracy", (zeros(3), zeros(3)), "predicted labels, which cannot show the top"),
        ("inception_score", (ones(7),), r"\(N, 7\), not \(7,\)"),
        ("worst_examples", (ones(1), ones(()), ones(1)), r"image must have shape \(N, ...\)"),
        (
            "worst_examples",
            (ones(1), ones(1, 1, 8, 8), ones(1, 2)),
            r"\(2,\) after rows of shape \(1, 8, 8\)",
        ),
    ],
)
def test_a_wrong_batch_is_refused_and_loses_nothing(placement, name, inputs, message):
    rows = draw(name, 20)
    metric = feed(build(name, placement), rows, [0, 20])
    with pytest.raises(mb.UsageError, match=message):
        metric.update(*inputs)
    assert not mismatch(name, metric.compute(), rows)


@pytest.mark.parametrize("label", [-1, -100, 7, 2**40, 0.5, float("nan")])
def test_a_bad_label_is_reported_by_compute_until_reset(placement, label):
    for name in of_kind("classification", "ranking"):
        preds, target = rows = draw(name, 9)
        metric = build(name, placement)
        metric.update(preds[:1], tensor([label]))
        metric.update(preds, target)
        with pytest.raises(mb.UsageError, match="not whole numbers from 0 to"):
            metric.compute()
        metric.reset()
        assert not mismatch(name, feed(metric, rows, [0, 9]).compute(), rows)


def test_probabilities_are_not_taken_for_predicted_labels(placement):
    with pytest.raises(mb.UsageError, match="not whole numbers from 0 to 1"):
        value_of("accuracy", placement, tensor([0.2, 0.8]), tensor([0, 1]), num_classes=2)
