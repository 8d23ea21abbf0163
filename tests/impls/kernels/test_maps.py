"""The kernels of classes on maps, with `ignore_index`, and of calibration and images, against NumPy."""

from itertools import cycle

import pytest
import torch

import metricbench as mb

from .batches import (
    FLOATS,
    MAP_LAYOUTS,
    OF_CLASSES,
    as_map,
    awkward_scores,
    channels_last,
    cropped,
    params_of,
    random,
    random_labels,
)

OF_MAPS = (*OF_CLASSES, "calibration_error")
NAN = float("nan")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ties_nans_and_infinities_follow_argmax_across_planes(backend, dtype):
    for metric in ("iou", "top_k_accuracy"):
        for classes in (2, 5, 19, 40):
            batch = [as_map(one, 2, 3, 25) for one in awkward_scores(150, classes, dtype)]
            backend.check(metric, batch, **params_of(metric, classes))


@pytest.mark.parametrize("metric", ["iou", "top_k_accuracy", "calibration_error"])
def test_a_plane_longer_than_a_run_of_the_cpu_is_counted_whole(backend, metric):
    scores, target = random(1, 3, 8300), random_labels(1, 8300, classes=3, ignored=255)
    if metric != "calibration_error":
        scores[0, 1, 4096] = NAN
    backend.check(metric, (scores, target), ignore_index=255, **params_of(metric, 3))


@pytest.mark.parametrize("layout", MAP_LAYOUTS)
def test_maps_of_any_layout_are_read_where_they_lie(backend, layout):
    dtypes = cycle(FLOATS)
    for metric in OF_MAPS:
        scores, target = (
            random(2, 5, 3, 37, dtype=next(dtypes)),
            random_labels(2, 3, 37, classes=5, ignored=255),
        )
        batches = (layout(scores), target), (scores, layout(target.byte())), (layout(scores), layout(target))
        backend.check(metric, *batches, ignore_index=255, **params_of(metric, 5))


def test_labels_may_have_a_channel_and_maps_any_number_of_dimensions(backend):
    for shape in ((3, 1), (1, 1, 1), (2, 700), (2, 2, 3, 2, 17), (2,) * 7):
        scores, target = random(shape[0], 4, *shape[1:]), random_labels(*shape, classes=4)
        batches = (scores, target.unsqueeze(1)), (cropped(scores), cropped(target))
        backend.check("iou", *batches, (scores[:0], target[:0]), num_classes=4)


@pytest.mark.parametrize("metric", ["accuracy", "iou", "confusion_matrix"])
def test_a_predicted_label_is_not_checked_where_the_label_is_ignored(backend, metric):
    for classes, width in ((3, 5), (3, 300), (70, 300)):
        target = random_labels(2, 3, width, classes=classes, ignored=255)
        preds = random_labels(3, 2, width, classes=classes).transpose(0, 1).masked_fill(target == 255, 99)
        batches = (preds, target), (preds.byte(), cropped(target.byte())), (preds.to(torch.uint16), target)
        backend.check(metric, *batches, num_classes=classes, ignore_index=255)


@pytest.mark.parametrize("ignored", [0, 2, -1, -100, 255, 2**31 - 1, -(2**31)])
def test_any_label_may_be_ignored_in_any_type_that_holds_it(backend, ignored):
    target = random_labels(90, classes=3, ignored=ignored)
    types = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, *FLOATS)
    targets = [target.to(one) for one in types if torch.equal(target.to(one).double(), target.double())]
    scores = random(90, 3)
    backend.check("f1", *((scores, one) for one in targets), num_classes=3, ignore_index=ignored)


@pytest.mark.parametrize("metric", OF_MAPS)
def test_ignored_rows_of_many_classes_count_nowhere(backend, metric):
    for classes in (33, 200):
        scores, target = random(50, classes), random_labels(50, classes=classes, ignored=1)
        scores[target == 1] = 7
        batches = (scores, target), (scores, torch.ones_like(target))
        backend.check(metric, *batches, ignore_index=1, **params_of(metric, classes))


