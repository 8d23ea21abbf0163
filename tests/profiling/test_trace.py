import pytest

from metricbench.profiling.trace import Trace
from metricbench.store.traces import LOOP, UPDATE


def event(cat, name, start, end, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "ts": start, "dur": end - start, "tid": tid, "args": args}


def trace(*events):
    spans = [event("user_annotation", LOOP, 100, 200), event("user_annotation", UPDATE, 120, 140)]
    return Trace({"traceEvents": [{"ph": "M", "name": "process_name"}, *events, *spans]})


def test_idle_share_counts_overlapping_streams_once_and_only_within_the_loop():
    found = trace(
        event("kernel", "before", 50, 110, tid=7),
        event("kernel", "long", 130, 160, tid=7),
        event("kernel", "beside", 135, 140, tid=8),
        event("gpu_memcpy", "overlapping", 150, 170, tid=8),
        event("gpu_memset", "past the end", 195, 300, tid=7),
        event("gpu_user_annotation", LOOP, 100, 200, tid=7),
    )
    assert found.idle_share(LOOP) == pytest.approx(1 - (10 + 40 + 5) / 100)


def test_a_kernel_belongs_to_the_span_that_launched_it():
    found = trace(
        event("cuda_runtime", "cudaLaunchKernel", 110, 112, correlation=1),
        event("kernel", "forward", 125, 130, tid=7, correlation=1),
        event("cuda_runtime", "cudaLaunchKernel", 121, 122, correlation=2),
        event("kernel", "argmax", 150, 160, tid=7, correlation=2),
        event("cuda_driver", "cuLaunchKernel", 123, 124, correlation=3),
        event("kernel", "fused", 160, 170, tid=7, correlation=3),
        event("cuda_runtime", "cudaMemcpyAsync", 125, 126, correlation=4),
        event("gpu_memcpy", "Memcpy DtoH", 170, 171, tid=7, correlation=4),
    )
    assert found.kernel_launches(UPDATE) == 2


def test_a_trace_without_device_events_gives_unknown_and_not_zero():
    found = trace(event("cpu_op", "aten::sum", 121, 125))
    assert (found.idle_share(LOOP), found.kernel_launches(UPDATE)) == (None, None)


def test_operators_are_the_outermost_on_the_calling_thread():
    found = trace(
        event("cpu_op", "aten::linear", 105, 115),
        event("cpu_op", "aten::empty", 121, 122),
        event("cpu_op", "aten::sum", 121, 125),
        event("cpu_op", "aten::copy_", 126, 139, tid=2),
        event("cpu_op", "scripted_function", 127, 138),
        event("cpu_op", "aten::eq", 128, 130),
        event("cpu_op", "aten::add_", 131, 133),
    )
    assert found.operators(UPDATE) == 3
