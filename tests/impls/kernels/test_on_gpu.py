"""What only a real GPU can show. The tests of values run there too, as the backend "gpu"."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import metricbench as mb

from .backends import Backend
from .batches import OF_CLASSES, OF_PAIRS, draw, for_every_kernel, params_of

pytestmark = pytest.mark.gpu
every_kernel = pytest.mark.parametrize("metric", [*OF_CLASSES, *OF_PAIRS, "inception_score"])


def set_up(metric, impl="custom-cuda", device="cuda"):
    made = mb.create(metric, impl, device=device, **params_of(metric, 10))
    return made, [tensor.to(device) for tensor in draw(metric, 50_000, 10)]


def assert_same(made, metric, *batches):
    """As gpu-tensor, which the tests without a GPU hold to NumPy."""
    other, _ = set_up(metric, "gpu-tensor", batches[0][0].device)
    for batch in batches:
        other.update(*batch)
    assert made.state["rows"] == other.state["rows"]
    torch.testing.assert_close(made.compute(), other.compute(), rtol=1e-6, atol=0)


def test_every_compiled_kernel_is_right_on_several_blocks(monkeypatch):
    """`make gpu-check` also runs this one under compute-sanitizer."""
    a_block_a_row = [(metric, draw(metric, 5, 4100), 4100) for metric in ("f1", "top_k_accuracy")]
    for metric, batch, classes in (*for_every_kernel(601, 9001), *a_block_a_row):
        Backend("gpu", monkeypatch).check(metric, batch, **params_of(metric, classes))


@every_kernel
def test_a_grid_that_fills_the_gpu_is_right(metric, monkeypatch):
    sizes = [(3_000_001, None)] if metric in OF_PAIRS else [(400_001, 10), (12_001, 300)]
    for rows, classes in sizes:
        Backend("gpu", monkeypatch).check(metric, draw(metric, rows, classes), **params_of(metric, classes))


@every_kernel
@pytest.mark.parametrize("impl", ["custom-cuda", "gpu-tensor"])
def test_an_update_never_waits_for_the_gpu(metric, impl):
    made, batch = set_up(metric, impl)
    torch.cuda.set_sync_debug_mode("error")
    try:
        made.update(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert made.state["rows"] == 50_000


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
    if torch.cuda.mem_get_info()[0] < 3 * rows:
        pytest.skip("needs 6 GiB of free GPU memory")
    values = torch.zeros(rows, dtype=torch.float16, device="cuda")
    values[-1] = 3
    mean, accuracy = mb.create("mean", "custom-cuda"), mb.create("accuracy", "custom-cuda", num_classes=8)
    mean.update(values, values)
    accuracy.update(values.view(-1, 8), torch.tensor([7], device="cuda").expand(rows // 8))
    assert (mean.compute(), accuracy.state["hits"]) == (3, 1)
