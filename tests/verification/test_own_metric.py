"""A metric outside the catalogue, defined and implemented in the calling process."""

import math
import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy.special import log_softmax
from scipy.stats import spearmanr
from torch.nn import functional

import metricbench as mb

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def define(reference, scale=1.0):
    mb.metric("log_cosh", inputs="regression")(reference)

    @mb.implementation("log_cosh", name="mine")
    class Mine:
        def __init__(self, ctx):
            self.merging, self.device = ctx.world_size > 1, ctx.device
            self.reset()

        def reset(self):
            self.sums = torch.zeros(2, dtype=torch.float64, device=self.device)

        def update(self, preds, target):
            errors = preds.detach().double() - target.double()
            self.sums += torch.stack([errors.cosh().log().sum() * scale, errors.new_tensor(len(errors))])

        def compute(self):
            sums = self.sums.clone()
            if self.merging:
                dist.all_reduce(sums)
            return sums[0] / sums[1]


def log_cosh(preds, target):
    return np.log(np.cosh(preds - target)).mean()


def test_a_sound_one_passes_every_scenario():
    define(log_cosh)
    run = mb.verify(world_sizes=2, quiet=True)
    statuses = dict(zip(run.verdicts.scenario, run.verdicts.status, strict=True))
    assert statuses.pop("subgroup") == statuses.pop("busy-device") == "skipped"
    assert set(statuses.values()) == {"pass"}
    assert {"many-batches", "tiny-scale", "random"} <= set(statuses)


def test_a_slightly_wrong_one_fails_with_a_script_that_holds_its_code(run_script):
    define(log_cosh, scale=1.001)
    run = mb.verify(scenarios="even", world_sizes=2, quiet=True)
    [verdict] = run.records.verdicts
    assert (run.ok, verdict.status) == (False, "wrong")
    code, output = run_script((run.path / verdict.reproducer).read_text())
    assert code.startswith("FAILED")
    assert "rank 0: got" in output


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (lambda preds, target: preds.nonesuch, "AttributeError"),
        (lambda preds, target: preds[1:] - target, "(test_own_metric.py, line"),
        (lambda preds, target: None, "returned None"),
        (lambda preds, target: np.nan, "gives NaN"),
        (lambda preds, target: os.abort(), "SIGABRT"),
    ],
)
def test_a_broken_reference_fails_the_run_whatever_else_passes(reference, reason):
    define(reference)
    selection = {"metrics": ["log_cosh", "mse"], "impls": ["mine", "cpu-tensor"], "world_sizes": 1}
    run = mb.verify(scenarios="even", quiet=True, **selection)
    verdicts = run.verdicts.set_index("impl")
    assert (run.ok, verdicts.status.to_dict()) == (False, {"mine": "error", "cpu-tensor": "pass"})
    assert verdicts.cause["mine"] == "reference"
    assert reason in verdicts.reason["mine"]


def test_a_broken_reference_is_reported_at_the_first_world_size_alone():
    define(lambda preds, target: None)
    run = mb.verify(scenarios=["even", "reset"], quiet=True)
    assert [(one.world_size, one.status) for one in run.records.verdicts] == [(1, "error")]


def test_rows_that_the_reference_refuses_are_skipped_in_a_scenario_and_an_error_in_a_workload():
    define(lambda preds, target: log_cosh(preds, target) + 0 * math.sqrt(target.min()))

    @mb.workload("below-zero", inputs="regression")
    def below_zero(ctx):
        return lambda: [(torch.zeros(3), -torch.ones(3))]

    run = mb.verify(scenarios=["even", "negative"], workloads="below-zero", world_sizes=1, quiet=True)
    verdicts = run.verdicts.set_index("scenario")
    assert verdicts.status.to_dict() == {"even": "pass", "negative": "skipped", "below-zero": "error"}
    assert all("math domain error" in reason for reason in verdicts.reason[["negative", "below-zero"]])


def test_an_infinite_reference_judges_nothing_in_a_scenario_or_in_a_workload():
    define(lambda preds, target: np.inf, scale=np.inf)
    run = mb.verify(scenarios="even", workloads="metric-only", world_sizes=1, quiet=True)
    assert run.verdicts.set_index("scenario").status.to_dict() == {"even": "error", "metric-only": "error"}
    assert all("reference is infinite" in reason for reason in run.verdicts.reason)


