"""Device handling, on the fake CUDA device: it refuses mixed devices and records every wait for it."""

from unittest import mock

import pytest
import torch

import metricbench as mb
from metricbench.backends.fake_cuda import DEVICE, fake_cuda
from metricbench.impls.state import SYNCS
from tests.catalog.cases import OF_TENSORS
from tests.impls.shards import PLACEMENTS, build, draw, feed, mismatch


@pytest.mark.parametrize("name", OF_TENSORS)
def test_only_gpu_tensor_updates_and_resets_without_waiting(name):
    rows = draw(name, 30)
    with fake_cuda() as gpu:
        on_device = [column.to(DEVICE) for column in rows]
        for placement in PLACEMENTS:
            metric = build(name, placement, device=DEVICE)
            gpu.syncs.clear()
            metric.reset()
            feed(metric, on_device, [0, 3, 3, 30], DEVICE)
            assert bool(gpu.syncs) == (placement != "gpu-tensor"), gpu.syncs
            assert not mismatch(name, metric.compute(), rows)


def test_predicted_labels_need_no_wait_either():
    with fake_cuda() as gpu:
        labels = torch.arange(7).to(DEVICE)
        metric = build("confusion_matrix", "gpu-tensor", device=DEVICE)
        gpu.syncs.clear()
        metric.update(labels.float(), labels)
        assert gpu.syncs == []
        assert torch.equal(metric.compute().cpu(), torch.eye(7, dtype=torch.int64))


@pytest.mark.parametrize("name", OF_TENSORS)
def test_only_a_metric_that_keeps_rows_refuses_to_be_captured_in_a_graph(name):
    rows = draw(name, 30)
    with fake_cuda():
        metric = feed(build(name, "gpu-tensor", device=DEVICE), rows, [0, 10], DEVICE)
        on_device = [column[10:].to(DEVICE) for column in rows]
        with mock.patch.multiple(
            torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
        ):
            if not metric.state.storage.ragged:
                metric.update(*on_device)
            else:
                with pytest.raises(mb.UsageError, match="cannot be captured in a CUDA graph"):
                    metric.update(*on_device)
                rows = [column[:10] for column in rows]
        assert not mismatch(name, metric.compute(), rows)


@pytest.mark.gpu
def test_a_real_graph_cannot_capture_a_module_that_keeps_rows():
    metric, rows = mb.module("roc_auc", device="cuda"), draw("roc_auc", 30)
    on_device = [column.cuda() for column in rows]
    metric.update(*on_device)
    with pytest.raises(mb.UsageError, match="cannot be captured"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        metric.update(*on_device)
    assert not mismatch("roc_auc", metric.compute(), rows)


def merge_on_the_device(rank):
    wrong = []
    with fake_cuda():
        for name in ("accuracy", "collection", "r2", "max_absolute_error", "roc_auc", "best_examples"):
            rank.note(name)
            rows = draw(name, 30)
            for sync in SYNCS:
                metric = build(name, "gpu-tensor", device=DEVICE, sync=sync)
                value = feed(metric, rows, [[0, 11, 30], []][rank.index], DEVICE).compute()
                tensors = value.values() if isinstance(value, dict) else [value]
                if mismatch(name, value, rows) or any(tensor.device != DEVICE for tensor in tensors):
                    wrong.append((name, sync))
    return wrong


def test_states_on_a_gpu_merge_over_gloo_and_results_stay_there(launcher):
    assert launcher.run(2, merge_on_the_device) == [[], []]


def multiply_across_devices(rank):
    rows, reasons = draw("precision", 40), []
    with fake_cuda():
        for sync in SYNCS:
            for placements in (("cpu-tensor", "gpu-tensor"), ("gpu-tensor", "python-float")):
                precision, recall = (
                    build(name, placement, device=DEVICE, sync=sync)
                    for name, placement in zip(("precision", "recall"), placements, strict=True)
                )
                product = feed(precision * recall, rows, [[0, 9], [9, 40]][rank.index], DEVICE)
                reasons.append(mismatch("precision_times_recall", product.compute(), rows))
    return reasons


def test_a_product_takes_factors_whose_states_are_on_different_devices(launcher):
    assert launcher.run(2, multiply_across_devices) == [[""] * 10] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", OF_TENSORS)
def test_gpu_tensor_never_waits_for_a_real_gpu(name):
    device = torch.device("cuda", 0)
    rows = draw(name, 300)
    on_device, metric = [column.to(device) for column in rows], build(name, "gpu-tensor", device=device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        feed(metric, on_device, [0, 3, 300], device)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not mismatch(name, metric.compute(), rows)
