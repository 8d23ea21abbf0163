"""The kernels of binary, multilabel and binned metrics against NumPy, wherever they can run."""

from itertools import cycle

import pytest
import torch

import metricbench as mb

from .batches import FLOATS, LAYOUTS, MAP_LAYOUTS, random, random_labels

OF_SCORES = ("binary_f1", "binned_roc_auc")
WIDTH = 5
PARAMS = {"binary_f1": {}, "binned_roc_auc": {}, "multilabel_f1": {"num_labels": WIDTH}}
NAN, INF = float("nan"), float("inf")


def around(values, dtype):
    """The values in this type, and their neighbours towards 0 and towards 1."""
    values = values.to(dtype)
    return torch.cat([values, *(values.nextafter(torch.full_like(values, end)) for end in (0, 1))])


@pytest.mark.parametrize("metric", PARAMS)
def test_scores_and_labels_may_have_any_type(backend, metric):
    scores, target = random(131, WIDTH), random_labels(131, WIDTH)
    integers = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, torch.uint16)
    by_label = [(scores, target.to(dtype)) for dtype in (*integers, *FLOATS)]
    by_score = [(scores.to(one), target) for one in FLOATS] + [
        (scores.round().to(one), target) for one in integers
    ]
    backend.check(metric, *by_label, *by_score, **PARAMS[metric])


@pytest.mark.parametrize("metric", PARAMS)
def test_batches_of_any_size_add_up_without_their_ignored_scores(backend, metric):
    for dtype, ignored in ((torch.int64, -1), (torch.uint8, 255), (torch.float32, -100)):
        batches = []
        for rows in (1, 0, 7, 900):
            target = random_labels(rows, WIDTH, ignored=ignored)
            spoiled = torch.tensor([NAN, 2, -1, 1, INF]).where(target == ignored, random(rows, WIDTH))
            batches.append((spoiled, target.to(dtype)))
        backend.check(metric, *batches, ignore_index=ignored, **PARAMS[metric])


@pytest.mark.parametrize("layout", MAP_LAYOUTS)
def test_maps_of_any_layout_are_read_where_they_lie(backend, layout):
    dtypes = cycle(FLOATS[:3])
    for metric in OF_SCORES:
        scores, target = random(2, 3, 2, 37, dtype=next(dtypes)), random_labels(2, 3, 2, 37, ignored=9)
        batches = (
            (layout(scores), target),
            (layout(scores), layout(target.byte())),
            (scores[:, :1], target[:, 0]),
        )
        backend.check(metric, *batches, ignore_index=9)


@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
def test_any_number_of_labels_in_any_layout(backend, layout):
    for (rows, labels), dtype in zip(((600, 2), (40, 33), (9, 512), (5, 1100)), FLOATS, strict=True):
        scores, target = random(rows, labels, dtype=dtype), random_labels(rows, labels, ignored=9)
        batches = (layout(scores), layout(target)), (scores, layout(target.byte()))
        backend.check("multilabel_f1", *batches, num_labels=labels, ignore_index=9)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_score_at_the_threshold_and_a_nan_are_not_above_it(backend, dtype):
    for threshold in (0, 0.1, 0.3, 0.5, 1):
        scores = around(torch.tensor([threshold, NAN, -0.0], dtype=torch.float64), dtype).repeat(WIDTH, 1).T
        for metric in ("binary_f1", "multilabel_f1"):
            backend.check(
                metric, (scores.contiguous(), random_labels(9, WIDTH)), threshold=threshold, **PARAMS[metric]
            )


def test_integers_are_compared_in_double_precision(backend):
    ones = torch.ones(40, dtype=torch.uint8)
    assert backend.check("binary_f1", (ones, ones), threshold=1 - 1e-12).compute() == 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_score_at_a_threshold_reaches_it_and_the_one_below_does_not(backend, dtype):
    for count in (2, 3, 11, 200, 1001, 3000, 2**20 if dtype == torch.float32 else 256):
        edges = torch.arange(count, dtype=torch.float64)[-3000:] / (count - 1)
        scores = torch.cat([around(edges, dtype), around(edges[1:] - 0.5 / (count - 1), dtype)])
        backend.check("binned_roc_auc", (scores, random_labels(len(scores))), thresholds=count)


def test_nans_are_counted_and_leave_no_area(backend):
    for dtype in FLOATS:
        scores = random(1100, dtype=dtype)
        scores[[0, 600, 1099]] = NAN
        assert backend.check("binned_roc_auc", (scores, random_labels(1100))).compute().isnan()


@pytest.mark.parametrize("metric", PARAMS)
def test_bad_scores_and_bad_labels_touch_no_other_memory_and_are_reported(backend, metric):
    scores, target, places = random(231, WIDTH), random_labels(231, WIDTH), [0, 17, 600, 1153, 1154]
    bad_scores, bad_labels, fractions = scores.clone(), target.clone(), target.float()
    bad_scores.view(-1)[places] = torch.tensor([-1e-30, 1.0000001, INF, -INF, 1e30])
    bad_labels.view(-1)[places] = torch.tensor([2, -1, 2**32, 2**32 + 1, -(2**63)])
    fractions.view(-1)[places] = torch.tensor([0.5, NAN, INF, -1, 1e30])
    for batch, message in (
        ((bad_scores, target), "5 scores"),
        ((bad_scores.double(), target), "5 scores"),
        ((scores, bad_labels), "5 labels"),
        ((scores, fractions), "5 labels"),
    ):
        made = backend.create(metric, **PARAMS[metric])
        made.update(*map(backend.place, batch))
        assert made.state["rows"] == 1155
        with pytest.raises(mb.UsageError, match=f"given {message}"):
            made.compute()


@pytest.mark.parametrize("metric", PARAMS)
def test_threads_share_a_large_batch_with_most_scores_in_one_bin(backend, threads, metric):
    threads(3)
    rows = 2000 if backend.name.startswith("emulator") else 40_001
    batch = random(rows, WIDTH) ** 40, random_labels(rows, WIDTH, ignored=-1)
    backend.check(metric, batch, ignore_index=-1, **PARAMS[metric])
