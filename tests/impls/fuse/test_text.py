"""Fused metrics of sentences have exactly the states, values and errors of plain ones."""

import pickle

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection, text
from torchmetrics.functional.text import cer, helper, mer, wer, wil, wip

import metricbench as mb
from metricbench.impls.fuse import text as rules
from metricbench.inputs import input_kind

CLASSES = [
    text.WordErrorRate,
    text.CharErrorRate,
    text.MatchErrorRate,
    text.WordInfoLost,
    text.WordInfoPreserved,
]
each_class = pytest.mark.parametrize("kind", CLASSES)


def hard_batches():
    kind, rng = input_kind("sentences"), np.random.default_rng(0)
    for name, changes in kind.perturbations().items():
        if name != "long-rows":
            yield from (change(*kind.draw_shard(rng, 8, {}, 0.5)) for change in changes)
    yield from (kind.draw_shard(rng, 400, {}, 0.5), ("a cat", "the cat"), (("a b",), "a"), ([], []))


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def compared(monkeypatch):
    """Lists the pairs of sentences that torchmetrics itself compares."""
    pairs = []
    for module in (cer, mer, wer, wil, wip):
        monkeypatch.setattr(
            module, "_edit_distance", lambda *two: pairs.append(two) or helper._edit_distance(*two)
        )
    return pairs


@each_class
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_updates_and_forwards_give_the_very_same_numbers(kind, dtype, compared):
    plain, fused = kind().set_dtype(dtype), mb.fuse(kind().set_dtype(dtype), strict=True)
    fused = pickle.loads(pickle.dumps(fused))
    assert "fused by rapidfuzz" in repr(fused)
    for index, (preds, target) in enumerate(hard_batches()):
        call = "forward" if index % 2 else "update"
        expected = getattr(plain, call)(preds, target)
        compared.clear()
        assert_same(getattr(fused, call)(preds, target=target), expected)
        assert compared == []
        assert_same(fused.metric_state, plain.metric_state)
    assert_same(fused.compute(), plain.compute())


@each_class
def test_other_inputs_get_what_torchmetrics_makes_of_them(kind):
    class Folding(str):
        def split(self):
            return self.lower().split()

    def outcome(metric, batch):
        try:
            metric.update(*batch())
        except Exception as error:
            return repr(error)
        return metric.compute().item()

    for batch in (
        lambda: (["a b", "c"], ["a c"]),
        lambda: (iter(["a b"]), ["a c"]),
        lambda: ([Folding("A b")], ["a c"]),
        lambda: ([["a", "b"]], [["a", "c"]]),
        lambda: ([None], ["a"]),
    ):
        assert outcome(mb.fuse(kind(), strict=True), batch) == outcome(kind(), batch)


def test_a_batch_whose_sums_torchmetrics_would_round_is_handed_back(monkeypatch, compared):
    fused = mb.fuse(text.CharErrorRate(), strict=True)
    monkeypatch.setitem(rules._EXACT_UP_TO, torch.float32, 4)
    compared.clear()
    fused.update("abc", "abd")
    assert (len(compared), fused.errors, fused.total) == (1, 1, 3)


def test_a_collection_has_the_same_values():
    plain, fused = (MetricCollection([kind() for kind in CLASSES]) for _ in range(2))
    mb.fuse(fused, strict=True)
    for batch in ((["a b c", "d"], ["a c", "d e f"]), (["x"], ["x y"])):
        plain.update(*batch)
        fused.update(*batch)
    assert_same(fused.compute(), plain.compute())


def test_a_torchmetrics_that_counts_in_another_way_is_left_alone(monkeypatch):
    monkeypatch.setattr(
        wer, "_edit_distance", lambda *two: helper._edit_distance(*([w.lower() for w in one] for one in two))
    )
    with pytest.raises(mb.Unsupported, match="its errors differs"):
        mb.fuse(text.WordErrorRate(), strict=True)
