"""The public API for declared state, in one process."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import tensor

import metricbench as mb
from tests.impls.shards import CPU, ON_A_CPU, build, draw, feed, mismatch

CTX = mb.Context(device=CPU)


class Plain(mb.StatefulMetric):
    def update(self, values):
        self.add(**values)

    def finish(self, state):
        return dict(state)


def declare(**states):
    return Plain(CTX, states)


@pytest.mark.parametrize(
    ("state", "dtype", "value"),
    [
        (mb.State(0), torch.int64, 0),
        (mb.State(0.1), torch.float64, 0.1),
        (mb.State(1, dtype=torch.float16), torch.float16, 1.0),
        (mb.State(np.ones((1, 2), np.int32)), torch.int32, [[1, 1]]),
        (mb.State(torch.ones(2, requires_grad=True)), torch.float32, [1.0, 1.0]),
        (mb.State([], dtype=torch.int8, reduce="concat"), torch.int8, []),
    ],
)
def test_a_state_starts_as_declared(state, dtype, value):
    result = declare(x=state).compute()["x"]
    assert (result.dtype, result.tolist()) == (dtype, value)


@pytest.mark.parametrize(
    ("initial", "options", "message"),
    [
        (0, {"reduce": "cat"}, "no reduction 'cat'"),
        (0, {"reduce": None}, "no reduction None"),
        (torch.zeros(2), {"reduce": "concat"}, "initial value would be mistaken for rows"),
        ([], {}, 'rows cannot be reduced by "sum"'),
        (0, {"reduce": "mean"}, "cannot hold a mean"),
        (False, {}, "cannot hold a sum"),
        (0, {"dtype": "int64"}, "cannot hold dtype"),
        (1j, {}, "cannot hold dtype"),
        (0.5, {"dtype": torch.int64}, "cannot hold 0.5"),
        (-np.inf, {"dtype": torch.int64, "reduce": "max"}, "cannot hold -inf"),
        (None, {}, "cannot start from None"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(initial, options, message):
    with pytest.raises(mb.UsageError, match=message):
        mb.State(initial, **options)


def test_add_follows_each_reduction_and_reset_goes_back_in_place():
    metric = declare(
        total=mb.State(0.0),
        low=mb.State(np.inf, reduce="min"),
        high=mb.State(-9, reduce="max"),
        product=mb.State(1, reduce=torch.mul),
        seen=mb.State([], reduce="concat"),
        distinct=mb.State([], reduce=lambda a, b: torch.cat([a, b]).unique()),
    )
    address, start = metric.state["low"].data_ptr(), {name: x.tolist() for name, x in metric.state.items()}
    for value in (3, 2, 3):
        metric.update(dict.fromkeys(metric.state, value))
    assert {name: x.tolist() for name, x in metric.compute().items()} == {
        "total": 8.0,
        "low": 2.0,
        "high": 3,
        "product": 18,
        "seen": [3, 2, 3],
        "distinct": [2, 3],
    }
    metric.reset()
    assert {name: x.tolist() for name, x in metric.compute().items()} == start
    assert metric.state["low"].data_ptr() == address


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cuont": 1}, 'no state "cuont". The declared ones are: total, count, seen'),
        ({"count": 0.5}, "cannot take torch.float64 without loss"),
        ({"count": tensor([1, 2])}, r"has shape \(\), but the value has shape \(2,\)"),
        ({"count": "3"}, "cannot take '3'"),
        ({"seen": torch.ones(1, 3)}, r"shape \(3,\) after rows of shape \(2,\)"),
        ({"seen": torch.ones([1] * 9)}, "at most 8 dimensions"),
    ],
)
def test_a_refused_add_changes_no_state(values, message):
    metric = declare(total=mb.State(0.0), count=mb.State(0), seen=mb.State([], reduce="concat"))
    metric.add(seen=torch.ones(1, 2))
    with pytest.raises(mb.UsageError, match=message):
        metric.add(total=1.0, **values)
    assert metric.state["total"] == 0


def test_no_way_of_writing_a_state_keeps_the_callers_tensor_or_graph():
    metric = declare(a=mb.State(0.0), b=mb.State(0.0), c=mb.State(0.0), d=mb.State([], reduce="concat"))
    leaf = torch.ones(2, dtype=torch.float64, requires_grad=True)
    metric.state["a"] += leaf.sum()
    metric.state["b"].add_(leaf.sum())
    metric.state["c"] = leaf.sum()
    metric.state["d"] = leaf
    leaf.detach().zero_()
    alive = weakref.ref(leaf)
    del leaf
    assert alive() is None
    assert [x.tolist() for x in metric.compute().values()] == [2.0, 2.0, 2.0, [1.0, 1.0]]


def test_mistakes_in_a_subclass_are_named():
    with pytest.raises(mb.UsageError, match="declare states by name"):
        Plain(CTX, {"rows": 0})
    with pytest.raises(mb.UsageError, match='no sync strategy "fast"'):
        Plain(mb.Context(device=CPU, sync="fast"), {})
    with pytest.raises(NotImplementedError, match="must define finish"):
        mb.StatefulMetric(CTX, {}).compute()


def test_a_factor_that_appears_twice_sees_each_batch_once():
    distance = build("manhattan_distance")
    product = distance * build("max_absolute_error", "python-float") * distance
    product.update(tensor([1.0, 2.0]), tensor([0.0, 0.0]))
    assert product.compute() == 3 * 2 * 3


@pytest.mark.parametrize("placement", ON_A_CPU)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
@pytest.mark.parametrize("name", ["accuracy", "precision_times_recall", "r2", "worst_examples"])
def test_a_copy_goes_on_by_itself(name, duplicate, placement):
    rows = draw(name, 40)
    original = feed(build(name, placement), rows, [0, 20])
    assert not mismatch(name, feed(duplicate(original), rows, [20, 40]).compute(), rows)
    assert not mismatch(name, original.compute(), [column[:20] for column in rows])