def retaining(inputs, reference, formula, **promises):
    mb.metric("own", inputs=inputs, **promises)(reference)

    @mb.implementation("own", name="mine")
    class Retaining(mb.StatefulMetric):
        def __init__(self, ctx):
            super().__init__(ctx, dict.fromkeys(("preds", "target"), mb.State([], reduce="concat")))

        def update(self, preds, target):
            self.add(preds=preds, target=target)

        def finish(self, state):
            return formula(state["preds"], state["target"])


def failed(*scenarios):
    verdicts = mb.verify(scenarios=scenarios, world_sizes=1, quiet=True).verdicts
    return set(verdicts.query("status != 'pass'").scenario)


@pytest.mark.parametrize(
    ("bins", "scenarios"),
    [
        (lambda preds: np.minimum(np.floor(preds * 10), 9), set()),
        (lambda preds: np.floor(preds * 10), {"zeros"}),
        (lambda preds: np.maximum(np.ceil(preds * 10) - 1, 0), {"ties"}),
    ],
)
def test_scores_on_the_edges_of_bins(bins, scenarios):
    def error(preds, target, bins=lambda preds: np.minimum(np.floor(preds * 10), 9)):
        return sum(abs((target - preds)[bins(preds) == index].sum()) for index in range(10)) / len(preds)

    retaining("ranking", error, lambda preds, target: error(preds.double().numpy(), target.numpy(), bins))
    found = failed("even", "ties", "zeros")
    assert scenarios <= found if scenarios else not found


def test_a_rank_correlation_that_ignores_ties_fails_only_where_there_are_some():
    def by_position(*columns):
        return torch.stack([column.argsort().argsort() for column in columns]).double().corrcoef()[0, 1]

    retaining("regression", lambda preds, target: spearmanr(preds, target).statistic, by_position)
    # Rounding to float16 makes ties too.
    assert failed("quick") == {"ties", "float16"}


@pytest.mark.parametrize(("promise", "scenario"), [("counts", "bfloat16"), ("fixed_size", "long-stream")])
def test_a_promise_makes_the_checks_stricter(promise, scenario):
    @mb.metric("hits", inputs="classification", **{promise: True})
    def hits(preds, target):
        return (preds.argmax(1) == target).mean()

    @mb.implementation("hits", name="narrow")
    class Narrow(mb.StatefulMetric):
        def __init__(self, ctx):
            super().__init__(ctx, dict.fromkeys(("hits", "rows"), mb.State(0.0, dtype=torch.float32)))

        def update(self, preds, target):
            self.add(hits=(preds.argmax(1) == target).sum(), rows=len(target))
            self.rounding = torch.finfo(preds.dtype).eps / 2

        def finish(self, state):
            return state["hits"] / state["rows"] * (1 + self.rounding)

    assert failed("even", scenario) == {scenario}


def test_a_reference_in_scikit_learns_order_is_refused():
    with pytest.raises(mb.UsageError, match="takes y_true first"):
        mb.metric("mape", inputs="regression")(lambda y_true, y_pred: 0.0)


def cross_entropy(preds, target, ignore_index=-100):
    kept = target != ignore_index
    return -log_softmax(preds[kept], axis=1)[np.arange(kept.sum()), target[kept]].mean()


@pytest.mark.parametrize(
    ("loss", "scenarios"),
    [
        (lambda preds, target: functional.cross_entropy(preds.double(), target), set()),
        (
            lambda preds, target: functional.nll_loss((preds.double().softmax(1) + 1e-8).log(), target),
            {"confident"},
        ),
        (lambda preds, target: functional.nll_loss(preds.softmax(1).double().log(), target), {"confident"}),
        (
            lambda preds, target: functional.cross_entropy(preds.double(), target, reduction="none").mean(),
            {"ignored-labels"},
        ),
    ],
)
def test_confidently_wrong_logits_and_ignored_labels(loss, scenarios):
    retaining("classification", cross_entropy, loss, params={"ignore_index": -100})
    assert failed("even", "confident", "ignored-labels") == scenarios


def test_an_infinite_prediction_must_show_in_a_users_metric():
    retaining(
        "regression",
        log_cosh,
        lambda preds, target: (preds - target).cosh().log().nan_to_num(posinf=0).mean(),
    )
    assert failed("even", "infinite") == {"infinite"}
