"""A fused and a plain object are equal in states, values, exceptions and warnings."""

import math
import os

import pytest
import torch
from torchmetrics import MeanSquaredError, R2Score
from torchmetrics import classification as classes
from torchmetrics.text import Perplexity

import metricbench as mb

from .cases import FLOATS, NAMES, SUMS, assert_same, assert_same_object, outcome, play

SEEDS = int(os.environ.get("FUSE_SEEDS", 6))
"""Raise it for a longer search."""


def pair(make):
    return mb.fuse(make(), strict=True), make()


@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_takes_every_ordinary_batch(name, taken):
    for seed in range(2):
        play(name, f"ordinary {seed}", odd=False)
    assert set(taken) == {True}


@pytest.mark.parametrize("name", NAMES)
def test_they_are_equal_on_batches_of_any_type_layout_and_fault(name, taken):
    for seed in range(SEEDS * (4 if name in SUMS else 1)):
        play(name, seed, odd=True)
    assert True in taken


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", [classes.BinaryStatScores, classes.BinaryConfusionMatrix])
@pytest.mark.parametrize("ignore_index", [None, -1, 0])
def test_scores_and_logits_within_a_rounding_of_the_threshold(kind, dtype, ignore_index, taken):
    for threshold in (0.5, 0.3, 0.9):
        fused, plain = pair(lambda: kind(threshold=threshold, ignore_index=ignore_index))  # noqa: B023
        steps = torch.arange(-60, 61, dtype=torch.float64) * torch.finfo(dtype).eps / 8
        target = torch.arange(122) % 3 - int(ignore_index == -1)
        for middle, last in ((threshold, 1), (math.log(threshold / (1 - threshold)), 9)):
            preds = torch.cat([middle + steps, torch.tensor([last])]).to(dtype)
            for metric in (fused, plain):
                metric.update(preds, target.clamp(max=1))
            assert_same_object(fused, plain)
    assert all(taken)


@pytest.mark.parametrize(
    ("make", "columns", "most_rows"),
    [
        (lambda: classes.BinaryROC(thresholds=11), (), 50_000),
        (lambda: classes.MulticlassROC(100, thresholds=11), (100,), 100),
    ],
)
def test_a_large_batch_of_halves_is_compared_with_rounded_thresholds(make, columns, most_rows, taken):
    for rows in (most_rows, most_rows + 1):
        fused, plain = pair(make)
        for metric in (fused, plain):
            metric.update(torch.full((rows, *columns), 0.7).bfloat16(), torch.arange(rows) % 2)
        assert_same_object(fused, plain)
    assert taken == [True, False]


def test_thresholds_may_be_changed_in_place_or_replaced(taken):
    fused, plain = pair(lambda: classes.BinaryROC(thresholds=4))
    batch = torch.linspace(0, 1, 30), torch.arange(30) % 2
    for metric in (fused, plain):
        metric.update(*batch)
        metric.thresholds.mul_(0.5)
        metric.update(*batch)
        metric.thresholds = torch.tensor([0.9, math.nan, 0.2, 0.4], dtype=torch.float64)
        metric.update(*batch)
    assert_same_object(fused, plain)
    assert taken == [True] * 3


@pytest.mark.parametrize(("name", "value"), [("top_k", 2), ("average", "micro"), ("num_classes", 3)])
def test_a_setting_that_changes_the_kernel_or_breaks_the_metric(name, value):
    fused, plain = pair(lambda: classes.MulticlassRecall(4))
    batch = torch.arange(80.0).sin().view(20, 4), torch.arange(20) % 4
    for metric in (fused, plain):
        metric.update(*batch)
        setattr(metric, name, value)
    assert_same(outcome(fused, *batch), outcome(plain, *batch))
    assert_same_object(fused, plain)


def test_micro_accuracy_needs_no_number_of_classes(taken):
    fused, plain = pair(lambda: classes.MulticlassAccuracy(average="micro", ignore_index=-100))
    target = torch.tensor([3, 900, -100, 2])
    for preds in (torch.tensor([3, 900, 1, 1]), torch.arange(4000.0).sin().view(4, 1000)):
        assert_same(fused(preds, target), plain(preds, target))
    assert_same_object(fused, plain)
    assert taken == [True, True]


def test_r2_of_targets_far_from_zero_keeps_torchmetrics_own_rounding():
    fused, plain = pair(R2Score)
    target = 3000 + torch.arange(500.0).sin()
    assert_same(fused(target + 0.1, target), plain(target + 0.1, target))


def test_a_probability_that_underflows_gives_an_infinite_perplexity_as_before():
    fused, plain = pair(Perplexity)
    batch = torch.tensor([[[0.0, 200.0], [1.0, 2.0]]]), torch.tensor([[0, 1]])
    assert fused(*batch) == plain(*batch) == math.inf


def test_forward_keeps_the_gradient_and_update_keeps_none(taken):
    gradients = []
    for metric in pair(MeanSquaredError):
        preds = torch.arange(6.0, requires_grad=True)
        metric(preds, torch.ones(6)).backward()
        metric.update(preds, torch.ones(6))
        gradients.append(preds.grad)
        assert not metric.compute().requires_grad
    assert_same(*gradients)
    assert taken == [False, True]


def test_forward_keeps_a_tangent():
    tangents = [
        torch.func.jvp(lambda preds: metric(preds, torch.zeros(3)), (torch.ones(3),), (torch.ones(3),))[1]  # noqa: B023
        for metric in pair(R2Score)
    ]
    assert_same(*tangents)
    with torch.autograd.forward_ad.dual_level():
        preds = torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3))
        value = mb.fuse(MeanSquaredError())(preds, torch.zeros(3))
        assert torch.autograd.forward_ad.unpack_dual(value).tangent == 2
