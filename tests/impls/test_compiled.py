"""`torch-compile`. Generating code takes seconds a metric, so all but one are only traced."""

import pickle
import time
from functools import partial

import numpy as np
import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls.metrics import METRICS
from metricbench.impls.placements import compiled
from metricbench.inputs.tensors import draw_batch, to_numpy
from metricbench.judge.values import value_of
from tests.catalog.cases import parameters
from tests.records import make_case
from tests.timing.cases import verify_alone


@pytest.fixture
def only_traced(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    monkeypatch.setattr(compiled, "_compiled", compiled._compiled.__wrapped__)


@pytest.mark.parametrize("name", [name for name, entry in METRICS.items() if entry.fused])
def test_an_update_is_one_graph_that_gives_the_right_value(name, only_traced):
    definition = DEFINITIONS[name]
    params = parameters(name, **dict.fromkeys({"ignore_index"} & set(definition.optional), 255))
    shape = (50, *definition.usual_shape)
    batch = draw_batch(definition.kind, np.random.default_rng(0), shape, params, "float32", "cpu")
    metric = mb.create(name, "torch-compile", **params)
    metric.update(*(one[25:] for one in batch))
    metric.reset()
    metric.update(*(one[:25] for one in batch))
    metric = pickle.loads(pickle.dumps(metric))
    metric.update(*(one[25:] for one in batch))
    assert definition.expect(to_numpy(batch), params, "float32").compare(value_of(metric.compute())).passed


def test_generated_code_is_verified_under_a_timeout_shorter_than_its_compilation(launcher):
    case = make_case("perplexity", ["torch-compile"], num_classes=11, shape="5", world_size=1, batch_size=3)
    (verdict,) = verify_alone(launcher.replace(timeout=3), [case], case.contenders[0]).verdicts
    assert (verdict.status, verdict.reason) == ("pass", "")


def compile_slowly(rank):
    def backend(graph, inputs):
        time.sleep(3)
        return graph

    return int(torch.compile(torch.neg, backend=backend)(torch.ones(())))


def test_compiling_is_no_hang(launcher):
    assert launcher.replace(timeout=1.5).run(1, compile_slowly) == [-1]
