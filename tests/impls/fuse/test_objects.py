"""What `mb.fuse` takes and leaves alone, and that a fused object is still the object that it was."""

import copy
import io
import pickle
import sys

import pytest
import torch
import torchmetrics
from torchmetrics import MeanMetric, MeanSquaredError, Metric, MetricCollection, wrappers
from torchmetrics import classification as classes

import metricbench as mb
from metricbench.impls.kernels import cpu
from tests.impls.test_pickling import names_in

from .cases import assert_same, assert_same_object, outcome

generator = torch.Generator().manual_seed(0)
BATCHES = [
    (torch.randn(30, 4, generator=generator), torch.randint(4, (30,), generator=generator)) for _ in range(4)
]


def f1(**options):
    return classes.MulticlassF1Score(4, **options)


def collection(**options):
    members = [f1(), classes.MulticlassRecall(4), classes.MulticlassCohenKappa(4), classes.MulticlassROC(4)]
    return MetricCollection([*members, OwnUpdate(4)], prefix="val_", **options)


def is_fused(metric):
    return "fused by" in repr(metric)


def saved_and_loaded(metric):
    torch.save(metric, saved := io.BytesIO())
    return torch.load(io.BytesIO(saved.getvalue()), weights_only=False)


def assert_same_life(fused, plain):
    for step, batch in enumerate(BATCHES * 2):
        call = "__call__" if step % 3 == 2 else "update"
        assert_same(*(outcome(getattr(one, call), *batch) for one in (fused, plain)))
        assert_same(outcome(fused.compute), outcome(plain.compute))
        if step == 4:
            fused.reset(), plain.reset()


class OwnUpdate(classes.MulticlassPrecision):
    def update(self, preds, target):
        super().update(preds, target)


class OwnCompute(classes.MulticlassStatScores):
    def __init__(self):
        super().__init__(4)
        self.finish = self.hits  # A cycle, which copying must survive.

    def hits(self):
        return {"hits": self.tp.sum(), "updates": torch.tensor(self.update_count)}

    def compute(self):
        return self.finish()


class OwnReset(classes.MulticlassRecall):
    def reset(self):
        super().reset()
        self.tp += 1


class OwnThreshold(classes.BinaryAccuracy):
    threshold = property(lambda self: 0.5 / (1 + self.update_count), lambda self, value: None)


def test_it_is_the_same_object_of_the_same_class():
    metric = torchmetrics.JaccardIndex("multiclass", num_classes=4)
    metric.update(*BATCHES[0])
    hashed, value = hash(metric), metric.compute()
    assert mb.fuse(mb.fuse(metric), strict=True) is metric
    assert (type(metric), hash(metric), metric.compute()) == (classes.MulticlassJaccardIndex, hashed, value)
    assert repr(metric) == "MulticlassJaccardIndex(fused by custom-cpu (Confusion))"


@pytest.mark.parametrize(
    "make",
    [
        OwnCompute,
        lambda: OwnReset(4),
        lambda: f1(dist_sync_on_step=True),
        lambda: f1(compute_with_cache=False, compute_on_cpu=True),
        lambda: f1(
            dist_sync_fn=lambda state, group: [state, 2 * state], distributed_available_fn=lambda: True
        ),
        lambda: f1().set_dtype(torch.float64),
        lambda: classes.MulticlassJaccardIndex(4).set_dtype(torch.float16),
        lambda: f1() + 2 * classes.MulticlassAccuracy(4),
        lambda: wrappers.ClasswiseWrapper(f1(average=None)),
        lambda: wrappers.MinMaxMetric(f1()),
        lambda: wrappers.Running(f1(), window=2),
        lambda: wrappers.Running(classes.MulticlassConfusionMatrix(4), window=3),
        collection,
        lambda: collection(compute_groups=False),
        lambda: collection(compute_groups=[["OwnUpdate", "MulticlassRecall"]]),
    ],
)
def test_subclasses_options_wrappers_and_collections_give_the_same_values(make, taken):
    assert_same_life(mb.fuse(make()), make())
    assert set(taken) == {True}


def test_a_collection_shares_and_copies_its_states_as_before():
    fused, plain = mb.fuse(collection()), collection()
    for batch in BATCHES:
        for one in (fused, plain):
            one.update(preds=batch[0], target=batch[1], unused=None)
            one["MulticlassRecall"].tp += 1
        assert_same(fused.metric_state, plain.metric_state)
    assert fused.compute_groups == plain.compute_groups
    assert len(fused.compute_groups) == 3
    assert_same(fused.clone("test_").compute(), plain.clone("test_").compute())


