"""Inputs whose range is easily mistaken give the right value or an error, and never another number."""

import math
import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.catalog.totals import add_up
from metricbench.impls.metrics import METRICS
from metricbench.inputs.tensors import to_numpy
from tests.catalog.cases import OF_TENSORS
from tests.impls.kernels.batches import odd_bools, random, random_labels
from tests.impls.shards import draw, resolve

OWN = ("python-float", "cpu-tensor", "module")
"""`module` runs the fused kernel where there is one."""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def value_of(name, impl, *batches, **params):
    params = resolve(name, **params)
    if impl == "reference":
        definition = DEFINITIONS[name]
        if len(batches) == 1:
            return definition.expect(to_numpy(tuple(batches[0])), params, "float32").value
        tally = add_up(definition.tally(batch, params, "float32") for batch in batches)
        return definition.expect_tally(tally, params, "float32").value
    metric = mb.create(name, impl, device="cpu", **params)
    for batch in batches:
        metric.update(*batch)
    return to_numpy(metric.compute())


def with_masks(name, mask):
    """Yield batches of 40 rows that have the (40, 7) `mask`, or a part of it, wherever bools can stand."""
    kind, first = DEFINITIONS[name].inputs, draw(name, 40)[0]
    if kind in ("multilabel", "label-ranking", "images"):
        yield from ((random(40, 7), mask), (mask[1:], mask[:-1]))
    elif kind == "whole-images":
        yield random(2, 1, 14, 20), mask.view(14, 20).expand(2, 1, 14, 20)
    elif kind == "tokens":
        yield from ((first, mask[:, :1]), (mask[:, None], mask[:, :1]))
    elif kind == "examples":
        yield random(40), mask, mask
    elif kind == "probabilities":
        largest = mask.view(torch.uint8).max()
        yield ((torch.eye(7, dtype=torch.uint8)[:5] * largest).view(mask.dtype),)
    else:
        yield first, mask[:, 0]
        yield mask if first.ndim == 2 else mask[:, 1], mask[:, 0]


@pytest.mark.parametrize("impl", ["reference", *OWN])
def test_a_true_bool_is_1_whatever_its_byte(impl):
    bools, numbers = odd_bools(40, 7)
    for name in OF_TENSORS:
        params = {"ignore_index": 255} if "ignore_index" in DEFINITIONS[name].optional else {}
        for odd, plain in zip(with_masks(name, bools), with_masks(name, numbers.bool()), strict=True):
            np.testing.assert_equal(*(value_of(name, impl, one, **params) for one in (odd, plain)), name)


def test_a_true_bool_is_1_in_generated_code():
    """Strided bools are loaded one at a time, and C++ then takes the byte as it is."""
    bools, numbers = odd_bools(134)
    expected = value_of("mae", "reference", (random(67), numbers[::2]))
    assert value_of("mae", "torch-compile", (random(67), bools[::2])) == pytest.approx(expected)


IMAGE = random(2, 3, 8, 8)
BYTES = (250 * IMAGE).byte()
WITH_PSNR = ("reference", *OWN, "torchmetrics", "torcheval")


@pytest.mark.parametrize("impl", WITH_PSNR)
def test_bytes_have_a_range_of_255_and_other_images_of_1(impl):
    psnr = partial(value_of, "psnr", impl)
    assert psnr((BYTES + 2, BYTES), (BYTES[:0].float(),) * 2) == pytest.approx(20 * math.log10(255 / 2))
    assert psnr((BYTES + 2, BYTES), data_range=1) == pytest.approx(20 * math.log10(1 / 2))
    assert psnr((IMAGE + 3, IMAGE)) == pytest.approx(20 * math.log10(1 / 3))
    resampled = 1.4 * IMAGE - 0.2
    assert psnr((resampled + 0.1, resampled)) == pytest.approx(20)
    assert psnr((BYTES + 2.0, BYTES), data_range=255) == pytest.approx(20 * math.log10(255 / 2))
    assert psnr((IMAGE, IMAGE / 0)) == -math.inf


@pytest.mark.parametrize("impl", WITH_PSNR[1:])
def test_a_pickled_psnr_still_finds_the_range(impl):
    metric = mb.create("psnr", impl, device="cpu")
    metric.update(BYTES + 2, BYTES)
    metric = pickle.loads(pickle.dumps(metric))
    metric.update(BYTES + 2, BYTES)
    assert float(metric.compute()) == pytest.approx(20 * math.log10(255 / 2))


UNCLEAR = {
    "floats to 255": [(BYTES + 2.0, BYTES.float())],
    "wider integers": [(BYTES.int() + 2, BYTES.int())],
    "from -1 to 1": [(2 * IMAGE - 0.9, 2 * IMAGE - 1)],
    "floats beside bytes": [(IMAGE, BYTES)],
    "bytes beside floats": [(BYTES, IMAGE)],
    "only the predictions to 255": [(255 * IMAGE, IMAGE)],
    "batches of both": [(BYTES + 2, BYTES), (IMAGE + 0.1, IMAGE)],
}


