"""A compute rule replaces the body of `compute()`, and leaves the cache and the sync to torchmetrics."""

import copy
import pickle
import warnings

import pytest
import torch
import torchmetrics
from torchmetrics.utilities.data import dim_zero_cat

import metricbench as mb
from metricbench.impls.fuse import metric
from metricbench.impls.fuse.rule import ComputeRule
from tests.impls.test_pickling import names_in

from .cases import assert_same, assert_same_object, outcome

BATCH = torch.tensor([[1.0, 2.0], [3.0, 1.0]]), torch.tensor([[2.0, 1.0], [1.0, 1.0]])


class CosineSimilarity(ComputeRule):
    """A rule for a class with list states, whose `update()` has no rule. It takes only the sum."""

    settings = ("reduction",)
    calls = 0

    def __init__(self, metric, device):
        super().__init__(metric, device)
        if metric.reduction != "sum":
            raise mb.Unsupported("it takes no sum")
        self.description = "fused by a test"

    def compute(self, attributes):
        CosineSimilarity.calls += 1
        preds, target = (dim_zero_cat(attributes[name]) for name in ("preds", "target"))
        return None if len(preds) > 8 else torch.cosine_similarity(preds, target).sum()

    def examples(self, generator):
        yield [BATCH, BATCH]


@pytest.fixture(autouse=True)
def _with_the_rule(monkeypatch):
    monkeypatch.setattr(metric, "COMPUTE_RULES", (CosineSimilarity,))


def fused_and_plain(**options):
    fused = mb.fuse(torchmetrics.CosineSimilarity(**options), strict=True)
    CosineSimilarity.calls = 0
    return fused, torchmetrics.CosineSimilarity(**options)


@pytest.mark.parametrize(
    "options",
    [{}, {"dist_sync_fn": lambda state, group: [state, state + 1], "distributed_available_fn": lambda: True}],
)
def test_values_errors_the_cache_and_the_sync_are_torchmetrics(options):
    fused, plain = fused_and_plain(**options)
    for call in ("update", "compute", "compute", "forward", *["update"] * 3, "compute", "reset", "compute"):
        inputs = BATCH if call in ("update", "forward") else ()
        assert_same(*(outcome(getattr(one, call), *inputs) for one in (fused, plain)), rounding=1e-6)
        assert_same_object(fused, plain)
    assert CosineSimilarity.calls == 4


def test_copies_stay_fused_and_a_changed_setting_is_followed():
    fused, plain = fused_and_plain()
    for one in (fused, plain):
        one.update(*BATCH)
    assert names_in(fused) == {"metricbench.restore"}
    for twin in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert repr(twin) == "CosineSimilarity(fused by a test)"
        assert_same(twin.compute(), plain.compute(), rounding=1e-6)
    assert CosineSimilarity.calls == 2
    fused.reduction = "mean"
    assert_same(fused.compute(), plain.compute() / 2)
    assert "not fused, because it takes no sum" in repr(fused)


def test_a_subclass_keeps_the_method_that_it_has_written():
    class OwnUpdate(torchmetrics.CosineSimilarity):
        def update(self, preds, target):
            super().update(preds, -target)

    class OwnCompute(torchmetrics.CosineSimilarity):
        def compute(self):
            return -super().compute()

    first, second = mb.fuse([OwnUpdate(), OwnCompute()])
    assert ("fused" in repr(first), "fused" in repr(second)) == (True, False)
    assert_same(first(*BATCH), second(*BATCH), rounding=1e-6)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda value: value + 1e-4, "value differs"),
        (torch.Tensor.double, "value differs"),
        (lambda value: warnings.warn("new", stacklevel=1) or value, "warnings differ"),
    ],
)
def test_a_torchmetrics_that_computes_otherwise_is_left_unfused(change, reason, monkeypatch):
    usual = torchmetrics.CosineSimilarity.compute
    monkeypatch.setattr(torchmetrics.CosineSimilarity, "compute", lambda self: change(usual(self)))
    with pytest.raises(mb.Unsupported, match=f"does not compute as the kernel does.* its {reason}"):
        mb.fuse(torchmetrics.CosineSimilarity(), strict=True)
