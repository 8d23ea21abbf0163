"""Assigning to a parameter of a shipped implementation takes effect or raises. It is never ignored."""

import copy
import pickle

import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.plugins import registry
from tests.impls.shards import CLASSES, draw, feed, mismatch, resolve

OTHER_VALUES = {
    "average": "micro",
    "bins": 3,
    "border": "reflect",
    "data_range": 2.0,
    "ignore_index": 2,
    "k": 2,
    "num_classes": CLASSES + 1,
    "num_labels": CLASSES + 1,
    "threshold": 0.9,
    "thresholds": 3,
}


def parameters_of(name):
    return [*resolve(name), *DEFINITIONS[name].optional]


def is_a_librarys(impl):
    return impl.startswith(("torchmetrics", "ignite", "torcheval"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in DEFINITIONS if parameters_of(name)])
def test_every_parameter_of_every_implementation(name):
    rows = draw(name, 60)
    for entry in registry.implementations():
        if entry.metric != name or "cpu" not in entry.devices:
            continue
        for parameter in parameters_of(name):
            try:
                metric = mb.create(name, entry.name, **resolve(name))
            except mb.Unsupported:
                break
            if is_a_librarys(entry.name) and parameter in dir(metric):
                assert_the_library_reads_it(name, metric, parameter, rows)
                continue
            with pytest.raises(mb.UsageError, match=f"Create another metric with {parameter}="):
                setattr(metric, parameter, OTHER_VALUES[parameter])


def assert_the_library_reads_it(name, metric, parameter, rows):
    if parameter in ("num_classes", "num_labels", "ignore_index"):  # These rows would not show the change.
        return
    if name == "multiclass_roc_auc":  # It has no micro average.
        return
    try:
        setattr(metric, parameter, OTHER_VALUES[parameter])
        value = feed(metric, rows, [0, 60]).compute()
    except TypeError:  # The library takes only a tensor there.
        assert parameter in ("thresholds", "data_range")
        return
    params = {parameter: OTHER_VALUES[parameter]} | ({"border": "reflect"} if name == "ssim" else {})
    assert not mismatch(name, value, rows, 1e-5, **params), (metric, parameter)


@pytest.mark.parametrize("impl", ["module", "custom-cpu", "python-float"])
def test_a_refused_setting_changes_nothing_and_can_be_read(impl):
    metric = mb.create("binary_recall", impl, threshold=0.25)
    with pytest.raises(mb.UsageError, match=r"threshold is 0\.25, and cannot be changed"):
        metric.threshold = 0.9
    metric.threshold = 0.25
    metric.update(torch.tensor([0.1, 0.5]), torch.tensor([1, 1]))
    assert (metric.threshold, metric.ignore_index, metric.compute()) == (0.25, None, 0.5)


@pytest.mark.parametrize("impl", ["module", "custom-cpu", "torchmetrics"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_a_copy_goes_on_counting_and_refusing(impl, duplicate):
    rows = draw("top_k_accuracy", 40)
    metric = duplicate(feed(mb.create("top_k_accuracy", impl, num_classes=CLASSES), rows, [0, 20]))
    with pytest.raises(mb.UsageError, match="cannot be changed"):
        metric.k = 2
    assert not mismatch("top_k_accuracy", feed(metric, rows, [20, 40]).compute(), rows)


def test_torchmetrics_names_and_the_group_are_settings_too():
    for metric, name in (
        (mb.module("top_k_accuracy", num_classes=CLASSES), "top_k"),
        (mb.module("calibration_error", num_classes=CLASSES), "n_bins"),
        (mb.create("mae", "cpu-tensor"), "group"),
    ):
        with pytest.raises(mb.UsageError, match="cannot be changed"):
            setattr(metric, name, 2)


def test_a_copy_of_an_adapted_metric_does_so_too():
    rows = draw("top_k_accuracy", 40)
    original = feed(mb.create("top_k_accuracy", "ignite", num_classes=CLASSES), rows, [0, 20])
    metric = copy.deepcopy(original)
    with pytest.raises(mb.UsageError, match="cannot be changed"):
        metric.k = 2
    assert not mismatch("top_k_accuracy", feed(metric, rows, [20, 40]).compute(), rows)
    assert not mismatch("top_k_accuracy", original.compute(), [column[:20] for column in rows])
