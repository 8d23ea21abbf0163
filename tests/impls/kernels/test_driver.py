"""The real launcher, through the real cuda-bindings and NVRTC, on a stand-in libcuda: see native/libcuda.h.

A process keeps the first driver that it loads, so each test runs in a rank of its own.
"""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch

import metricbench as mb
from metricbench.impls.kernels import driver, gpu
from metricbench.plugins import building

from . import programs
from .batches import draw, far_apart


class StandIn:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.stream = 0
        driver.current_stream = lambda index: self.stream

    def create(self, metric, index=0, **params):
        driver.find_gpu = lambda device: driver.open_gpu(index)
        return gpu.GpuMetric(building.context(torch.device("cpu"), params, sync="packed"), metric)

    def read(self, name, kind=ctypes.c_int):
        return kind.in_dll(self.library, name).value

    def fail(self, call):
        self.failing = call and call.encode()
        ctypes.c_char_p.in_dll(self.library, "failing_call").value = self.failing


@pytest.fixture(scope="module")
def on_stand_in(launcher):
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a real driver")
    programs.require_nvrtc()
    path = programs.stand_in_driver("Hits", "SquaredError")
    return lambda test: launcher.run(1, lambda rank: test(StandIn(path)), distributed=False)[0]


def accuracy_of(scores, target):
    return (scores.argmax(1) == target).double().mean().item()


def test_an_update_is_one_launch_on_the_current_stream(on_stand_in):
    def run(cuda):
        metric, seen = cuda.create("accuracy", num_classes=10), []
        for cuda.stream in (0, 0x7F00_0000_0100, 0x200):
            metric.update(*draw("accuracy", 700, 10))
            seen.append((cuda.read("launches"), cuda.read("last_stream", ctypes.c_int64)))
        return seen, metric.compute().item()

    seen, value = on_stand_in(run)
    assert seen == [(1, 0), (2, 0x7F00_0000_0100), (3, 0x200)]
    assert value == pytest.approx(accuracy_of(*draw("accuracy", 700, 10)))


def test_each_gpu_launches_in_its_own_context_from_any_thread_and_leaves_the_callers(on_stand_in):
    def run(cuda):
        from cuda.bindings import driver as api

        metrics = [cuda.create("mse", index) for index in (0, 1, 1)]
        _, first_context = api.cuDevicePrimaryCtxRetain(0)
        api.cuCtxPushCurrent(first_context)
        batch = torch.full((70_000,), 3.0), torch.ones(70_000)
        for metric in metrics[:2]:
            metric.update(*batch)
        ThreadPoolExecutor().submit(metrics[2].update, *batch).result()
        kept = int(api.cuCtxGetCurrent()[1]) == int(first_context)
        return [metric.compute().item() for metric in metrics], kept, cuda.read("loads")

    assert on_stand_in(run) == ([4, 4, 4], True, 2)


def test_a_failure_of_any_driver_call_is_raised_with_its_name(on_stand_in):
    source = (programs.NATIVE / "libcuda.h").read_text()
    calls = set(re.findall(r"^CUresult (\w+)", source, re.MULTILINE)) - {
        "cuGetErrorString",
        "cuGetProcAddress",
    }

    def run(cuda):
        messages = {}
        for call in calls:
            driver.open_gpu.cache_clear()
            cuda.fail(call)
            try:
                cuda.create("mse").update(torch.ones(3), torch.ones(3))
            except driver.CudaError as error:
                messages[call] = str(error)
        return messages

    expected = "{} failed on cuda:0: CUDA_ERROR_ILLEGAL_ADDRESS (as the stand-in decided)"
    assert on_stand_in(run) == {call: expected.format(call) for call in calls}


def test_offsets_beyond_32_bits(on_stand_in):
    scores, target = draw("accuracy", 9, 40, torch.float16)

    def run(cuda):
        accuracy, mse = cuda.create("accuracy", num_classes=40), cuda.create("mse")
        accuracy.update(far_apart(scores), far_apart(target.byte()))
        mse.update(far_apart(torch.arange(5).half()), torch.zeros(5))
        return accuracy.compute().item(), mse.compute().item()

    assert on_stand_in(run) == pytest.approx((accuracy_of(scores, target), 6))


def test_planes_and_sequences_beyond_32_bits(on_stand_in):
    scores, target = draw("accuracy", 16, 5, torch.float16)

    def run(cuda):
        pixels, tokens = (
            cuda.create("accuracy", num_classes=5),
            cuda.create("token_accuracy", ignore_index=None),
        )
        pixels.update(far_apart(scores.T)[None], target[None])
        tokens.update(far_apart(scores.view(2, 40)).view(2, 8, 5), far_apart(target.byte().view(2, 8)))
        return pixels.compute().item(), tokens.compute().item()

    assert on_stand_in(run) == pytest.approx((accuracy_of(scores, target),) * 2)


def test_without_a_gpu_it_is_unsupported():
    with pytest.raises(mb.Unsupported, match="needs a GPU"):
        gpu.GpuMetric(building.context(torch.device("cpu"), {}), "mse")
