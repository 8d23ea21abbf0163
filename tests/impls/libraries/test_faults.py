"""The libraries' own faults show through the adapters. When a release mends one, drop its case here."""

import numpy as np
import pytest
import torch
from torchmetrics import MeanMetric

import metricbench as mb
from metricbench.launch import JobFailed
from tests.catalog.cases import expect
from tests.impls.libraries.playing import LIBRARIES, feed, on_rank

OFFSET = (1e4 + np.array([0.5, 0.5, 2.5, 2.5]), 1e4 + np.arange(4.0))
SCORES = (np.array([0.1, 0.9, 0.4]), np.array([0, 1, 1]))


def failure(launcher, *args):
    with pytest.raises(JobFailed) as failed:
        launcher.run(2, *args)
    return failed.value.failure.status


@pytest.mark.parametrize(("name", "impl"), [*(("r2", impl) for impl in LIBRARIES), ("pearson", "ignite")])
def test_raw_moments_cancel_under_an_offset(name, impl):
    assert not expect(name, *OFFSET).compare(feed(mb.create(name, impl), [OFFSET])).passed


@pytest.mark.parametrize("impl", LIBRARIES)
def test_float16_sums_overflow(impl):
    assert feed(mb.create("mse", impl), [(np.full(1024, 10.0), np.zeros(1024))], "float16") == np.inf


def test_ignites_maximum_mixes_types_with_an_empty_rank(launcher):
    shards = [[(np.array([1.5]), np.array([0.0]))], []]
    assert launcher.run(2, on_rank, "max_absolute_error", "ignite", {}, shards)[1] > 1e18


@pytest.mark.parametrize(
    ("name", "params", "rows"),
    [
        ("roc_auc", {}, SCORES),
        ("gmrae", {}, (SCORES[0], SCORES[0] * 2)),
        ("cohen_kappa", {"num_classes": 3}, (np.eye(3), np.arange(3))),
    ],
)
def test_ignites_gather_aborts_on_uneven_rows(launcher, name, params, rows):
    shards = [[rows], [tuple(column[:2] for column in rows)]]
    assert failure(launcher, on_rank, name, "ignite", params, shards) == "crash"


def test_ignites_macro_precision_fails_with_an_empty_rank(launcher):
    shards = [[(np.eye(5), np.arange(5))], []]
    assert failure(launcher, on_rank, "precision", "ignite", {"num_classes": 5}, shards) in ("hang", "crash")


def stale(rank):
    metric = mb.create("accuracy", "torchmetrics", num_classes=2)
    feed(metric, [(np.eye(2), np.arange(2))])
    return feed(metric, [(np.eye(2), np.zeros(2, dtype=np.int64))] if rank.index == 0 else [])


def test_torchmetrics_cache_leaves_one_rank_waiting(launcher):
    assert failure(launcher, stale) == "hang"


def test_torchmetrics_mean_without_its_nan_check_loses_the_weights():
    """This is why `mean` has no `torchmetrics-novalidate`."""
    metric = MeanMetric(nan_strategy="disable")
    metric.update(torch.tensor([0.0, 4.0]), torch.tensor([3.0, 1.0]))
    assert metric.compute() == 2


def test_the_weighted_mean_adds_no_fault_of_its_own_to_ignite(launcher):
    shards = [[(np.array([0.0, 4.0]), np.array([3.0, 1.0]))], []]
    assert launcher.run(2, on_rank, "mean", "ignite", {}, shards) == [1, 1]
