"""The probes, which run on a rank. Each is called separately, so one that fails loses no other's result."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch.autograd.profiler import record_function

from ..backends import backend_for
from ..backends.fake_cuda import DEVICE, fake_cuda
from ..errors import Unsupported
from ..inputs.batch import call
from ..launch import Rank
from ..modes.call_sites import CallSite, describe_error
from ..plugins import registry
from ..plugins.contract import Metric
from ..store import Case, Contender, SyncSite
from ..store.traces import LOOP, UPDATE
from ..workloads.opening import build_metric, open_workload
from ..workloads.specs import varied
from ..workloads.workload import Workload, copy_batch
from .collectives import log_collectives
from .graphs import count_graphs
from .recording import Tracer, profiler, read_trace
from .replay import Replay
from .state import growth, state_bytes

Reading = dict[str, Any]
"""Some fields of a `Profile`, as measured on one rank."""


@dataclass
class _ProfiledCase:
    case: Case
    contender: Contender
    workload: Workload
    replay: Replay
    metric: Metric | None = None


def gpu_only(rank: Rank) -> set[tuple[str, str]]:
    """Return the metric and name of each implementation that needs a GPU."""
    return {(one.metric, one.name) for one in registry.implementations() if "cpu" not in one.devices}


def set_up(rank: Rank, case: Case, contender: Contender) -> None:
    """Open the case's workload and capture its replay, for the probes that follow on this rank."""
    rank.state.pop(__name__, None)
    rank.note("the workload's set-up")
    workload = open_workload(case, rank.device)
    rank.state[__name__] = _ProfiledCase(case, contender, workload, Replay.capture(workload, rank))


def graphs(rank: Rank) -> Reading:
    """Count what a lazy device compiles, runs and copies. Run it first, before another probe compiles."""
    target: _ProfiledCase = rank.state[__name__]
    replay = target.replay
    if target.case.distinct_batches == 1:  # One batch cannot show a shape that depends on the values.
        replay = Replay.capture(open_workload(varied(target.case), rank.device), rank)
    rank.note("the constructor")
    return count_graphs(rank, build_metric(target.case, target.contender, rank.device), replay)


def host_syncs(rank: Rank) -> Reading:
    """Count the host reads in an update, and on an accelerator the host synchronisations too."""
    metric, replay = _warmed_up(rank)
    if not replay.batches:
        return {}
    backend = backend_for(rank.device)
    with _force_eager():
        replay.feed_uncounted(metric)
        with backend.log_syncs() as log:
            replay.feed(metric, replay.counted)
    reads = {
        "host_reads_per_update": len(log.reads) / len(replay.counted),
        "read_sites": _count_sites(log.reads, replay),
    }
    return reads if backend.on_host else {**_sync_fields(log.syncs, replay, "measured"), **reads}


def predicted_syncs(rank: Rank) -> Reading:
    """Count the host synchronisations in an update on the fake CUDA device, or note why that fails."""
    target: _ProfiledCase = rank.state[__name__]
    try:
        with _force_eager(), fake_cuda() as gpu:
            metric, replay = build_metric(target.case, target.contender, DEVICE), target.replay.to(DEVICE)
            replay.feed_uncounted(metric)
            gpu.syncs.clear()
            replay.feed(metric, replay.counted)
    except Unsupported as reason:
        return {"note": f"it declines to run on the fake CUDA device: {reason}"}
    except Exception as error:
        return {"note": f"on the fake CUDA device it stops with {describe_error(error)}"}
    return _sync_fields(gpu.syncs, replay, "predicted") if replay.batches else {}


def operators_and_memory(rank: Rank) -> Reading:
    """Count operators, kernels and peak memory. Run it late: on a CPU, tracemalloc then slows the rank."""
    metric, replay = _warmed_up(rank)
    metric.reset()
    with profiler(rank.device, memory=backend_for(rank.device).on_host) as profile:
        replay.feed(metric, range(replay.counted.start))
        with record_function(UPDATE):
            replay.feed(metric, replay.counted)
        _compute(rank, metric)
    trace = read_trace(profile)
    launches, peak = trace.kernel_launches(UPDATE), _allocator_peak(rank, metric, replay)
    return {
        "operators_per_update": trace.operators(UPDATE) / len(replay.counted),
        "kernel_launches_per_update": None if launches is None else launches / len(replay.counted),
        # On a CPU, the trace covers torch's allocator, and `_allocator_peak` covers Python's.
        "peak_memory_bytes": None if peak is None else trace.peak_bytes() + peak,
        "first_input_bytes": replay.first_input_bytes(),
    }


def _allocator_peak(rank: Rank, metric: Metric, replay: Replay) -> int | None:
    """Measure an epoch's peak bytes: of device memory on a GPU, else of Python's and NumPy's memory."""

    def epoch() -> None:
        replay.feed(metric, range(replay.updates))
        _compute(rank, metric)

    metric.reset()
    return backend_for(rank.device).peak_bytes(rank.device, epoch)


