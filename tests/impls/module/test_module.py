"""`mb.module` in the places where a torchmetrics object stands. The scenarios hold it to the definitions."""

import copy
import io
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torchmetrics
from ignite.engine import Engine
from sklearn import metrics
from torchmetrics import wrappers

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.inputs.batch import concatenate
from metricbench.inputs.tensors import draw_batch, to_numpy
from metricbench.judge.values import value_of
from tests.catalog.cases import OF_TENSORS, parameters


def batches(name, count=3, rows=40, **params):
    definition, rng = DEFINITIONS[name], np.random.default_rng(0)
    shape, params = (rows, *definition.usual_shape), parameters(name, **params)
    return [draw_batch(definition.kind, rng, shape, params, "float32", "cpu") for _ in range(count)]


def assert_right(name, result, given, **params):
    rows = to_numpy(concatenate(list(map(tuple, given))))
    comparison = (
        DEFINITIONS[name].expect(rows, parameters(name, **params), "float32").compare(value_of(result))
    )
    assert comparison.passed, comparison.reason


def module(name, **params):
    return mb.module(name, **parameters(name, **params))


def through_a_file(one):
    torch.save(one, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_forward_copies_and_checkpoints_of_every_metric(name):
    metric, (first, second, third) = module(name), batches(name)
    assert isinstance(metric, torchmetrics.Metric)
    has_kernel = name in OF_TENSORS and name != "gmrae" and "examples" not in name
    assert ("custom-cpu kernel" in repr(metric)) == has_kernel
    assert_right(name, metric(*first), [first])
    assert_right(name, metric(*second), [second])
    metric.persistent(True)
    restored, merged = module(name), module(name)
    restored.load_state_dict(through_a_file(metric.state_dict()))
    merged.merge_state(metric)
    for other in (
        metric.clone(),
        pickle.loads(pickle.dumps(metric)),
        through_a_file(metric),
        restored,
        merged,
    ):
        other.update(*third)
        assert_right(name, other.compute(), [first, second, third])
    assert_right(name, metric.compute(), [first, second])


@pytest.mark.parametrize("name", DEFINITIONS)
def test_without_rows_the_value_is_nan_with_a_warning(name):
    with pytest.warns(UserWarning, match="found no rows"):
        result = module(name).compute()
    for one in result.values() if isinstance(result, dict) else [result]:
        assert one.isnan().all() if one.is_floating_point() else not one.any()


def test_a_batch_that_is_all_ignored_has_nan_as_its_value_and_changes_nothing():
    metric, (batch,) = module("iou", ignore_index=255, average="none"), batches("iou", 1)
    metric.update(*batch)
    assert metric(batch[0], torch.full_like(batch[1], 255)).isnan().tolist() == [True] * 7
    assert_right("iou", metric.compute(), [batch], average="none")


def test_it_falls_back_to_tensor_code_and_says_why(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr("metricbench.impls.kernels.cpu.instruction_set", lambda: "not built")
    metric, given = module("f1"), batches("f1")
    assert "tensor code (kernel unavailable: the C++ kernels need a compiler" in repr(metric)
    for batch in given:
        metric.update(*batch)
    assert_right("f1", metric.compute(), given)


def test_it_follows_a_model_to_a_device_but_not_to_a_type():
    model = torch.nn.ModuleDict({"mae": mb.module("mae")}).to(torch.bfloat16).half()
    for _ in range(3000):
        model.mae.update(torch.ones(1), torch.zeros(1))
    assert (model.to("cpu", torch.bfloat16).mae.compute(), model.mae.total) == (1, 3000)
    assert "on meta by tensor code" in repr(model.to("meta").mae)
    assert "on cpu by custom-cpu kernel" in repr(model.to_empty(device="cpu").mae)
    assert model.mae(torch.ones(2), torch.zeros(2)) == 1


def test_its_states_are_in_a_models_checkpoint_once_they_are_persistent():
    model = torch.nn.ModuleDict({"mae": mb.module("mae")})
    assert not model.state_dict()
    model.mae.persistent(True)
    assert list(model.state_dict()) == ["mae.total", "mae.rows"]


@pytest.mark.parametrize("groups", [True, [["Precision", "Recall", "F1"]]], ids=["found", "given"])
def test_a_collection_has_only_the_compute_groups_that_it_is_given(groups):
    names = ["precision", "recall", "f1", "accuracy", "top_k_accuracy"]
    collection = torchmetrics.MetricCollection([module(name) for name in names], compute_groups=groups)
    easy = torch.eye(7), torch.arange(7)  # On these rows accuracy and top-k accuracy have equal states.
    given = [easy, *batches("f1")]
    for _ in range(2):
        collection.reset()
        collection.update(*given[0])
        collection.update(preds=given[1][0], target=given[1][1], indexes=None)
        collection(*given[2])
        collection["Recall"].compute()
        collection.update(*given[3])
        for name, result in zip(names, collection.compute().values(), strict=True):
            assert_right(name, result, given)
    assert len(collection.compute_groups) == (5 if groups is True else 3)


@pytest.mark.parametrize("name", ["f1", "roc_auc"])
def test_a_collections_update_copies_no_state(name, monkeypatch):
    first, *others = given = batches(name)
    collection = torchmetrics.MetricCollection({"a": module(name), "b": module(name).clone()})
    collection.update(*first)
    with monkeypatch.context() as patch:
        patch.setattr(type(collection["a"]), "__getattr__", lambda _, state: pytest.fail(f"read {state}"))
        for batch in others:
            collection.update(*batch)
    for result in collection.compute().values():
        assert_right(name, result, given)


class Model(torch.nn.Module):
    def __init__(self, metric):
        super().__init__()
        self.layer, self.metric = torch.nn.Linear(3, 2), metric

    def forward(self, inputs):
        return self.layer(inputs)


@pytest.mark.parametrize("name", ["f1", "r2", "roc_auc"])
def test_a_model_that_holds_one_can_be_scripted_and_saved(name):
    model, inputs, (batch,) = Model(module(name)), torch.ones(1, 3), batches(name, 1)
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    assert torch.equal(torch.jit.load(io.BytesIO(file.getvalue()))(inputs), model(inputs))
    assert_right(name, model.metric(*batch), [batch])


def test_a_checkpoint_that_lacks_a_state_leaves_it_at_its_initial_value():
    metric, (batch,) = module("accuracy"), batches("accuracy", 1)
    metric.update(*batch)
    metric.persistent(True)
    older = {name: value for name, value in metric.state_dict().items() if name != "bad_labels"}
    metric.update(batch[0], batch[1] + 100)
    metric.load_state_dict(older)
    assert_right("accuracy", metric.compute(), [batch])


def merging_by_hooks(rank, name):
    """torch.distributed is hidden from the module, as it is absent under Horovod or XLA."""

    def gather(tensor, *, group):
        parts = [torch.empty_like(tensor) for _ in range(3)]
        with mock.patch.object(dist, "is_initialized", return_value=True):
            dist.all_gather(parts, tensor)
        return parts

    given = [tuple(one[: 20 + index] for one in batch) for index, batch in enumerate(batches(name))]
    with mock.patch.object(dist, "is_initialized", return_value=False):
        metric = module(name)
        metric.dist_sync_fn, metric.distributed_available_fn = gather, lambda: True
        metric.dist_sync_on_step = True
        assert_right(name, metric(*given[rank.index]), given)
        assert_right(name, metric.clone().compute(), given)
        with metric.sync_context():
            assert_right(name, metric.compute(), given)
        metric.dist_sync_fn = None
        with pytest.raises(mb.UsageError, match="Give a dist_sync_fn"):
            metric.compute()
    metric.distributed_available_fn = lambda: False
    assert_right(name, metric.compute(), [given[rank.index]])


@pytest.fixture(scope="module")
def three(launcher):
    with launcher.start(3) as group:
        yield group


@pytest.mark.parametrize("name", ["f1", "r2", "roc_auc"])
def test_it_merges_by_torchmetrics_hooks(three, name):
    three.call(merging_by_hooks, name)


def test_the_hooks_are_keywords():
    metric = mb.module(
        "manhattan_distance",
        dist_sync_fn=lambda tensor, group: [tensor, tensor],
        distributed_available_fn=lambda: True,
    )
    metric.update(torch.tensor([3.0]), torch.tensor([1.0]))
    assert metric.compute() == 4


def test_arithmetic():
    product, given = module("precision") * module("recall"), batches("f1")
    for batch in given:
        assert_right("precision_times_recall", product(*batch), [batch])
    assert_right("precision_times_recall", product.compute(), given)


@pytest.mark.parametrize("name", ["f1", "r2", "max_absolute_error", "roc_auc"])
def test_a_running_window(name):
    running, given = wrappers.Running(module(name), window=2), batches(name)
    for batch in given:
        running.update(*batch)
    assert_right(name, running.compute(), given[1:])


def test_the_other_wrappers():
    given = batches("f1")
    by_class = wrappers.ClasswiseWrapper(module("f1", average="none"))
    extremes, resampled = wrappers.MinMaxMetric(module("f1")), wrappers.BootStrapper(module("f1"), 20)
    tracker = wrappers.MetricTracker(module("f1"), maximize=None)
    for batch in given:
        tracker.increment()
        for one in (by_class, extremes, resampled, tracker):
            one.update(*batch)
    assert_right("f1", torch.stack(list(by_class.compute().values())), given, average="none")
    assert_right("f1", extremes.compute()["raw"], given)
    assert abs(resampled.compute()["mean"] - extremes.compute()["raw"]) < 0.1
    assert tracker.best_metric() == max(module("f1")(*batch) for batch in given)
    columns = wrappers.MultioutputWrapper(mb.module("mae"), 2)
    columns.update(torch.tensor([[1.0, 4.0], [3.0, 8.0]]), torch.zeros(2, 2))
    assert columns.compute().tolist() == [2, 6]


def test_it_attaches_to_an_ignite_engine():
    given, engine = (
        batches("f1"),
        Engine(lambda engine, batch: {"loss": 0, "y_pred": batch[0], "y": batch[1]}),
    )
    module("f1").attach(engine, "f1")
    module("accuracy").attach(engine, "hits", output_transform=lambda out: (out["y_pred"], out["y"]))
    state = engine.run(given, max_epochs=2)
    scores, target = map(torch.cat, zip(*given, strict=True))
    assert state.metrics["f1"] == pytest.approx(metrics.f1_score(target, scores.argmax(1), average="macro"))
    assert state.metrics["hits"] == pytest.approx(metrics.accuracy_score(target, scores.argmax(1)))


@pytest.mark.parametrize(
    ("name", "backend"),
    [("perplexity", "inductor"), *((name, "aot_eager") for name in ("iou", "r2", "binary_f1", "roc_auc"))],
)
def test_an_update_is_one_operator_in_a_full_graph(name, backend):
    torch._dynamo.reset()
    graphs = []

    def compiler(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    @torch.compile(fullgraph=True, backend=compiler)
    def step(metric, preds, target):
        metric.update(preds, target=target)

    given = batches(name)
    for metric in (module(name), module(name)):
        step(metric, *given[0])
        metric.reset()
        for batch in given:
            step(metric, *batch)
        assert_right(name, metric.compute(), given)
    assert [graph.count("metricbench.update.default") for graph in graphs] == [1]


@pytest.mark.skipif(
    not hasattr(torch.Tag, "cudagraph_unsafe"), reason="this torch captures whole graphs only"
)
def test_inductor_would_leave_the_operator_out_of_a_cuda_graph():
    """tests/impls/kernels/test_on_gpu.py replays such a graph."""
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    module("roc_auc")
    graph = torch.fx.Graph()
    node = graph.call_function(torch.ops.metricbench.update.default, ([], [], graph.placeholder("handle")))
    assert get_first_incompatible_cudagraph_node(SimpleNamespace(graph=graph)) is node


def test_forward_works_in_a_compiled_step():
    metric, given = module("f1"), batches("f1")
    step = torch.compile(lambda preds, target: metric(2 * preds, target), backend="eager")
    for batch in given:
        assert_right("f1", step(*batch), [batch])
    assert_right("f1", metric.compute(), given)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu_an_update_can_be_captured_in_a_cuda_graph(compiled):
    metric, (batch,) = module("iou"), batches("iou", 1)
    metric.update(*batch)
    assert "custom-cuda kernel" in repr(metric.cuda())
    update, on_gpu = (
        torch.compile(metric.update, fullgraph=True) if compiled else metric.update,
        [one.cuda() for one in batch],
    )
    update(*on_gpu)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        update(*on_gpu)
    graph.replay()
    assert metric.cpu().rows == 3 * batch[1].numel()
    assert_right("iou", metric.compute(), [batch])


def values_at_three_ranks(rank):
    pair, mine = rank.new_group([0, 1]), (torch.full((2,), float(rank.index)), torch.zeros(2))
    alone, stepwise = mb.module("mae", sync_on_compute=False), mb.module("mae", dist_sync_on_step=True)
    total, of_pair = mb.module("manhattan_distance"), mb.module("mae")
    found = {"step": stepwise(*mine), "batch": alone(*mine), "alone": alone.compute()}
    total.update(*mine)
    with total.sync_context():
        found |= {"synced rows": total.rows, "synced": total.compute()}
    with torch.profiler.profile() as profile:
        found["after"] = total.compute()
    found["collectives"] = sum(event.name.startswith("c10d::") for event in profile.events())
    if pair:
        of_pair.update(*mine)
        of_pair.process_group = pair
        found["pair"] = copy.deepcopy(of_pair).compute()
        stepwise.process_group = pair
        assert stepwise(*mine) == 0.5
    return {name: float(value) for name, value in found.items()}


def test_the_options_of_merging(three):
    shared = {"step": 1, "synced rows": 6, "synced": 6, "after": 6, "collectives": 1}
    assert three.call(values_at_three_ranks) == [
        {**shared, "batch": rank, "alone": rank, **({"pair": 0.5} if rank < 2 else {})} for rank in range(3)
    ]


def test_bad_arguments_name_the_cause():
    with pytest.raises(mb.UsageError, match='has no parameter "task"'):
        mb.module("accuracy", task="multiclass", num_classes=3)
    with pytest.raises(mb.UsageError, match='no metric "Iou"'):
        mb.module("Iou")
