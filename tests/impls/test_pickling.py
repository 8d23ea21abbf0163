"""A pickled metric holds what it is, its context, its values and a user's attributes, and no more."""

import copy
import io
import pickle
import pickletools
import threading

import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls import kernels_of
from tests.impls.shards import CLASSES, CPU, ON_A_CPU, build, draw, feed, mismatch, resolve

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
    """The classes and functions of metricbench that its pickle names. Protocol 2 spells each one out."""
    named = (name for op, name, _ in pickletools.genops(pickle.dumps(metric, 2)) if op.name == "GLOBAL")
    return {name.replace(" ", ".") for name in named if name.startswith("metricbench")}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_shipped_metrics_pickle_names_only_what_is_public(name):
    impls = [*ON_A_CPU, "module", *(["custom-cpu"] if kernels_of(name) else [])]
    for impl in impls:
        metric = feed(mb.create(name, impl, **given(name)), draw(name, 5), [0, 5])
        assert names_in(metric) == {"metricbench.restore", "metricbench.Context"}, impl


@pytest.mark.parametrize(
    ("name", "impl"),
    [("top_k_accuracy", "torchmetrics"), ("accuracy", "torcheval"), ("psnr", "torch-compile")],
)
def test_so_does_that_of_a_librarys_metric_or_a_compiled_one(name, impl):
    pytest.importorskip("torcheval")
    metric = mb.create(name, impl, **given(name))
    metric.label = "validation"
    assert names_in(metric) == {"metricbench.restore", "metricbench.Context"}
    assert pickle.loads(pickle.dumps(metric)).label == "validation"


@pytest.mark.parametrize(
    ("name", "impl", "params"),
    [
        ("psnr", "torchmetrics", {}),
        ("psnr", "torcheval", {}),
        ("binary_f1", "torcheval", {}),
        ("binned_roc_auc", "torcheval", {}),
        ("binned_average_precision", "torcheval", {}),
        ("binary_accuracy", "ignite", {}),
        ("multilabel_recall", "ignite", {"average": "weighted"}),
        ("cohen_kappa", "ignite-matrix", {}),
        ("perplexity", "ignite", {}),
        ("top_k_accuracy", "torchmetrics-fused", {}),
        ("collection", "torchmetrics-fused", {}),
        ("mse", "torchmetrics-fused", {}),
    ],
)
def test_a_librarys_metric_names_no_helper_of_its_adapter_and_goes_on(name, impl, params):
    pytest.importorskip("torcheval")
    sizes = {key: value for key, value in resolve(name).items() if key in ("num_classes", "num_labels")}
    rows = draw(name, 40)
    metric = feed(mb.create(name, impl, **sizes, **params), rows, [0, 20])
    assert names_in(metric) <= {"metricbench.restore", "metricbench.Context"}
    loaded = pickle.loads(pickle.dumps(metric))
    assert ("fused" in repr(loaded)) == (impl == "torchmetrics-fused")
    torch.testing.assert_close(feed(loaded, rows, [20, 40]).compute(), feed(metric, rows, [20, 40]).compute())


@pytest.mark.parametrize(
    "helper", ["ignite_binary _decide", "ignite_classification _to_labels", "ignite_values _by_token"]
)
def test_an_older_pickle_that_names_a_helper_still_loads(helper):
    module, name = helper.split()
    assert callable(pickle.loads(f"cmetricbench.impls.libraries.{module}\n{name}\n.".encode()))


@pytest.mark.parametrize("kind", [Largest, RestoresItself, DropsItsLock])
def test_so_does_that_of_a_users_metric_however_it_pickles_itself(kind):
    names = names_in(kind(mb.Context(device=CPU, params=resolve("psnr"))))
    assert names - {"metricbench.StatefulMetric"} == {"metricbench.State", "metricbench.Context"}


@pytest.mark.parametrize("impl", ["cpu-tensor", "module"])
def test_a_pickle_never_loads_a_users_code_of_the_same_names(impl):
    metric = mb.create("mae", impl)
    metric.update(torch.tensor([3.0]), torch.tensor([1.0]))
    saved = pickle.dumps(metric)
    mb.metric("mae", inputs="regression")(lambda preds, target: 0)
    mb.implementation("mae", name=impl)(Largest)
    assert (type(mb.create("mae", impl)), pickle.loads(saved).compute()) == (Largest, 2)


def given(name):
    return {"num_classes": CLASSES} if DEFINITIONS[name].kind.has_classes else {}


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
