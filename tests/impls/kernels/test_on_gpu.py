"""What only a real GPU can show. The tests of values run there too, as the backend "gpu"."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import torch

import metricbench as mb

from .backends import Backend
from .batches import OF_CLASSES, OF_PAIRS, channels_last
from .cuda_cases import (
    OF_MAPS,
    OF_SCORES,
    OF_TOKENS,
    drawn,
    for_every_entry,
    images,
    maps,
    scores,
    similar_images,
    tokens,
)

pytestmark = pytest.mark.gpu

CASES = {
    **{metric: partial(drawn, metric, 50_000, 10) for metric in (*OF_CLASSES, *OF_PAIRS, "inception_score")},
    **{metric: partial(maps, metric, 4, 19, 128, 256) for metric in ("iou", "calibration_error")},
    **{metric: partial(tokens, metric, 4, 20_000, 101) for metric in OF_TOKENS},
    **{metric: partial(scores, metric, 20_000, 8) for metric in OF_SCORES},
    "psnr": partial(images, 4, 3, 128, 256),
    "ssim": partial(similar_images, 4, 3, 128, 256),
}
every_kernel = pytest.mark.parametrize("metric", CASES)


@pytest.fixture
def check(monkeypatch):
    return lambda metric, batch, params: Backend("gpu", monkeypatch).check(metric, batch, **params)


def set_up(metric, impl="custom-cuda", device="cuda"):
    _, batch, params = CASES[metric]()
    return mb.create(metric, impl, device=device, **params), [tensor.to(device) for tensor in batch]


def assert_same(made, metric, *batches):
    """As gpu-tensor, which the tests without a GPU hold to NumPy."""
    other, _ = set_up(metric, "gpu-tensor", batches[0][0].device)
    for batch in batches:
        other.update(*batch)
    assert made.state["rows"] == other.state["rows"]
    torch.testing.assert_close(made.compute(), other.compute(), rtol=2e-6, atol=0)


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_every_compiled_kernel_is_right_on_several_blocks(check):
    """`make gpu-check` also runs this one under compute-sanitizer."""
    a_block_a_row = [
        *(drawn(metric, 5, 4100) for metric in ("f1", "top_k_accuracy")),
        *(tokens(metric, 2, 4, 8301, dtype=torch.bfloat16) for metric in OF_TOKENS),
    ]
    for case in (*for_every_entry(601, 9001), *a_block_a_row):
        check(*case)


@pytest.mark.parametrize("metric", [*OF_CLASSES, *OF_PAIRS, "inception_score"])
def test_rows_that_fill_the_gpu_are_right(metric, check):
    for rows, classes in [(3_000_001, None)] if metric in OF_PAIRS else [(400_001, 10), (12_001, 300)]:
        check(*drawn(metric, rows, classes))


@pytest.mark.parametrize("metric", OF_MAPS)
def test_maps_that_fill_the_gpu_are_right_also_where_all_pixels_are_alike(metric, check):
    _, (preds, target), params = maps(metric, 3, 5, 1024, 1024, dtype=torch.bfloat16, labels=torch.uint8)
    preds[0, 2], target[0] = 1, 2
    for batch in ((preds, target), (channels_last(preds), target), (preds[..., 1:], target[..., 1:])):
        check(metric, batch, params)


@pytest.mark.parametrize("metric", OF_TOKENS)
def test_shifted_logits_of_a_real_vocabulary_are_right(metric, check):
    check(*tokens(metric, 2, 65, 50_257, dtype=torch.bfloat16))
    check(*tokens(metric, 2, 1500, 8301, dtype=torch.bfloat16))


@pytest.mark.parametrize("metric", OF_SCORES)
def test_scores_that_fill_the_gpu_are_right_also_in_one_bin(metric, check):
    for labels in (torch.int64, torch.uint8, torch.int16):
        _, (preds, target), params = scores(metric, 1_000_001, 7, dtype=torch.bfloat16, labels=labels)
        preds[:500_000] = 1
        check(metric, (preds, target), params)


def test_images_that_fill_the_gpu_are_right(check):
    for dtype in (torch.uint8, torch.bfloat16):
        check(*images(8, 3, 1001, 1001, dtype=dtype))
        check(*similar_images(2, 3, 1001, 1001, dtype=dtype, border="reflect"))


@every_kernel
@pytest.mark.parametrize("impl", ["custom-cuda", "gpu-tensor"])
def test_an_update_never_waits_for_the_gpu(metric, impl):
    made, batch = set_up(metric, impl)
    with never_waiting():
        made.update(*batch)
    assert_same(made, metric, batch)


@every_kernel
def test_an_update_allocates_nothing(metric):
    made, batch = set_up(metric)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    made.update(*batch)
    made.update(*(tensor[1::2] for tensor in batch))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@every_kernel
def test_even_the_first_update_can_be_captured_and_replayed_across_a_reset(metric):
    made, batch = set_up(metric)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        made.update(*batch)
    graph.replay()
    made.reset()
    graph.replay()
    before = [tensor.clone() for tensor in batch]
    batch[0].copy_(batch[0].flip(0))
    graph.replay()
    assert_same(made, metric, before, batch)


@pytest.mark.parametrize("metric", ["mse", "perplexity", "ssim"])
def test_the_last_block_never_adds_the_sums_of_an_earlier_launch(metric):
    """Two batches take turns, so a stale sum would change the total, which must repeat bit for bit."""
    made, batch = set_up(metric)
    preds, target = (torch.cat([one] * 16) for one in batch)
    totals = []
    for scaled in (preds, 2 * preds) * 500:
        made.reset()
        made.update(scaled, target)
        totals.append(made.state["total"].clone())
    assert torch.stack(totals).view(-1, 2).unique(dim=0).shape == (1, 2)


@every_kernel
def test_a_module_runs_the_kernel_and_its_update_never_waits(metric):
    """Without the kernel it would run tensor code, and pass every scenario all the same."""
    (made, batch), (kernel, _) = set_up(metric, "module"), set_up(metric)
    assert "custom-cuda kernel" in repr(made)
    with never_waiting():
        made.update(*batch)
    kernel.update(*batch)
    torch.testing.assert_close(made.compute(), kernel.compute())
    torch.testing.assert_close(made(*batch), kernel.compute())


@pytest.mark.parametrize("metric", ["binary_f1", "roc_auc"])
def test_modules_share_a_step_that_torch_compile_replays_as_a_cuda_graph(metric):
    """A replay runs no Python, so it must leave out the update: `roc_auc` appends its rows to a list."""
    step = torch.compile(
        lambda made, preds, target: made.update(preds.square(), target), mode="reduce-overhead"
    )
    preds, target = (one.cuda() for one in scores(metric, 4000)[1])
    target.clamp_(max=1)
    for _ in range(2):
        made, plain = (mb.module(metric, device="cuda") for _ in range(2))
        for one, labels in zip(preds.chunk(8), target.chunk(8), strict=True):
            step(made, one.clone(), labels.clone())
            plain.update(one.square(), labels)
        assert (made.rows, made.compute()) == (4000, plain.compute())


def test_an_update_waits_its_turn_on_a_side_stream():
    made, batch = set_up("mse")
    late, stream = torch.zeros_like(batch[0]), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        late.copy_(batch[0])
        made.update(late, batch[1])
    stream.synchronize()
    assert_same(made, "mse", batch)


def test_the_last_gpu_can_be_updated_from_a_new_thread():
    made, batch = set_up("f1", device=f"cuda:{torch.cuda.device_count() - 1}")
    with ThreadPoolExecutor() as pool:
        pool.submit(made.update, *batch).result()
    assert_same(made, "f1", batch)


def test_inputs_on_the_cpu_are_refused():
    with pytest.raises(mb.UsageError, match="inputs are on cpu"):
        mb.create("mse", "custom-cuda").update(torch.ones(3), torch.ones(3))


def test_more_than_2_to_the_31_values():
    rows = 2**31 + 8
    if torch.cuda.mem_get_info()[0] < 4 * rows:
        pytest.skip("needs 8 GiB of free GPU memory")
    values = torch.zeros(rows, dtype=torch.float16, device="cuda")
    values[-1] = 3
    mean, accuracy = mb.create("mean", "custom-cuda"), mb.create("accuracy", "custom-cuda", num_classes=8)
    mean.update(values, values)
    accuracy.update(values.view(-1, 8), torch.tensor([7], device="cuda").expand(rows // 8))
    assert (mean.compute(), accuracy.state["hits"]) == (3, 1)
    binary, iou = mb.create("binary_f1", "custom-cuda"), mb.create("iou", "custom-cuda", num_classes=2)
    labels = torch.ones(rows, dtype=torch.uint8, device="cuda")
    values[-1] = 1
    binary.update(values, labels)
    iou.update(values.expand(1, 2, rows), labels[None])
    assert [binary.state[name] for name in ("rows", "hits", "actual")] == [rows, 1, rows]
    assert (iou.state["predicted"].tolist(), iou.state["actual"].tolist()) == ([rows, 0], [0, rows])