@pytest.mark.parametrize(
    ("ignored", "label", "dtype"),
    [
        (-100, 156, torch.uint8),
        (255, -1, torch.int8),
        (255, 255 + 2**32, torch.int64),
        (-1, 2**32 - 1, torch.int64),
        (255, 255.5, torch.float32),
        (257, 256, torch.bfloat16),
        (2**31 - 1, 2**31, torch.float32),
        (None, -1, torch.int64),
    ],
    ids=str,
)
def test_a_label_that_only_resembles_the_ignored_one_is_bad(backend, ignored, label, dtype):
    target = random_labels(2, 35, classes=3).to(dtype)
    target[0, 3] = target[1, 34] = label
    for metric in ("iou", "calibration_error"):
        made = backend.create(metric, num_classes=3, ignore_index=ignored)
        made.update(backend.place(random(2, 3, 35)), backend.place(target))
        assert (made.state["bad_labels"], made.state["rows"]) == (2, 70)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_bin_of_confidence_includes_its_upper_edge(backend, dtype):
    for bins in (1, 8, 15, 1000):
        edges = (torch.arange(bins + 1, dtype=torch.float64) / bins).to(dtype)
        confidence = torch.cat([edges, *(edges.nextafter(torch.full_like(edges, end)) for end in (0, 1))])
        scores = torch.stack([confidence / 2, confidence], 1)
        backend.check("calibration_error", (scores, random_labels(len(scores))), num_classes=2, bins=bins)


def test_a_nan_confidence_spoils_the_result_and_one_out_of_range_is_reported(backend):
    scores, target = random(1, 3, 40), random_labels(1, 40, classes=3)
    scores[0, 1, 7] = NAN
    assert backend.check("calibration_error", (scores, target), num_classes=3).compute().isnan()
    scores[0, 0, 8], scores[0, :, 39], scores[0, 0, 9] = 1.5, -1, -1
    made = backend.create("calibration_error", num_classes=3)
    made.update(backend.place(scores), backend.place(target))
    with pytest.raises(mb.UsageError, match="given 5 scores"):
        made.compute()


def test_every_logit_is_counted_though_the_highest_of_each_row_is_a_probability(backend):
    dtypes = cycle(FLOATS)
    for shape in ((70, 7), (70, 8), (9, 300), (3, 4200), (2, 5, 48)):
        target = random_labels(shape[0], *shape[2:], classes=shape[1], ignored=-1)
        logits = random(*shape, dtype=next(dtypes)) - 0.1
        batches = [(layout(logits), target) for layout in (torch.clone, channels_last, cropped)]
        made = backend.check("calibration_error", *batches, num_classes=shape[1], ignore_index=-1)
        with pytest.raises(mb.UsageError, match="scores that are not from 0 to 1"):
            made.compute()


def test_the_default_range_of_images_ends_at_the_same_targets_in_every_type(backend):
    for dtype in FLOATS:
        target = torch.tensor([-0.5, 1.5, -0.51, 1.51, 0.5], dtype=dtype).repeat(41)
        assert backend.check("psnr", (target + 9, target)).state["outside"] == 82


@pytest.mark.parametrize("metric", OF_MAPS)
def test_threads_share_large_maps_with_long_runs_of_one_class(backend, threads, metric):
    threads(3)
    width = 500 if backend.name.startswith("emulator") else 9001
    target = random_labels(3, 2, 1, classes=7, ignored=255).repeat(1, 1, width)
    scores = random(3, 7, 2, width)
    batches = (scores, target), (channels_last(scores), target.byte())
    backend.check(metric, *batches, ignore_index=255, **params_of(metric, 7))


@pytest.mark.parametrize("layout", MAP_LAYOUTS)
def test_images_of_any_layout_and_type(backend, layout):
    for dtype in (*FLOATS, torch.uint8):
        preds, target = (255 * random(2, 2, 3, 4, 37)).to(dtype)
        batches = (
            (layout(preds), layout(target)),
            (layout(preds), target),
            (preds[:, :1], target[:, 0].float()),
        )
        backend.check("psnr", *batches, data_range=255)
        backend.check("psnr", *batches)


def test_the_largest_errors_of_bytes_are_summed_exactly(backend, threads):
    threads(3)
    size = 70_001 if backend.name.startswith("emulator") else 300_001
    black, white = (torch.full((1, size), value, dtype=torch.uint8) for value in (0, 255))
    made = backend.check("psnr", (black, white), (white, black), data_range=255)
    assert made.state["total"] == 2 * size * 255**2