@pytest.mark.parametrize("make", [f1, OwnCompute, collection])
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one)), saved_and_loaded]
)
def test_a_copy_stays_fused_and_goes_its_own_way(make, duplicate, taken):
    fused, plain = mb.fuse(make()), make()
    for metric in (fused, plain):
        metric.update(*BATCHES[0])
    twin = duplicate(fused)
    assert (type(twin), repr(twin), vars(twin).keys()) == (type(fused), repr(fused), vars(fused).keys())
    assert_same_life(twin, duplicate(plain))
    assert_same(fused.compute(), plain.compute())
    assert names_in(fused) == {"metricbench.restore"}
    assert set(taken) == {True}


def test_a_shallow_copy_updates_itself():
    fused = mb.fuse(f1())
    twin = copy.copy(fused)
    twin(*BATCHES[0])
    assert (is_fused(twin), twin.update_count, fused.update_count, fused.tp.sum()) == (True, 1, 0, 0)


@pytest.mark.parametrize("make", [f1, lambda: classes.MulticlassCohenKappa(4)])
def test_a_checkpoint_goes_both_ways_and_fares_as_before(make):
    fused, plain = mb.fuse(make()), make()
    for metric in (fused, plain):
        metric.persistent(True)
        metric.update(*BATCHES[0])
    checkpoints = plain.state_dict(), fused.state_dict()
    for metric, checkpoint in zip((fused, plain), checkpoints, strict=True):
        metric.load_state_dict(checkpoint)
        metric.update(*BATCHES[1])
    assert_same_object(fused, plain)
    assert_same(*checkpoints)


@pytest.mark.parametrize("classes_", [4, 70])
@pytest.mark.parametrize("kind", [classes.MulticlassRecall, classes.MulticlassJaccardIndex])
def test_inference_mode_comes_and_goes(kind, classes_):
    batch = torch.arange(5.0 * classes_).sin().view(5, -1), torch.arange(5) % 4
    with torch.inference_mode():
        fused = mb.fuse(kind(classes_))
        plain = kind(classes_)
    for inference, call in [(True, "update"), (False, "update"), (False, "reset"), (False, "update")]:
        with torch.inference_mode(inference):
            inputs = batch if call == "update" else ()
            assert_same(*(outcome(getattr(one, call), *inputs) for one in (fused, plain)))
        assert_same_object(fused, plain)
        assert_same(
            *([state.is_inference() for state in one.metric_state.values()] for one in (fused, plain))
        )


def test_inputs_that_are_no_plain_tensors_are_handed_back(taken):
    class Marked(torch.Tensor):
        pass

    preds, target = BATCHES[0]
    odd = [preds.as_subclass(Marked), preds.numpy(), preds.to_sparse(), None]
    for arguments in [*((one, target) for one in odd), (preds,), (preds, target, target)]:
        fused, plain = mb.fuse(f1()), f1()
        assert_same(outcome(fused.update, *arguments), outcome(plain.update, *arguments))
        assert (type(fused.tp), fused.update_count) == (type(plain.tp), plain.update_count)
    assert not any(taken)


def test_it_scripts_traces_compiles_and_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.error, self.scores = MeanSquaredError(), MetricCollection([f1()])

        def forward(self, preds, target):
            return preds - target if self.training else self.error(preds, target)

    model, ones = mb.fuse(Model(), strict=True), torch.ones(3)
    torch.jit.script(model.error), torch.jit.script(model.scores)
    traced = [
        torch.jit.trace(one, (ones, 2 * ones), check_trace=False) for one in (model.error, Model().error)
    ]
    assert traced[0](3 * ones, ones) == traced[1](3 * ones, ones) == 4
    model.error.reset()
    assert torch.compile(model.eval(), backend="eager")(4 * ones, ones) == 9
    torch.compile(model.error.update, backend="eager")(ones, ones)
    assert (model.error.compute(), model.error.update_count) == (4.5, 2)
    pyplot.close(model.error.plot()[0])


def replaced_update():
    metric = f1()
    metric.update = lambda *batch: None
    return metric


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: OwnUpdate(4), r"1 \(OwnUpdate\), because it has its own update\(\)"),
        (replaced_update, r"other code has replaced its update\(\)"),
        (OwnThreshold, "its threshold is a property or a class attribute"),
        (MeanMetric, r"no kernel covers MeanMetric.update\(\)"),
        (lambda: f1(multidim_average="samplewise"), "multidim_average='samplewise'"),
        (classes.BinaryROC, r"no kernel covers BinaryROC.compute\(\)"),
        (lambda: classes.BinaryAUROC(max_fpr=0.1), "max_fpr=0.1"),
        (lambda: MeanSquaredError(num_outputs=3), "num_outputs=3"),
        (lambda: f1().to("meta"), "no kernel for meta"),
        (lambda: mb.module("mae"), r"own update\(\)"),
    ],
)
def test_what_no_kernel_covers_is_left_alone_or_refused_with_the_reason(make, reason):
    model = torch.nn.Sequential(f1(), make())
    before = dict(vars(model[1]))
    with pytest.raises(mb.Unsupported, match=reason):
        mb.fuse(model, strict=True)
    assert not is_fused(model)
    mb.fuse(model)
    assert is_fused(model[0])
    assert vars(model[1]).keys() == before.keys()
    assert all(vars(model[1])[name] is one for name, one in before.items())


