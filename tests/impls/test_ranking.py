"""The exact curves: hard values, large batches, their memory, and how the ranks share the work."""

import math
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls.kernels import ranking as kernel_metric
from metricbench.impls.kernels import sorting as kernel_sorting
from metricbench.impls.metrics import areas, sorting
from metricbench.inputs.tensors import to_numpy
from tests.impls.kernels import programs

CASES = [
    ("roc_auc", {}),
    ("average_precision", {}),
    *(("multiclass_roc_auc", {"num_classes": 5, "average": one}) for one in ("macro", "weighted", "none")),
    ("multiclass_roc_auc", {"num_classes": 5, "ignore_index": 0}),
    *(("multilabel_roc_auc", {"num_labels": 5, "average": one}) for one in ("micro", "weighted", "none")),
    ("multilabel_roc_auc", {"num_labels": 5, "ignore_index": -100}),
]
HARD = torch.tensor([-math.inf, -3.0, -0.0, 0.0, 0.25, 2.0, math.inf])


@pytest.fixture(params=["cpu-tensor", "custom-cpu"])
def impl(request):
    if request.param == "custom-cpu":
        programs.compiler()
    return request.param


def draw(name, params, rows, seed=0):
    generator, width = (
        torch.Generator().manual_seed(seed),
        params.get("num_classes", params.get("num_labels")),
    )
    preds = torch.randn((rows, width) if width else (rows,), generator=generator)
    preds = preds.where(preds.abs() > 1, HARD[torch.randint(7, preds.shape, generator=generator)])
    classes = params.get("num_classes")
    target = torch.randint(classes or 2, (rows,) if classes else preds.shape, generator=generator)
    if "ignore_index" in params:
        target.view(-1)[::3] = params["ignore_index"]
        preds[target == params["ignore_index"]] = math.nan
    return preds, target


def assert_right(found, name, params, *batches):
    definition = DEFINITIONS[name]
    rows = tuple(map(np.concatenate, zip(*map(to_numpy, batches), strict=True)))
    expected = definition.expect(rows, definition.resolve(params), "float32").value
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize(("name", "params"), CASES)
def test_hard_scores_in_batches_of_mixed_types_and_sizes(name, params, impl, monkeypatch):
    monkeypatch.setattr(kernel_metric, "_LARGE_BYTES", 1000)
    metric, batches = mb.create(name, impl, **params), []
    for rows, dtype in ((40, torch.bfloat16), (700, torch.float16), (3, torch.float64), (700, torch.float32)):
        preds, target = draw(name, params, rows, len(batches))
        batches.append((preds.to(dtype), target))
        metric.update(*(one.clone() for one in batches[-1]))
        assert_right(metric.compute(), name, params, *batches)
    assert_right(pickle.loads(pickle.dumps(metric)).compute(), name, params, *batches)


@pytest.mark.parametrize(("name", "params"), CASES)
def test_a_large_batch_is_copied_and_its_nan_or_bad_label_shows(name, params, impl, monkeypatch):
    monkeypatch.setattr(kernel_metric, "_LARGE_BYTES", 1000)
    metric, batch = mb.create(name, impl, **params), draw(name, params, 600)
    preds, target = (one.clone() for one in batch)
    metric.update(preds, target)
    target.fill_(1), preds.fill_(math.nan)
    assert_right(metric.compute(), name, params, batch)
    metric.update(preds, target)
    assert metric.compute().isnan().all()
    metric.update(preds, target.index_fill(0, torch.tensor([599]), 257))
    with pytest.raises(mb.UsageError, match="labels that are not whole numbers"):
        metric.compute()


@pytest.mark.parametrize("average", ["macro", "weighted", "none"])
def test_a_class_without_rows_is_in_no_average(average, impl):
    params = {"num_classes": 5, "average": average}
    preds, target = draw("multiclass_roc_auc", params, 50)
    for labels in (target.clamp(1, 3), target * 0):
        metric = mb.create("multiclass_roc_auc", impl, **params)
        metric.update(preds, labels)
        assert_right(metric.compute(), "multiclass_roc_auc", params, (preds, labels))


@pytest.mark.parametrize(("name", "params"), CASES)
def test_ranks_sort_only_their_own_scores_and_roc_auc_sends_only_the_positive_ones(
    name, params, impl, monkeypatch
):
    """Three threads stand for the ranks, of which one has no rows and one has float64 scores."""
    monkeypatch.setattr(areas, "_SMALL_BLOCK", 2000)
    meeting, posted, sent, ordered = threading.Barrier(3, timeout=60), {}, [], []
    sort_in_place = sorting.sort_in_place

    def noted(*runs):
        ordered.extend(len(one.values) for one in runs)
        sort_in_place(*runs)

    def gather(rank, tensor, group):
        posted[rank] = tensor
        sent.append(tensor.nbytes)
        meeting.wait()
        parts = [posted[one] for one in range(3)]
        meeting.wait()
        return parts

    def play(rank):
        metric = mb.create(name, impl, sync="per-state-gather", **params)
        metric.gather = lambda tensor, group: gather(rank, tensor, group)
        metric.update(*batches[rank])
        return metric.compute()

    for module in (sorting, kernel_sorting):
        monkeypatch.setattr(module, "sort_in_place", noted)
    batches = [draw(name, params, rows, rows) for rows in (0, 500, 480)]
    batches[1] = batches[1][0].double() * (1 + 1e-12), batches[1][1]
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(play, range(3)):
            assert_right(found, name, params, *batches)
    assert 0 < sum(ordered) <= sum(preds.numel() for preds, _ in batches)
    if name != "average_precision":
        assert sum(sent) / 3 < 0.7 * batches[1][0].nbytes + 1000


@pytest.mark.parametrize("name", ["multiclass_roc_auc", "multilabel_roc_auc"])
def test_the_kernels_peak_memory_is_at_most_half_as_much_again_as_the_scores(name):
    programs.compiler()
    metric = mb.create(name, "custom-cpu", num_classes=1000)
    preds = torch.rand(8000, 1000)
    batch = (
        preds,
        torch.randint(1000, (8000,)) if name == "multiclass_roc_auc" else (preds.flip(0) > 0.5).long(),
    )
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        try:
            metric.update(*batch)
            metric.compute()
            by_numpy = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    by_torch = sum(max(0, one.self_cpu_memory_usage) for one in profile.function_events)
    assert preds.nbytes < by_numpy + by_torch <= 1.5 * preds.nbytes


def test_a_checkpoint_of_another_width_is_refused():
    narrow, wide = (mb.module("multiclass_roc_auc", num_classes=classes) for classes in (3, 40))
    narrow.update(*draw("multiclass_roc_auc", {"num_classes": 3}, 9))
    narrow.persistent(True)
    wide.load_state_dict(narrow.state_dict())
    with pytest.raises(mb.UsageError, match=r"holds scores of shape \(9, 3\).* created for 40 classes"):
        wide.compute()
