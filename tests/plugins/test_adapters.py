"""Users' library objects are taken as they are."""

import pytest
import torch
import torcheval.metrics
import torchmetrics
from ignite.metrics import Accuracy, MeanAbsoluteError, MetricGroup, MetricsLambda
from ignite.metrics.regression import ManhattanDistance

import metricbench as mb
from metricbench.plugins.adapters import adapt
from metricbench.plugins.building import context

CPU = torch.device("cpu")
PREDS, TARGET = torch.tensor([1.0, 5.0]), torch.tensor([2.0, 2.0])


def result(made, *inputs):
    metric = adapt(made, mb.Context(device=CPU))
    metric.update(*(inputs or (PREDS, TARGET)))
    metric.reset()
    metric.update(*(inputs or (PREDS, TARGET)))
    return metric.compute()


def test_an_ignite_metric_named_twice_sees_each_batch_once():
    total = ManhattanDistance()
    assert result(total + total) == 8
    assert result(MetricsLambda(dict, once=total, twice=total * 2)) == {"once": 4, "twice": 8}
    assert result({"once": total, "twice": total * 2}) == {"once": 4, "twice": 8}


def test_ignites_output_transform_applies_as_under_an_engine():
    thresholded = Accuracy(output_transform=lambda output: (output[0].round(), output[1]))
    inputs = torch.tensor([0.2, 0.9]), torch.tensor([1, 1])
    assert result(thresholded, *inputs) == 0.5
    assert result(MetricGroup({"accuracy": thresholded}), *inputs) == {"accuracy": 0.5}


def test_torchevals_weights_may_be_positional():
    assert result(torcheval.metrics.Sum()) == 12


def test_a_metric_collection_needs_no_adapter():
    collection = torchmetrics.MetricCollection({"mae": torchmetrics.MeanAbsoluteError()})
    assert adapt(collection, mb.Context(device=CPU)) is collection


def test_a_dictionary_may_mix_libraries():
    members = {"a": MeanAbsoluteError(), "b": torchmetrics.MeanAbsoluteError(), "c": torcheval.metrics.Mean()}
    assert result(members) == {"a": 2, "b": 2, "c": 3}


def merged(rank):
    members = {"mse": torcheval.metrics.MeanSquaredError(), "sum": torcheval.metrics.Sum()}
    metric = adapt(members, context(rank.device, {}))
    metric.update(torch.tensor([1.0 + 4 * rank.index]), torch.tensor([2.0]))
    return {name: float(value) for name, value in metric.compute().items()}


def test_a_dictionary_of_torcheval_metrics_is_merged_across_ranks(launcher):
    assert launcher.run(2, merged) == [{"mse": 5, "sum": 12}] * 2


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (None, r"returned None, which lacks reset\(\), update\(\), compute\(\)"),
        ({}, "lacks reset"),
        (Accuracy, "an instance"),
    ],
)
def test_anything_else_is_refused(made, message):
    with pytest.raises(TypeError, match=message):
        adapt(made, mb.Context(device=CPU))