def test_it_looks_into_lists_and_dictionaries_and_says_when_it_finds_nothing():
    assert is_fused(mb.fuse({"val": [f1()]}, strict=True)["val"][0])
    assert mb.fuse(print) is print
    with pytest.raises(mb.Unsupported, match="found no torchmetrics object in a Linear"):
        mb.fuse(torch.nn.Linear(1, 1), strict=True)


def test_verbose_says_what_became_of_each_metric(capsys):
    mb.fuse(f1())
    assert capsys.readouterr().out == ""
    mb.fuse(torch.nn.ModuleDict({"loss": MeanMetric(), "val": MetricCollection({"f1": f1()})}), verbose=True)
    assert capsys.readouterr().out.splitlines() == [
        "mb.fuse found 2 metrics and fused 1:",
        "  loss (MeanMetric): not fused, because no kernel covers MeanMetric.update()",
        "  val.f1 (MulticlassF1Score): fused by custom-cpu (ClassCounts)",
    ]
    mb.fuse(torch.nn.Linear(1, 1), verbose=True)
    assert "found no torchmetrics object in a Linear" in capsys.readouterr().out


def test_without_a_compiler_nothing_is_fused_and_a_pickle_still_works(monkeypatch):
    def library(instruction_set):
        raise mb.Unsupported("needs a C++ compiler")

    saved = pickle.dumps(mb.fuse(f1()))
    monkeypatch.setattr(cpu, "library", library)
    with pytest.raises(mb.Unsupported, match=r"needs a C\+\+ compiler"):
        mb.fuse(f1(), strict=True)
    loaded = pickle.loads(saved)
    assert not is_fused(loaded)
    assert_same_life(loaded, f1())


def swap_fp_and_fn(monkeypatch):
    module = sys.modules[classes.MulticlassStatScores.__module__]
    usual = module._multiclass_stat_scores_update
    monkeypatch.setattr(
        module, "_multiclass_stat_scores_update", lambda *call: [usual(*call)[i] for i in (0, 3, 2, 1)]
    )


def break_ties_the_other_way(monkeypatch):
    module = sys.modules[classes.MulticlassStatScores.__module__]
    usual = module._multiclass_stat_scores_format

    def last_maximum(preds, target, top_k):
        return usual(
            preds.shape[1] - 1 - preds.flip(1).argmax(1) if preds.ndim > target.ndim else preds, target
        )

    monkeypatch.setattr(module, "_multiclass_stat_scores_format", last_maximum)


def count_updates_in_another_way(monkeypatch):
    usual = Metric._forward_reduce_state_update

    def forward(self, *batch):
        self._update_count += 1
        return usual(self, *batch)

    monkeypatch.setattr(Metric, "_forward_reduce_state_update", forward)


@pytest.mark.parametrize("change", [swap_fp_and_fn, break_ties_the_other_way, count_updates_in_another_way])
def test_a_torchmetrics_that_behaves_otherwise_is_left_unfused(change, monkeypatch):
    assert is_fused(mb.fuse(f1()))
    change(monkeypatch)
    assert not is_fused(mb.fuse(f1()))
    with pytest.raises(mb.Unsupported, match=r"does not update as the kernel does.* its .* differs"):
        mb.fuse(f1(), strict=True)


def test_so_is_every_metric_if_a_private_function_of_torchmetrics_is_gone(monkeypatch):
    saved = pickle.dumps(mb.fuse(f1()))
    for name in [one for one in sys.modules if one.startswith("metricbench.impls.fuse")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(torchmetrics.utilities.data, "_squeeze_if_scalar")
    imported = set(sys.modules)
    assert not is_fused(mb.fuse(f1()))
    assert_same_life(pickle.loads(saved), f1())
    with pytest.raises(mb.Unsupported, match="does not know this release of torchmetrics"):
        mb.fuse(f1(), strict=True)
    for name in set(sys.modules) - imported:
        if name.startswith("metricbench.impls.fuse"):
            del sys.modules[name]


def test_so_is_a_collection_that_shares_its_states_otherwise(monkeypatch):
    assert "update" in vars(mb.fuse(collection()))
    monkeypatch.setattr(MetricCollection, "_compute_groups_create_state_ref", lambda self, copy=False: None)
    assert "update" not in vars(mb.fuse(collection()))


def test_fusing_leaves_the_random_generator_and_the_warnings_alone():
    metric, state = collection(), torch.get_rng_state()
    assert not outcome(mb.fuse, metric)[1]
    assert torch.equal(torch.get_rng_state(), state)
