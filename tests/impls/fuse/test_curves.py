"""Exact AUROC and average precision: a fused object has torchmetrics' states, values and warnings."""

import math
import os
import pickle
import random

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics import classification as classes

import metricbench as mb
from metricbench.backends.fake_cuda import fake_cuda
from metricbench.impls.fuse import curves, metric

from .cases import FLOATS, IGNORED, Case, _call, assert_same, assert_same_object, draw_batch, outcome

NAMES = [
    task + kind for task in ("Binary", "Multiclass", "Multilabel") for kind in ("AUROC", "AveragePrecision")
]
SEEDS = int(os.environ.get("FUSE_SEEDS", 4))
ROUNDING = 1e-6


@pytest.fixture
def computed(monkeypatch):
    """Has an entry for each `compute()` of a fused metric: whether the rule gave the value."""
    answers, compute_value = [], metric.compute_value

    def noted(*arguments):
        value = compute_value(*arguments)
        answers.append(value is not None)
        return value

    monkeypatch.setattr(metric, "compute_value", noted)
    return answers


def draw_case(name, rng):
    options = {"thresholds": None, "ignore_index": rng.choice(IGNORED), "validate_args": rng.random() < 0.7}
    averages = ["macro", "weighted", "none", None]
    if name.startswith("Multiclass"):
        options |= {"num_classes": rng.choice([2, 3, 9, 20]), "average": rng.choice(averages)}
    if name.startswith("Multilabel"):
        options |= {"num_labels": rng.choice([2, 3, 20]), "average": rng.choice([*averages, "micro"])}
        options["ignore_index"] = rng.choice([None, None, -1, 255])
    return Case(name, options)


def assert_same_value(fused, plain, where=""):
    assert_same(outcome(fused.compute), outcome(plain.compute), where, ROUNDING)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("odd", [False, True])
def test_they_are_equal_on_random_calls_and_batches(name, odd, taken, computed):
    for seed in range(SEEDS):
        rng = random.Random(f"{name} {seed} {odd}")
        case = draw_case(name, rng)
        fused, plain = mb.fuse(case.make(), strict=True), case.make()
        for step in range(6):
            batch = draw_batch(case, rng, odd and rng.random() < 0.5)
            call = rng.choice(["update", "update", "update", "keywords", "forward", "reset"])
            where = (
                f"{call} at step {step} of seed {seed}, {case}, {[(one.dtype, one.shape) for one in batch]}"
            )
            assert_same(*(outcome(_call(one, call, batch)) for one in (fused, plain)), where, ROUNDING)
            assert_same_value(fused, plain, where)
            assert_same_object(fused, plain, where)
    assert taken.count(True) > len(taken) / 3
    assert computed.count(True) > len(computed) / 3


def filled(name, batches, **options):
    width = {"Multiclass": {"num_classes": 4}, "Multilabel": {"num_labels": 4}}.get(name[:10], {})
    plain = getattr(classes, name)(**width, **options)
    both = mb.fuse(plain.clone(), strict=True), plain
    for one in both:
        for batch in batches:
            one.update(*batch)
    return both


def batch_for(name, rows=300):
    generator = torch.Generator().manual_seed(rows)
    preds = torch.rand((rows,) if name.startswith("Binary") else (rows, 4), generator=generator)
    if name.startswith("Multiclass"):
        return preds, torch.randint(4, (rows,), generator=generator)
    return preds, torch.randint(2, preds.shape, generator=generator)


@pytest.mark.parametrize("name", NAMES)
def test_the_rules_take_every_float_type_logits_and_absent_classes(name, taken, computed):
    preds, target = batch_for(name)
    absent = (
        target.clamp(min=1)
        if name.startswith("Multiclass")
        else target * torch.arange(4).bool()[: target[0].numel()]
    )
    for dtype in FLOATS:
        # Large logits saturate, and so tie.
        assert_same_value(*filled(name, [(preds.to(dtype), target), ((80 * preds - 40).to(dtype), target)]))
        fused, plain = filled(name, [(preds.to(dtype), absent)])
        assert outcome(plain.clone().compute)[1]
        assert_same_value(fused, plain)
    assert set(taken) == set(computed) == {True}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_scores_whose_order_depends_on_torchmetrics_sort_are_handed_back(name, score, computed):
    both = filled(name, [batch_for(name)])
    for one in both:
        one.preds[0] = one.preds[0].clone().index_fill_(0, torch.arange(9), score)
    assert_same_value(*both)
    assert computed == [False]


def test_rows_of_class_0_alone_keep_their_odd_average_precision():
    preds, target = batch_for("Multiclass")
    assert_same_value(*filled("MulticlassAveragePrecision", [(preds, target * 0)], average="none"))


@pytest.mark.parametrize(("ignored", "dtype"), [(-1, torch.uint8), (255, torch.int8)])
def test_labels_of_several_types_are_ignored_as_after_joining(ignored, dtype):
    preds, target = batch_for("Multilabel")
    wrapped = target.masked_fill(preds > 0.8, ignored).to(dtype)
    assert_same_value(*filled("MultilabelAUROC", [(preds, wrapped), (preds, target)], ignore_index=ignored))


def test_few_negatives_among_more_rows_than_float32_counts_are_handed_back(monkeypatch, computed):
    monkeypatch.setattr(curves, "_EXACT_COUNTS", 100)
    preds, target = batch_for("Binary")
    for labels in (target, torch.arange(300).bool()):
        assert_same_value(*filled("BinaryAUROC", [(preds, labels)]))
    assert computed == [True, False]


@pytest.mark.parametrize("name", NAMES)
def test_a_sync_a_checkpoint_and_a_pickle_are_as_before(name, computed):
    other = {one.dtype: one for one in batch_for(name, 50)}
    syncing = {
        "dist_sync_fn": lambda state, group: [state, other[state.dtype]],
        "distributed_available_fn": lambda: True,
    }
    assert_same_value(*filled(name, [batch_for(name)] * 2, **syncing))
    fused, plain = filled(name, [batch_for(name)])
    plain.persistent(True)
    plain.update(*batch_for(name, 50))
    fused.load_state_dict(plain.state_dict())
    assert_same_value(pickle.loads(pickle.dumps(fused)), plain)
    assert computed == [True, True]


def test_a_collection_shares_one_state_between_them(computed):
    def make():
        kinds = classes.MulticlassROC, classes.MulticlassAUROC, classes.MulticlassAveragePrecision
        return MetricCollection([kind(4) for kind in kinds])

    fused, plain = mb.fuse(make()), make()
    for rows in (300, 200, 100):
        for one in (fused, plain):
            one.update(*batch_for("Multiclass", rows))
    assert_same_value(fused, plain)
    assert (fused.compute_groups, computed) == (plain.compute_groups, [True, True])


@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_the_value_is_computed_on_the_device(name, computed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    fused, plain = filled(name, [batch_for(name)])
    with fake_cuda():
        value = fused.to("cuda").compute()
        assert (value.device.type, computed) == ("cuda", [True])
        assert "fused by tensor code" in repr(fused)
        assert_same(value.cpu(), plain.compute(), rounding=ROUNDING)