@pytest.mark.parametrize("impl", WITH_PSNR)
@pytest.mark.parametrize("case", UNCLEAR)
def test_images_of_any_other_range_need_data_range(impl, case):
    with pytest.raises(mb.UsageError, match="data_range"):
        value_of("psnr", impl, *UNCLEAR[case])


def psnr_of_shards(rank, shards):
    values = []
    for impl in WITH_PSNR[1:]:
        try:
            values.append(float(value_of("psnr", impl, *shards[rank.index])))
        except mb.UsageError as error:
            values.append("data_range" in str(error))
    return values


def test_all_ranks_agree_on_the_range_or_all_raise(launcher):
    of_bytes, of_floats, count = [(BYTES + 2, BYTES)], [(IMAGE + 0.1, IMAGE)], len(WITH_PSNR) - 1
    with launcher.start(2) as group:
        right = pytest.approx(20 * math.log10(255 / 2))
        assert group.call(psnr_of_shards, [[], of_bytes]) == [[right] * count] * 2
        for other in (of_bytes, UNCLEAR["from -1 to 1"]):
            assert group.call(psnr_of_shards, [of_floats, other]) == [[True] * count] * 2


@pytest.mark.parametrize("impl", ["reference", *OWN])
def test_logits_are_not_taken_for_probabilities(impl):
    logits, target = random(50, 7) - 0.3, random_labels(50, classes=7)
    logits[:, 0] = 0.5
    for name, batch in (("calibration_error", (logits, target)), ("inception_score", (logits,))):
        with pytest.raises(mb.UsageError, match="from 0 to 1"):
            value_of(name, impl, batch)
    with pytest.raises(mb.UsageError, match=r"sum to 3\.5 on average"):
        value_of("inception_score", impl, (torch.full((4, 7), 0.5),))


@pytest.mark.parametrize("impl", ["reference", *OWN])
def test_the_scores_of_an_ignored_pixel_need_not_be_probabilities(impl):
    scores, target = torch.tensor([[[0.75, -9.0], [0.25, 9.0]]]), torch.tensor([[0, 255]])
    assert value_of("calibration_error", impl, (scores, target), num_classes=2, ignore_index=255) == 0.25


def test_the_adapter_of_torchmetrics_makes_no_inception_score_of_logits():
    assert np.isnan(value_of("inception_score", "torchmetrics", (random(50, 7) - 0.3,)))


@pytest.mark.parametrize("impl", [*OWN, "torchmetrics", "ignite"])
def test_a_confusion_matrix_too_large_for_the_machine_is_refused_with_its_size(impl):
    with pytest.raises(mb.UsageError, match=r"2,000,000 classes takes 29,802\.3 GiB"):
        mb.create("confusion_matrix", impl, num_classes=2_000_000)


def test_a_confusion_matrix_too_large_for_the_card_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30, 2**30))
    with pytest.raises(mb.UsageError, match=r"10,000 classes takes 0\.7 GiB.*cuda:1 has 1\.0 GiB"):
        METRICS["confusion_matrix"].build({"num_classes": 10_000}, "cuda:1")


@pytest.mark.parametrize("device", DEVICES)
def test_a_nan_whose_sign_bit_is_set_is_still_a_nan(device):
    """CUDA sorts it first, so the sorted scores would not tell."""
    scores, target = random(600).to(device), random_labels(600).to(device)
    scores[5] = -math.nan
    for name in ("roc_auc", "average_precision"):
        metric = mb.module(name).to(device)
        assert metric(scores, target).isnan()
    assert mb.module("worst_examples", k=200).to(device)(scores, scores, target)["loss"][0].isnan()


class DividingByReciprocals(TorchFunctionMode):
    """Divides as the code that Inductor generates for a GPU does."""

    def __torch_function__(self, function, types, arguments=(), named=None):
        if function.__name__ in ("div", "__truediv__", "true_divide"):
            return arguments[0] * (1 / arguments[1])
        return function(*arguments, **named or {})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_score_on_a_threshold_reaches_it_however_the_device_divides(device, dtype):
    edges = torch.from_numpy(np.arange(1001) / 1000).to(device, dtype)
    impl = "cpu-tensor" if device == "cpu" else "torch-compile"
    metric = mb.create("binned_roc_auc", impl, device=device, thresholds=1001)
    with DividingByReciprocals() if device == "cpu" else nullcontext():
        metric.update(edges, torch.ones_like(edges))
    assert metric.merged(False)["counts"][1].tolist() == [1] * 1001
