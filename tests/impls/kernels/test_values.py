"""The kernels of sums, moments and the inception score against NumPy, wherever they can run."""

from itertools import cycle

import pytest
import torch

import metricbench as mb

from .batches import FLOATS, LAYOUTS, OF_PAIRS, draw, params_of

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("metric", OF_PAIRS)
def test_every_pair_of_types_is_summed_in_double_precision(backend, metric):
    mixed = [(torch.float16, torch.float32), (torch.bfloat16, torch.float32), (torch.float32, torch.float64)]
    for first, second in [*zip(FLOATS, FLOATS, strict=True), *mixed]:
        preds, target = draw(metric, 1037)
        backend.check(metric, (preds.to(first), target.to(second)))


@pytest.mark.parametrize("metric", OF_PAIRS)
def test_batches_of_any_size_add_up(backend, metric):
    backend.check(metric, *(draw(metric, rows) for rows in (0, 1, 33, 13_001, 0, 4100)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_where_it_lies(backend, layout):
    for dtype in FLOATS:
        preds, target = draw("mse", 1100, dtype=dtype)
        backend.check("mse", (layout(preds), layout(target)))
        backend.check("mse", (preds, layout(target)))
        for classes in (7, 136):
            probabilities = layout(*draw("inception_score", 37, classes, dtype))
            backend.check("inception_score", [probabilities], num_classes=classes)


def test_integers_are_values_too(backend):
    for dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, torch.uint16):
        backend.check("mse", (torch.arange(-99, 100).to(dtype), torch.arange(199)))
    backend.check("inception_score", [torch.eye(5, dtype=torch.int64)], num_classes=5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_finite_half_precision_value_is_widened_exactly(backend, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype)
    values = values[values.isfinite()]
    for layout in (torch.clone, LAYOUTS[2]):
        made = backend.create("max_absolute_error")
        made.update(backend.place(layout(values)), backend.place(values.float()))
        assert made.compute() == 0


@pytest.mark.parametrize("metric", OF_PAIRS)
def test_nans_infinities_and_zeros_give_what_the_definition_gives(backend, metric):
    dtypes, places = cycle(FLOATS), cycle((0, 70, 31))
    for pair in ((NAN, 1), (1, NAN), (INF, 1), (1, -INF), (INF, INF), (0, 0), (1, 0), (1, -1)):
        preds, target = draw(metric, 71, dtype=next(dtypes))
        place = next(places)
        preds[place], target[place] = pair
        backend.check(metric, (preds, target), draw(metric, 5))


@pytest.mark.parametrize("metric", ["r2", "pearson"])
def test_moments_survive_a_large_offset_and_a_tiny_scale(backend, metric):
    batches = [draw(metric, rows, dtype=torch.float64) for rows in (7001, 3, 500)]
    backend.check(metric, *([one + 1e5 for one in batch] for batch in batches))
    backend.check(metric, *([(one * 1e-30).float() for one in batch] for batch in batches))


def test_a_constant_column_has_no_variance_at_all(backend):
    made = backend.create("r2")
    for rows in (7001, 3):
        made.update(*[backend.place(torch.full((rows,), 0.1, dtype=torch.float64))] * 2)
    assert made.state["moments"].tolist() == [7004, 0.1, 0]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_inception_score_at_every_width(backend, dtype):
    for classes, rows in ((2, 3000), (8, 100), (128, 19), (129, 19), (1000, 30), (2056, 9), (2049, 3)):
        batches = [draw("inception_score", some, classes, dtype) for some in (rows, 1)]
        backend.check("inception_score", *batches, num_classes=classes)


@pytest.mark.parametrize("value", [0.0, -0.0, 1e-42, 1e-310, NAN])
def test_odd_probabilities_give_what_the_definition_gives(backend, value):
    for dtype in (torch.float32, torch.float64):
        (probabilities,) = draw("inception_score", 20, 12, dtype)
        probabilities[7, 3] = value
        backend.check("inception_score", [probabilities], num_classes=12)


@pytest.mark.parametrize("value", [-0.25, 1.25, INF])
def test_a_value_that_is_no_probability_is_reported(backend, value):
    for dtype, classes in zip(FLOATS, (12, 7, 136, 2056), strict=True):
        (probabilities,) = draw("inception_score", 20, classes, dtype)
        probabilities[7, 3], probabilities[8, 3], probabilities[-1, -1] = value, NAN, value
        made = backend.create("inception_score", num_classes=classes)
        made.update(backend.place(probabilities))
        with pytest.raises(mb.UsageError, match="given 2 scores that are not from 0 to 1"):
            made.compute()


@pytest.mark.parametrize("metric", ["max_absolute_error", "pearson", "inception_score"])
def test_threads_share_a_large_batch(backend, threads, metric):
    threads(3)
    rows = 20_000 if backend.name.startswith("emulator") else 150_001
    backend.check(metric, draw(metric, rows, 3), draw(metric, rows + 1, 3), **params_of(metric, 3))
