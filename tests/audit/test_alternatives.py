"""Which of the catalogue's metrics an audit sets beside a script's."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score
from torchmetrics.text import CharErrorRate, MatchErrorRate, WordErrorRate

import metricbench as mb
from metricbench import Context
from metricbench.audit import alternatives
from metricbench.plugins import registry
from tests.audit.scripts.data import CLASSES, FEATURES, LABELS, model

ACCURACY = partial(MulticlassAccuracy, CLASSES, average="micro")
ORDINARY = [(model(FEATURES), LABELS)]
PERFECT = [(model(FEATURES), model(FEATURES).argmax(1))]


def matches(make, batches):
    return alternatives.find_matches(make, batches, Context(device=torch.device("cpu")))


def test_batches_on_which_many_metrics_agree_do_not_decide():
    (match,) = matches(partial(MulticlassF1Score, CLASSES, average="weighted"), PERFECT).values()
    assert (match.metric, match.params["average"]) == ("f1", "weighted")


def test_nothing_is_named_for_a_metric_that_the_catalogue_lacks():
    lacking = partial(MulticlassF1Score, CLASSES, top_k=2)
    assert matches(lacking, PERFECT) == {}
    assert matches(lambda: MetricCollection([ACCURACY(), lacking()]), PERFECT) == {}


def test_each_member_of_a_collection_has_its_own_match():
    members = {"top": ACCURACY(top_k=2), "f": MulticlassF1Score(CLASSES)}
    found = matches(MetricCollection(members, prefix="val_").clone, ORDINARY)
    assert {key: one.metric for key, one in found.items()} == {"val_top": "top_k_accuracy", "val_f": "f1"}
    assert found["val_top"].params["k"] == 2


def test_the_plug_in_says_how_to_build_each_alternative_and_which_one_fusing_runs(monkeypatch):
    monkeypatch.setattr(registry.REGISTRY, "implementations", {})
    found = {"Top1": {"": alternatives.Match("accuracy", {"num_classes": CLASSES})}}
    source = alternatives.plugin_source(SimpleNamespace(device="cpu"), found)
    exec(source + alternatives.fused_source("Top1", "top1"), {"__name__": "catalogue"})
    added = {name: one for (_, name), one in registry.REGISTRY.implementations.items()}
    assert {"custom-cpu", "cpu-tensor"} <= set(added["torchmetrics-fused"].variant_of) <= added.keys()
    metric = eval(added["cpu-tensor"].usage.replace("{device}", "'cpu'"), {"mb": mb})
    metric.update(*ORDINARY[0])
    assert float(metric.compute()) == pytest.approx(float(ACCURACY()(*ORDINARY[0])))


def test_error_rates_are_recognised_in_any_form_of_batch():
    batches = [(["the cat sat", "a"], ["the cat sits", "a"]), ("a dog", "the dog ran")]
    assert matches(WordErrorRate, batches)[""].metric == "wer"
    assert matches(CharErrorRate, batches)[""].metric == "cer"
    assert matches(MatchErrorRate, batches) == {}  # It has the same value on these, but not on drawn rows.
    assert alternatives.can_be_fused(WordErrorRate())
