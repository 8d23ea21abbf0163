"""The kernels of perplexity and token accuracy against NumPy, wherever they can run."""

import math
from itertools import cycle

import pytest
import torch

import metricbench as mb

from .batches import FLOATS, MAP_LAYOUTS, awkward_scores, random, random_labels

OF_TOKENS = ("perplexity", "token_accuracy")
NAN, INF = float("nan"), float("inf")


def tokens(*shape, dtype=torch.float32):
    """Logits, and labels of which some are ignored and a third of the rest are the likeliest."""
    logits, target = (
        (12 * random(*shape) - 4).to(dtype),
        random_labels(*shape[:-1], classes=shape[-1], ignored=-100),
    )
    return logits, torch.where(target % 3 == 0, logits.argmax(-1), target)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("metric", OF_TOKENS)
def test_each_batch_has_its_own_vocabulary(backend, metric, dtype):
    for sizes in ((2, 3, 8, 17), (33, 64, 65), (511, 513, 1100), (9001,)):
        backend.check(metric, *(tokens(2, 5, size, dtype=dtype) for size in sizes))


@pytest.mark.parametrize("metric", OF_TOKENS)
def test_shifted_views_and_any_leading_dimensions(backend, metric):
    for size in (5, 300):
        logits, target = tokens(3, 20, size)
        batches = (
            (logits[:, :-1], target[:, 1:]),
            (logits[0], target[0].int()),
            (logits[:, :0], target[:, :0]),
        )
        backend.check(metric, *batches, (logits[..., :-1], target.clamp(max=size - 2)), tokens(2, 2, 3, size))


@pytest.mark.parametrize("layout", MAP_LAYOUTS)
def test_any_layout_is_read_where_it_lies(backend, layout):
    dtypes = cycle(FLOATS[:3])
    for metric in OF_TOKENS:
        for size in (7, 600):
            backend.check(metric, [layout(one) for one in tokens(2, 18, size, dtype=next(dtypes))])


def test_token_accuracy_follows_argmax(backend):
    for size in (4, 40, 300):
        logits, target = awkward_scores(40, size, torch.bfloat16)
        backend.check("token_accuracy", (logits.view(2, 20, -1), target.view(2, 20)), ignore_index=None)


@pytest.mark.parametrize("rival", [2.0, 1.0, NAN], ids=["higher", "equal", "nan"])
def test_one_rival_is_seen_in_every_part_of_a_long_row(backend, rival):
    places = [0, 31, 32, 2047, 2048, 2079, 2080, 2111, 2112, 4095, 4096, 4159, 4160, 4191, 4192, 4199]
    logits = torch.zeros(len(places) + 1, 4200)
    logits[range(len(places)), places], logits[:, 3000] = rival, 1
    backend.check("token_accuracy", (logits, torch.full((len(logits),), 3000)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logits_that_rise_fall_or_lie_far_from_0(backend, dtype):
    ramp, largest = torch.linspace(-300, 300, 1500, dtype=torch.float64), torch.finfo(dtype).max
    rows = [
        ramp,
        -ramp,
        ramp / 100 + 1e4,
        ramp / 100 - 1e4,
        *(torch.full_like(ramp, x) for x in (largest, -largest)),
    ]
    for row in rows:
        backend.check("perplexity", (row.to(dtype)[None], row.argmax()[None]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_logit_of_minus_infinity_has_no_probability(backend, dtype):
    for size in (3, 2100):
        logits = torch.full((3, size), -INF, dtype=dtype)
        logits[0, 0] = logits[1, -1] = logits[2, 1] = logits[2, -1] = -5
        made = backend.check("perplexity", (logits, torch.tensor([0, size - 1, 1])))
        assert made.state["total"].item() == pytest.approx(math.log(2))
        assert backend.check("perplexity", (logits, torch.tensor([1, size - 1, 1]))).compute() == INF
        logits[1] = -INF
        assert backend.check("perplexity", (logits, torch.tensor([0, 0, 1]))).compute().isnan()


@pytest.mark.parametrize("value", [NAN, INF])
def test_a_nan_or_plus_infinity_gives_nan_unless_its_token_is_ignored(backend, value):
    for place, dtype in zip((0, 1, 511, 600, 1090, 1100), cycle(FLOATS)):
        logits = random(2, 1101, dtype=dtype)
        logits[1, place] = value
        assert backend.check("perplexity", (logits, torch.tensor([1, 1]))).compute().isnan()
        assert backend.check("perplexity", (logits, torch.tensor([1, -100]))).compute().isfinite()


@pytest.mark.parametrize("metric", OF_TOKENS)
def test_a_label_outside_its_batchs_vocabulary_is_reported(backend, metric):
    made = backend.create(metric)
    for size in (6, 300):
        made.update(
            backend.place(random(1, 5, size)), backend.place(torch.tensor([[size, -1, 2**40, -100, 5]]))
        )
    assert made.state["rows"] == 8
    with pytest.raises(mb.UsageError, match="given 6 labels"):
        made.compute()


@pytest.mark.parametrize("metric", OF_TOKENS)
def test_threads_share_a_large_batch(backend, threads, metric):
    threads(3)
    logits, target = tokens(3, 8 if backend.name.startswith("emulator") else 70, 1000)
    backend.check(metric, (logits[:, :-1], target[:, 1:]))
