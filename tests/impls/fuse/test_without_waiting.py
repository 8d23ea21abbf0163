"""On a GPU, `update()` never waits, and an error in the values comes at the next `compute()`.

On the fake CUDA device, tensor code stands in for the kernels. The rules are the same.
"""

import copy
import random
import warnings
from contextlib import contextmanager

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics import classification as classes

import metricbench as mb
from metricbench.backends.fake_cuda import fake_cuda
from metricbench.impls.fuse import rule, totals

from .cases import SUMS, assert_same, draw_batch, draw_case, play

NAMES = [
    *(
        task + kind
        for task in ("Binary", "Multiclass", "Multilabel")
        for kind in ("F1Score", "JaccardIndex", "ROC")
    ),
    *SUMS,
]
SCORES = torch.tensor([[0.1, 0.7, 0.2], [0.8, 0.1, 0.1], [0.2, 0.2, 0.6]])


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def never_waiting(request, monkeypatch):
    """Gives a context manager inside which the host must not wait for the device."""

    @contextmanager
    def on_the_fake():
        gpu.syncs.clear()
        yield
        assert not gpu.syncs

    @contextmanager
    def on_the_real():
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")
        assert not [one for one in warned if "called a synchronizing" in str(one.message)]

    if request.param == "real":
        yield on_the_real
        return
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with fake_cuda() as gpu:
        yield on_the_fake


@pytest.mark.parametrize("name", NAMES)
def test_the_rules_give_torchmetrics_states_without_looking_at_the_values(name, monkeypatch, taken):
    monkeypatch.setattr(rule, "totals_for", lambda device: totals.TensorTotals)
    for seed in range(4):
        play(name, seed, odd=False)
    assert set(taken) == {True}


@pytest.mark.parametrize("name", NAMES)
def test_update_never_waits(name, never_waiting, taken):
    rng = random.Random(name)
    case = draw_case(name, rng)
    fused, plain = mb.fuse(case.make().to("cuda"), strict=True), case.make().to("cuda")
    for _ in range(3):
        batch = [one.to("cuda") for one in draw_batch(case, rng, odd=False)]
        with never_waiting():
            fused.update(*batch)
        plain.update(*batch)
    assert taken == [True] * 3
    states = ({key: state.cpu() for key, state in one.metric_state.items()} for one in (fused, plain))
    assert_same(*states, rounding=1e-5)


def test_a_driver_that_does_not_load_leaves_tensor_code(monkeypatch):
    def find_gpu(device):
        raise RuntimeError("libcuda.so.1 was not found")

    monkeypatch.setattr(totals.driver, "find_gpu", find_gpu)
    with fake_cuda():
        assert "fused by tensor code" in repr(mb.fuse(classes.BinaryRecall().to("cuda"), strict=True))


def test_to_picks_the_new_devices_kernel(never_waiting, taken):
    model = mb.fuse(torch.nn.Sequential(classes.MulticlassF1Score(3)))
    for device in ("cuda", "cpu"):
        assert "fused by" in repr(model.to(device))
        assert ("custom-cpu" in repr(model)) == (device == "cpu")
        model[0].update(SCORES.to(device), torch.tensor([1, 0, 0]).to(device))
    assert (model[0].tp.tolist(), taken) == ([2, 2, 0], [True, True])


@pytest.mark.parametrize(
    ("make", "preds", "target"),
    [
        (lambda: classes.MulticlassF1Score(3), SCORES, [1, 0, 3]),
        (lambda: classes.MulticlassJaccardIndex(3), torch.tensor([1, 7, 0]), [1, 0, 2]),
        (lambda: classes.MulticlassAUROC(3, thresholds=5), SCORES, [1, -1, 2]),
        (lambda: classes.BinaryAccuracy(), SCORES[0], [1, 0, 2]),
        (lambda: classes.BinaryAccuracy(), torch.tensor([1, 2, 0]), [1, 0, 1]),
    ],
)
@pytest.mark.parametrize("between", [lambda one: one, copy.deepcopy, lambda one: one.cpu()])
@pytest.mark.filterwarnings("ignore:.*(samples|before the)")
def test_a_bad_label_is_reported_once_by_the_next_compute(make, preds, target, between, never_waiting):
    metric = mb.fuse(make()).to("cuda")
    batch = preds.to("cuda"), torch.tensor(target).to("cuda")
    with never_waiting():
        metric.update(*batch)
    metric.reset()
    metric = between(metric)
    with pytest.raises(RuntimeError, match=r"an earlier update\(\) was given labels that are out of range"):
        metric.compute()
    metric.compute()


def test_a_member_that_shares_anothers_states_reports_its_bad_label(never_waiting):
    both = mb.fuse(MetricCollection([classes.MulticlassF1Score(3), classes.MulticlassRecall(3)])).to("cuda")
    for target in ([1, 0, 2], [1, 0, 9]):
        both.update(SCORES.to("cuda"), torch.tensor(target).to("cuda"))
    with pytest.raises(RuntimeError, match="out of range"):
        both["MulticlassRecall"].compute()


@pytest.mark.parametrize(
    ("make", "preds"),
    [
        (lambda: classes.MulticlassAccuracy(3, average="micro"), SCORES),
        (lambda: classes.BinaryStatScores(validate_args=False), SCORES[0]),
    ],
)
def test_a_bad_label_that_torchmetrics_takes_is_no_error(make, preds, never_waiting):
    fused, plain = mb.fuse(make()).to("cuda"), make().to("cuda")
    for metric in (fused, plain):
        metric.update(preds.to("cuda"), torch.tensor([1, -100, 5]).to("cuda"))
    assert_same(fused.compute().cpu(), plain.compute().cpu())
