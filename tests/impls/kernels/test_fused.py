"""What both implementations promise of their inputs, whichever kernel runs."""

import copy
import io
import pickle
import weakref

import pytest
import torch

import metricbench as mb
from metricbench.impls.kernels import gpu
from metricbench.plugins import registry
from tests.catalog.cases import OF_TENSORS

from .backends import COMMANDS, GPU, Backend
from .batches import draw

GPU_TO_CPU = pytest.param("gpu", "cpu", marks=pytest.mark.gpu)


@pytest.fixture(params=["portable", "emulator-address", GPU])
def backend(request, monkeypatch, program_for):
    name = request.param
    return Backend(name, monkeypatch, program_for(name) if name in COMMANDS else None)


@pytest.mark.parametrize("impl", ["custom-cpu", "custom-cuda"])
def test_every_metric_of_fixed_size_is_offered_and_on_a_cpu_the_exact_curves(impl):
    offered = {entry.metric for entry in registry.implementations() if entry.name == impl}
    retained = {"gmrae", "worst_examples", "best_examples"}
    if impl == "custom-cuda":
        retained |= {"roc_auc", "average_precision", "multiclass_roc_auc", "multilabel_roc_auc"}
    assert offered == set(OF_TENSORS) - retained


class Wrapper(torch.Tensor):
    """Like a DTensor, it has a shape and a device but no memory."""

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise NotImplementedError


def wrapped(tensor):
    return torch.Tensor._make_wrapper_subclass(
        Wrapper, tensor.shape, dtype=tensor.dtype, device=tensor.device
    )


REFUSED = {
    "too few classes": (lambda scores, target: (scores[:, :3], target), r"\(N, 4\), not \(6, 3\)"),
    "too few labels": (lambda scores, target: (scores, target[:5]), "6 rows but target has 5"),
    "three dimensions": (lambda scores, target: (scores[..., None], target), r"shape \(6, 4, 1\) and target"),
    "one-hot labels": (lambda scores, target: (scores, scores), r"and target \(6, 4\)"),
    "complex": (lambda scores, target: (scores.cfloat(), target), "real numbers"),
    "sparse": (lambda scores, target: (scores.to_sparse(), target), "dense"),
    "a list": (lambda scores, target: (scores, target.tolist()), "must be a tensor"),
    "one input": (lambda scores, target: (scores,), r"takes \(preds, target\)"),
    "no input": (lambda scores, target: (), r"takes \(preds, target\)"),
    "three inputs": (lambda scores, target: (scores, target, target), r"takes \(preds, target\)"),
    "two devices": (lambda scores, target: (scores, target.to("meta")), "one device"),
    "another device": (lambda scores, target: (scores.to("meta"), target.to("meta")), "are on meta"),
    "no memory": (lambda scores, target: (wrapped(scores), target), "without plain memory"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_inputs_are_refused_and_change_nothing(backend, case):
    spoil, message = REFUSED[case]
    batch = draw("accuracy", 6, 4)
    metric = backend.check("accuracy", batch, num_classes=4)
    with pytest.raises(mb.UsageError, match=message):
        metric.update(*spoil(*map(backend.place, batch)))
    assert metric.state["rows"] == 6


def test_unusual_tensors_are_read_by_their_values_every_time(backend):
    ones = torch.ones(4, device=backend.device)
    number = torch.complex(ones, ones)
    metric = backend.create("mean")
    for _ in range(2):
        metric.update(number.imag, ones)
        metric.update(number.conj().imag, ones)
        metric.update(torch.nn.Parameter(2 * ones), ones)
        metric.update({"values": 3 * ones, "weights": ones})
        metric.update(ones.to(torch.float8_e4m3fn), ones)
        metric.update(ones[0], ones[0])
    assert (metric.state["total"], metric.state["weight"]) == (50, 42)


def test_inputs_are_neither_changed_nor_kept(backend):
    scores, target = map(backend.place, draw("f1", 50, 10))
    output = scores.clone().requires_grad_() * 1
    metric, watched = backend.create("f1", num_classes=10), weakref.ref(output)
    metric.update(output, target)
    assert torch.equal(output, scores)
    del output
    assert watched() is None
    assert not metric.compute().requires_grad


def test_reset_and_inference_mode(backend):
    preds, target = map(backend.place, draw("r2", 100))
    with torch.inference_mode():
        metric = backend.create("r2")
        metric.update(preds + 1, target * 2)
    metric.reset()
    metric.update(target, target)
    assert metric.compute() == 1


@pytest.mark.parametrize("backend", ["portable", GPU], indirect=True)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_a_copy_goes_its_own_way(backend, duplicate):
    ones = torch.ones(3, device=backend.device)
    original = backend.create("mae")
    original.update(ones, ones)
    other = duplicate(original)
    other.update(5 * ones, ones)
    assert (original.compute(), other.compute()) == (0, 2)
    other.reset()
    other.update(2 * ones, ones)
    assert other.compute() == 1


@pytest.mark.parametrize("backend", ["portable"], indirect=True)
def test_states_are_followed_when_torch_moves_them_to_shared_memory(backend):
    """As it does to whatever is sent to another process."""
    metric = backend.create("f1", num_classes=3)
    before = metric.state["hits"].data_ptr()
    assert metric.state["hits"].share_memory_().data_ptr() != before
    metric.update(torch.eye(3), torch.tensor([0, 1, 1]))
    assert (metric.state["rows"], metric.state["hits"].tolist()) == (3, [1, 1, 0])


@pytest.mark.parametrize(("backend", "elsewhere"), [("portable", "meta"), GPU_TO_CPU], indirect=["backend"])
def test_a_copy_loaded_onto_another_device_is_refused(backend, elsewhere):
    saved = io.BytesIO()
    torch.save(backend.create("mae"), saved)
    with pytest.raises(mb.UsageError, match=f"cannot run on {elsewhere}"):
        torch.load(io.BytesIO(saved.getvalue()), map_location=elsewhere, weights_only=False)


def test_inputs_may_be_given_by_name(backend):
    ones = torch.ones(4, device=backend.device)
    metric = backend.create("mean")
    metric.update(weights=ones, values=3 * ones)
    metric.update(5 * ones, weights=ones)
    assert metric.compute() == 4
    with pytest.raises(mb.UsageError, match=r"takes \(values, weights\)"):
        metric.update(ones, ones, target=ones)


@pytest.mark.parametrize("backend", ["emulator-address", GPU], indirect=True)
def test_remembered_launches_tell_layouts_apart_and_stay_few(backend, monkeypatch):
    monkeypatch.setattr(gpu, "MAX_LAYOUTS", 4)
    preds, target = draw("mse", 64)
    views = [slice(0, 32), slice(4, 36), slice(1, 33), slice(0, 64, 2), slice(0, 31), slice(0, 30)]
    metric = backend.check("mse", *((preds[view], target[view]) for view in views * 2))
    assert len(metric._bound.known) <= 4
