"""A pickled metric holds what it is, its context, its values and a user's attributes, and no more."""

import copy
import io
import pickle
import threading

import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from tests.impls.shards import CPU, ON_A_CPU, build, draw, feed, mismatch

CTX = mb.Context(device=CPU)
DUPLICATES = [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))]


class Largest(mb.StatefulMetric):
    def __init__(self, ctx):
        super().__init__(ctx, {"top": mb.State([], reduce=self.keep), "rows": mb.State(0)})
        self.k = 2

    def keep(self, first, second):
        return torch.cat([first, second]).topk(self.k).values

    def update(self, values):
        self.add(top=values, rows=len(values))

    def finish(self, state):
        return state["top"].tolist(), int(state["rows"])


class RestoresItself(Largest):
    def __setstate__(self, attributes):
        vars(self).update(attributes)


class DropsItsLock(Largest):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.lock = threading.Lock()

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}


def names_in(metric):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("metricbench"):
                names.add(name)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(metric))).load()
    return names


def test_a_pickle_names_no_inner_part():
    assert names_in(build("r2")) == {"TensorMetric", "Context"}
    assert names_in(build("precision_times_recall", "python-float")) == {"Product", "PythonMetric", "Context"}
    assert names_in(Largest(CTX)) == {"State", "Context"}


def test_a_large_state_is_pickled_once():
    assert len(pickle.dumps(build("confusion_matrix", num_classes=300))) == pytest.approx(720_000, rel=0.01)


@pytest.mark.parametrize("placement", ON_A_CPU)
@pytest.mark.parametrize("seen", [0, 20])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_metric_goes_on_with_its_values_and_attributes(name, seen, placement):
    rows = draw(name, 40)
    metric = feed(build(name, placement), rows, [0, seen])
    metric.label = "validation"
    loaded = pickle.loads(pickle.dumps(metric))
    assert (loaded.label, loaded.ctx) == ("validation", metric.ctx)
    assert not mismatch(name, feed(loaded, rows, [seen, 40]).compute(), rows)


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("kind", [Largest, RestoresItself, DropsItsLock])
def test_a_users_metric_goes_on_however_it_pickles_itself(kind, duplicate):
    original = kind(CTX)
    original.update(torch.tensor([1.0, 5.0]))
    other = duplicate(original)
    other.k = 3
    other.update(torch.tensor([3.0, 7.0]))
    assert (original.compute(), other.compute()) == (([1, 5], 2), ([7, 5, 3], 4))


def test_a_product_keeps_its_gather_function_and_its_repeated_factor():
    distance = build("manhattan_distance", sync="per-state-gather")
    product = distance * distance
    product.gather = lambda tensor, group: [tensor, tensor]
    other = copy.deepcopy(product)
    other.update(torch.tensor([3.0]), torch.tensor([0.0]))
    assert other.compute() == 36


@pytest.mark.parametrize("make", [lambda: build("r2"), lambda: Largest(CTX)], ids=["shipped", "own"])
def test_states_follow_map_location(make):
    saved = io.BytesIO()
    torch.save(make(), saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), map_location="meta", weights_only=False)
    assert {one.device.type for one in loaded.state.values()} == {loaded.state.device.type} == {"meta"}
