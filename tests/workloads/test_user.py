from pathlib import Path

import numpy as np
import pytest
import torch

from metricbench import Context, UsageError
from metricbench.plugins.registry import UserWorkload
from metricbench.workloads import user
from tests.timing.cases import PLANTED, live_case, statuses, timed


@pytest.fixture(scope="module")
def launcher(launcher_with):
    return launcher_with(PLANTED, Path(__file__).with_name("own_loops.py"))


def opened(one_pass, inputs="regression"):
    ctx = Context(device=torch.device("cpu"), params={"seed": 0})
    with torch.random.fork_rng(devices=[]):
        return user.UserLoop(UserWorkload("mine", inputs, lambda ctx: one_pass, __name__), ctx)


def test_a_reused_buffer_is_wrong_only_for_a_metric_that_keeps_it(launcher):
    _, verdicts = timed(launcher, live_case("reused", "sound", "keeps-references", "damages", world_size=1))
    assert statuses(verdicts) == {"sound": "pass", "keeps-references": "wrong", "damages": "wrong"}
    assert "changed its input" in verdicts["damages"].reason
    assert "changed its input" not in verdicts["keeps-references"].reason


def test_ranks_draw_rows_of_their_own_and_stored_batches_are_guarded(launcher):
    _, verdicts = timed(launcher, live_case("stored", "local", "damages-in-compute"))
    assert statuses(verdicts) == {"local": "wrong", "damages-in-compute": "wrong"}


def test_passes_may_differ_and_ranks_may_have_any_number_of_batches(launcher):
    records, verdicts = timed(launcher, live_case("drifting", "cpu-tensor", baselines=["no-metric"]))
    assert statuses(verdicts) == {"cpu-tensor": "pass"}
    assert [(timings.updates, timings.input_bytes) for timings in records.timings] == [(3, 16)] * 2


def test_the_cases_settings_reach_the_workload(launcher):
    case = live_case("settings", "sound", world_size=1, batch_size=5, batches=7, dtype="float16")
    records, verdicts = timed(launcher, case)
    assert verdicts["sound"].rank_values == [4]
    assert (records.timings[0].updates, records.timings[0].input_bytes) == (7, 2 * 5 * 2)


@pytest.mark.parametrize(
    ("workload", "metric", "words"),
    [
        ("generator", "mse", "return a function that yields"),
        ("spent", "mse", "must start afresh"),
        ("tires", "mse", "ZeroDivisionError"),
        ("dies", "mse", "SIGKILL"),
        ("ragged", "mse", "preds must have shape (N,) or (N, 1), not (4, 2)"),
        ("three-classes", "accuracy", "num_classes from [axes]"),
    ],
)
def test_a_broken_workload_is_not_blamed_on_the_implementations(launcher, workload, metric, words):
    case = live_case(workload, "python-float", "cpu-tensor", metric=metric, world_size=1)
    records, verdicts = timed(launcher, case)
    assert [(verdict.status, verdict.cause) for verdict in records.verdicts] == [("error", "workload")] * 2
    assert "not the implementation's fault" in verdicts["cpu-tensor"].reason
    assert words in verdicts["cpu-tensor"].reason
    assert records.timings == []


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "its function returned None"),
        (torch.ones(2, 2), "its function returned a value of type Tensor"),
        ([torch.ones(2)], r"batch 0 is a value of type Tensor. Yield \(preds, target\)"),
        ([(torch.ones(2),) * 2, (torch.ones(2),) * 3], "batch 1 is a tuple of length 3"),
        ([{"preds": torch.ones(2), "target": torch.ones(2)}], "batch 0 is a value of type dict"),
        ([(torch.ones(2), np.ones(2))], "target of batch 0 is a value of type ndarray"),
        ([(torch.ones(2), torch.ones(2, device="meta"))], "target of batch 0 is on meta.*ctx.device"),
    ],
)
def test_a_wrong_yield_is_explained(returned, message):
    with pytest.raises(UsageError, match=f'workload "mine": {message}'):
        list(opened(lambda: returned).stream())


def test_a_pass_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(user, "_MOST_BATCHES", 10)
    with pytest.raises(UsageError, match="A pass must end"):
        list(opened(lambda: iter(lambda: [torch.ones(1)] * 2, None)).stream())


def test_each_pass_gets_the_same_random_numbers_and_one_input_needs_no_tuple():
    workload = opened(lambda: [torch.rand(2, 3)], "probabilities")
    with torch.random.fork_rng(devices=[]):
        ((first,),), ((second,),) = workload.batches(), workload.batches()
    assert torch.equal(first, second)
