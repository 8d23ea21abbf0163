"""`custom-cpu` checks shapes in C++: it takes what the tensor code takes, and reads that where it lies."""

import ctypes
import itertools
import mmap

import pytest
import torch

import metricbench as mb

from . import programs
from .batches import channels_last, cropped, random, random_labels, repeated

SHAPES = [shape for ndim in range(4) for shape in itertools.product((1, 2, 3), repeat=ndim)]
SHAPES += [(0,), (0, 2), (2, 0), (2, 2, 0), (2, 2, 3, 2), (2, 1, 3, 2), (2, 2, 1, 1), (2, 1, 1, 1)]
PARAMS = {
    "iou": {"num_classes": 2},
    "top_k_accuracy": {"num_classes": 3, "k": 2},
    "calibration_error": {"num_classes": 2},
    "token_accuracy": {},
    "perplexity": {},
    "binary_f1": {},
    "multilabel_f1": {"num_labels": 2},
    "psnr": {"data_range": 1},
    "mse": {},
}


@pytest.fixture(autouse=True)
def _compiler():
    programs.compiler()


def refuses(metric, *inputs):
    try:
        metric.update(*inputs)
    except mb.UsageError:
        return True
    return False


@pytest.mark.parametrize("metric", PARAMS)
def test_it_takes_the_shapes_that_the_tensor_code_takes_and_leaves_the_same_states(metric):
    fused, plain = (mb.create(metric, impl, **PARAMS[metric]) for impl in ("custom-cpu", "cpu-tensor"))
    targets = [random_labels(*shape) if shape else torch.tensor(1) for shape in SHAPES]
    # Whole numbers serve as scores and as predicted labels.
    for preds, target, dtype in itertools.product(targets, targets, (torch.float32, torch.int64)):
        inputs = (1 - preds).to(dtype), target.flip(0) if target.ndim else target
        assert refuses(fused, *inputs) == refuses(plain, *inputs), (dtype, preds.shape, target.shape)
    assert plain.state["rows"] > 20
    for name in plain.statistic.states:
        torch.testing.assert_close(fused.state[name], plain.state[name], rtol=1e-6, atol=0)


@pytest.mark.parametrize("layout", [torch.clone, channels_last, cropped, repeated])
def test_maps_and_sequences_go_straight_to_the_kernel(layout, monkeypatch):
    scores, target = layout(random(3, 2, 4, 5)), layout(random_labels(3, 2, 4, 5).byte())
    cases = [
        ("iou", scores, target[:, 0]),
        ("iou", scores, target[:, :1]),
        ("iou", target[:, 1], target[:, 0]),
        ("perplexity", scores[:, 0, :-1], target[:, 0, 1:, 0]),
        ("binary_f1", scores[:, :1], target[:, 0].bool()),
        ("multilabel_f1", scores[..., 0, 0], target[..., 0, 0]),
        ("psnr", target, target.flip(0)),
    ]
    for metric, *inputs in cases:
        made = mb.create(metric, "custom-cpu", **PARAMS[metric])
        monkeypatch.setattr(made, "_prepare", None)
        made.update(*inputs)
        assert made.state["rows"] == inputs[1].numel()


@pytest.mark.parametrize("metric", ["perplexity", "token_accuracy"])
def test_the_logits_of_an_ignored_token_are_not_read(metric, launcher):
    def run(rank):
        logits = torch.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), dtype=torch.float32).view(1, 3, -1)
        no_access = ctypes.c_void_p(logits[0, 1].data_ptr()), ctypes.c_size_t(mmap.PAGESIZE), 0
        assert ctypes.CDLL(None).mprotect(*no_access) == 0
        made = mb.create(metric, "custom-cpu")
        made.update(logits, torch.tensor([[0, -100, 0]]))
        return made.compute().item()

    expected = mmap.PAGESIZE / 4 if metric == "perplexity" else 1
    assert launcher.run(1, run, distributed=False) == [pytest.approx(expected)]