def epoch_memory(rank: Rank) -> Reading:
    """Measure the state after all of the case's rows, and the peak in the `compute()` that follows.

    That takes a whole pass, so it is done only where the number of rows is swept or may matter.
    """
    target: _ProfiledCase = rank.state[__name__]
    if not target.case.total_rows and registry.find_definition(target.case.metric.name).fixed_size:
        return {}
    metric, _ = _warmed_up(rank)
    metric.reset()
    names = state_bytes(metric, texts=True) - state_bytes(metric)
    target.workload.rewind()
    for batch in rank.backend.in_steps(target.workload.stream()):
        rank.note("update()")
        call(metric.update, copy_batch(batch))  # A model gives new memory each time, which a metric may keep.
    held, added = state_bytes(metric, texts=True) - names, _allocated_by_compute(rank, metric)
    return {"epoch_state_bytes": held, "compute_peak_bytes": None if added is None else held + added}


def _allocated_by_compute(rank: Rank, metric: Metric) -> int | None:
    """Add up the peaks of torch's memory on the host, of Python's and NumPy's, and of the device's."""
    host, backend = torch.device("cpu"), backend_for(rank.device)
    on_device: int | None = 0

    def compute() -> None:
        nonlocal on_device
        if backend.on_host:
            _compute(rank, metric)
        else:
            on_device = backend.peak_bytes(rank.device, lambda: _compute(rank, metric))

    with profiler(host, memory=True) as profile:
        in_python = backend_for(host).peak_bytes(host, compute)
    if on_device is None or in_python is None:
        return None
    return read_trace(profile).peak_bytes() + in_python + on_device


def collectives(rank: Rank) -> Reading:
    metric, replay = _warmed_up(rank)
    with _force_eager():
        replay.feed_uncounted(metric)
        with log_collectives(rank.backend) as in_updates:
            replay.feed(metric, replay.counted)
        with log_collectives(rank.backend) as in_compute:
            _compute(rank, metric)
    return {
        "collectives_per_compute": in_compute.kinds.total(),
        "collectives": dict(sorted(in_compute.kinds.items())),
        "bytes_per_compute": in_compute.bytes,
        "collectives_per_update": in_updates.kinds.total() / len(replay.counted),
    }


def state(rank: Rank) -> Reading:
    """Measure the size of the metric's state, and how much it grows with each row."""
    metric, replay = _warmed_up(rank)
    if not replay.batches:
        return {}
    marks = (replay.growth_updates // 4, replay.growth_updates // 2, replay.growth_updates)
    sizes = {}
    metric.reset()
    for start, stop in pairwise(sorted({0, replay.updates, *marks})):
        replay.feed(metric, range(start, stop), fresh=True)
        sizes[stop] = state_bytes(metric)
    gained = growth(*(sizes[mark] for mark in marks))
    return {
        "state_bytes": sizes[replay.updates],
        "state_bytes_per_row": gained / max(1, replay.rows(range(*marks[1:]))),
    }


def traced_pass(rank: Rank) -> Reading:
    """Trace one pass of the real workload. The field `trace` holds the bytes of this rank's file."""
    metric, replay = _warmed_up(rank)
    workload: Workload = rank.state[__name__].workload
    tracer = Tracer(rank, replay.steps)
    workload.rewind()
    rank.barrier()
    workload.run(metric, tracer)
    trace = read_trace(tracer.profile)
    stored = trace.stored(rank=rank.index, world_size=rank.world_size, backend=rank.transport or "none")
    return {"device_idle_share": trace.idle_share(LOOP), "trace": stored}


def _warmed_up(rank: Rank) -> tuple[Metric, Replay]:
    """Return the metric and the replay, after a warm-up in which the metric loads, compiles and connects."""
    target: _ProfiledCase = rank.state[__name__]
    if target.metric is None:
        rank.note("the constructor")
        target.metric = build_metric(target.case, target.contender, rank.device)
        target.replay.feed_uncounted(target.metric)
        _compute(rank, target.metric)
    return target.metric, target.replay


def _compute(rank: Rank, metric: Metric) -> None:
    rank.note("compute()")
    metric.compute()


def _force_eager() -> AbstractContextManager[Any]:
    """Switch torch.compile off. Under a mode it would recompile, or give up on the function for good."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _sync_fields(sites: list[CallSite], replay: Replay, basis: str) -> Reading:
    return {
        "host_syncs_per_update": len(sites) / len(replay.counted),
        "host_syncs_basis": basis,
        "sync_sites": _count_sites(sites, replay),
    }


def _count_sites(sites: Iterable[CallSite], replay: Replay) -> list[SyncSite]:
    return [
        SyncSite(**site._asdict(), per_update=calls / len(replay.counted))
        for site, calls in Counter(sites).most_common()
    ]
