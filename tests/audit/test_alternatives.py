"""Which catalogue implementation an audit names for a script's metric. The clock is a stand-in."""

from functools import partial

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from metricbench import Context
from metricbench.audit import alternatives
from tests.audit.scripts.data import CLASSES, FEATURES, LABELS, model

ACCURACY = partial(MulticlassAccuracy, CLASSES, average="micro")
ORDINARY = [(model(FEATURES), LABELS)]
PERFECT = [(model(FEATURES), model(FEATURES).argmax(1))]


@pytest.fixture
def named(monkeypatch):
    def name(make, batches, gain=2.0):
        monkeypatch.setattr(alternatives, "_gains", lambda *_: [gain, 9.0, 9.0])
        return alternatives.faster_alternative(make, batches, Context(device=torch.device("cpu")), False)

    return name


def test_a_gain_within_the_noise_is_not_called_faster(named):
    assert named(ACCURACY, ORDINARY).startswith("mb.create('accuracy', ")
    assert named(ACCURACY, ORDINARY, gain=1.1) == ""


def test_one_disturbed_round_does_not_decide_between_two_that_are_faster(monkeypatch):
    gains = iter([[2.0, 30.0, 30.0], [5.0, 5.0, 5.0]])
    monkeypatch.setattr(alternatives, "_gains", lambda *_: next(gains))
    text = alternatives.faster_alternative(ACCURACY, ORDINARY, Context(device=torch.device("cpu")), False)
    assert "'custom-cpu'" in text
    assert "at least 2" in text


def test_batches_on_which_many_metrics_agree_do_not_decide(named):
    text = named(partial(MulticlassF1Score, CLASSES, average="weighted"), PERFECT)
    assert text.startswith("mb.create('f1', ")
    assert "average='weighted'" in text


def test_nothing_is_named_for_a_metric_that_the_catalogue_lacks(named):
    assert named(partial(MulticlassF1Score, CLASSES, top_k=2), PERFECT) == ""


def test_each_part_of_a_collection_has_its_own(named):
    text = named(
        lambda: MetricCollection({"top": ACCURACY(top_k=2), "f": MulticlassF1Score(CLASSES)}), ORDINARY
    )
    assert all(
        part in text for part in ("top alone: mb.create('top_k_accuracy'", "k=2", "f alone: mb.create('f1'")
    )
