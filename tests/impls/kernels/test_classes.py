"""The classification kernels against NumPy, wherever they can run."""

from itertools import cycle

import pytest
import torch

import metricbench as mb

from .batches import FLOATS, LAYOUTS, OF_CLASSES, awkward_scores, draw, params_of

# On either side of every width at which some instruction set or CUDA plan changes its method.
WIDTHS = (2, 3, 4, 5, 8, 9, 15, 16, 17, 32, 33, 64, 65, 129, 1000)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("metric", ["f1", "top_k_accuracy"])
def test_ties_nans_and_infinities_follow_argmax_at_every_width(backend, metric, dtype):
    for classes in WIDTHS:
        backend.check(metric, awkward_scores(70, classes, dtype), **params_of(metric, classes))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_accuracy_follows_argmax_where_it_ranks_the_label_and_stops_early(backend, dtype):
    for classes in (33, 191, 192, 257, 1000):
        batches = awkward_scores(40, classes, dtype), draw("accuracy", 20, classes, dtype)
        backend.check("accuracy", *batches, num_classes=classes)


@pytest.mark.parametrize("rival", [2.0, 1.0, float("nan")], ids=["higher", "equal", "nan"])
@pytest.mark.parametrize("metric", ["accuracy", "top_k_accuracy"])
def test_one_rival_is_seen_in_every_place(backend, metric, rival):
    classes = 203
    scores = torch.zeros(classes, classes).fill_diagonal_(rival)
    scores[:, 100] = 1
    scores[:, 7] += 5 * (metric == "top_k_accuracy")
    params = {"num_classes": classes, **({"k": 2} if metric == "top_k_accuracy" else {})}
    backend.check(metric, (scores, torch.full((classes,), 100)), **params)


@pytest.mark.parametrize("metric", OF_CLASSES)
def test_batches_of_any_size_add_up(backend, metric):
    for dtype in FLOATS:
        for classes, sizes in ((10, (1, 0, 17, 1100)), (70, (3, 0, 200))):
            batches = [draw(metric, rows, classes, dtype) for rows in sizes]
            backend.check(metric, *batches, **params_of(metric, classes))


@pytest.mark.parametrize("metric", ["accuracy", "top_k_accuracy"])
def test_rows_as_long_as_a_vocabulary(backend, metric):
    for dtype in FLOATS:
        backend.check(metric, awkward_scores(8, 9001, dtype), **params_of(metric, 9001))


def test_the_largest_histograms_that_fit_and_the_smallest_that_do_not(backend):
    for classes in (64, 65):
        backend.check("confusion_matrix", draw("f1", 1600, classes, torch.float16), num_classes=classes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_where_it_lies(backend, layout):
    dtypes = cycle(FLOATS[:3])
    for metric in ("f1", "top_k_accuracy"):
        for classes in (2, 7, 40, 131):
            batch = [layout(one) for one in draw(metric, 45, classes, next(dtypes))]
            backend.check(metric, batch, **params_of(metric, classes))


@pytest.mark.parametrize("metric", ["accuracy", "f1", "confusion_matrix"])
def test_labels_and_predicted_labels_may_have_any_type(backend, metric):
    scores, target = draw(metric, 1700, 2)
    integers = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
    batches = [(scores.argmax(1)[:40].to(dtype), target[:40].to(dtype)) for dtype in (*integers, *FLOATS)]
    backend.check(metric, *batches, (scores.argmax(1), target), num_classes=2)
    backend.check(metric, (scores.argmax(1, keepdim=True), target[:, None]), num_classes=2)
    backend.check(metric, ((3 * scores).long(), target.int()), num_classes=2)


@pytest.mark.parametrize("metric", OF_CLASSES)
def test_a_bad_label_touches_no_other_memory_and_is_reported(backend, metric):
    for classes in (5, 200):
        scores, target = draw(metric, 64, classes)
        target[:6] = torch.tensor([-1, classes, -100, 2**32, 2**63 - 1, -(2**63)])
        fractions = torch.tensor([0.5, float("nan"), float("inf"), -1e30, 1.0])
        made = backend.create(metric, **params_of(metric, classes))
        made.update(backend.place(scores), backend.place(target))
        made.update(backend.place(scores[:5]), backend.place(fractions))
        with pytest.raises(mb.UsageError, match="given 10 labels"):
            made.compute()


def test_a_bad_predicted_label_is_reported(backend):
    made = backend.create("confusion_matrix", num_classes=3)
    made.update(backend.place(torch.tensor([3, -1, 2**40, 1])), backend.place(torch.tensor([0, 0, 9, 1])))
    assert (made.state["bad_labels"], made.state["matrix"].sum()) == (4, 1)


@pytest.mark.parametrize("metric", OF_CLASSES)
def test_threads_share_a_large_batch(backend, threads, metric):
    threads(3)
    sizes = ((4, 4000),) if backend.name.startswith("emulator") else ((4, 50_000), (300, 1000))
    for classes, rows in sizes:
        backend.check(metric, draw(metric, rows, classes), **params_of(metric, classes))
