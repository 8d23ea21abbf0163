"""Runs turns in a rank. It decides nothing: the supervisor names each turn, so ranks cannot disagree."""

import gc
from dataclasses import replace
from typing import Any

import torch

from ..backends import backend_for
from ..errors import Unsupported
from ..inputs.batch import call
from ..judge.finding import Finding
from ..judge.values import value_of
from ..launch import Rank
from ..plugins import registry
from ..plugins.contract import Metric
from ..store import Case, Contender
from ..store.epochs import EpochSize
from ..store.shapes import InputShape
from ..workloads.fixed import FixedBatches
from ..workloads.opening import build_metric, open_workload
from ..workloads.workload import Workload
from . import allocator
from .cold_cache import ColdRecorder
from .gathering import ExpectedCache, Gatherer, InputSender
from .outcome import Declined, Turn, Unjudged
from .read_baseline import LazyRead, PlainRead
from .recorder import InputRecorder, recorder_for
from .sort_baseline import PlainSort
from .stopwatch import Stopwatch, time_call

_WORKER, _METRICS = "timing.worker", "timing.metrics"


def clear(rank: Rank) -> bool:
    """Free the last case's data before the next one's is made. Tell whether the rank has a process group."""
    rank.state.pop(_WORKER, None)
    rank.state[_METRICS] = {}
    gc.collect()
    allocator.settle()
    return rank.transport is not None


def build(rank: Rank, case: Case, contender: Contender) -> Declined | None:
    rank.note("the constructor")
    try:
        rank.state[_METRICS][contender.label] = build_metric(case, contender, rank.device)
    except Unsupported as reason:
        return Declined(str(reason))
    return None


def set_up(rank: Rank, case: Case, known: ExpectedCache) -> None:
    rank.note("the workload's set-up")
    rank.state[_WORKER] = TimingWorker(rank, case, rank.state[_METRICS], known)


def take_turn(rank: Rank, contender: Contender) -> Turn | Declined:
    worker: TimingWorker = rank.state[_WORKER]
    # A collection would charge one contender for the garbage of all.
    gc.disable()
    try:
        return worker.turn(contender)
    except Unsupported as reason:
        return Declined(str(reason))
    finally:
        gc.enable()


def cache(rank: Rank) -> ExpectedCache:
    worker: TimingWorker = rank.state[_WORKER]
    return worker.gatherer.cache if rank.index == 0 else {}


class TimingWorker:
    def __init__(self, rank: Rank, case: Case, metrics: dict[str, Metric], known: ExpectedCache) -> None:
        self.gatherer = Gatherer(rank, case, known)
        self._sender = InputSender() if case.oracle == "one-process" else None
        self._rank = rank
        self._threads = case.threads
        self._metrics = metrics
        self._columns = registry.find_definition(case.metric.name).kind.columns
        self._workload = open_workload(case, rank.device)
        self._recorder: InputRecorder = (
            ColdRecorder(self._workload, rank)
            if case.cold_cache and isinstance(self._workload, FixedBatches)
            else recorder_for(self._workload, rank.note, rank.device)
        )
        if backend_for(rank.device).on_host and not isinstance(self._workload, FixedBatches):
            allocator.keep_freed_memory()

    def turn(self, contender: Contender) -> Turn:
        if torch.get_num_threads() != self._threads:  # Another contender has set it.
            torch.set_num_threads(self._threads)
        if contender.role == "data-only":
            return self._data_turn()
        findings: list[Finding | Unjudged] = []
        shapes: list[InputShape] = []
        epochs: list[EpochSize] = []
        updates = input_bytes = 0

        def check(value: Any) -> None:
            nonlocal updates, input_bytes
            updates += len(self._recorder.inputs)
            input_bytes += self._recorder.input_bytes()
            shapes.extend(self._recorder.input_shapes())
            epochs.append(self._recorder.epoch_size())
            findings.append(self._judge(value, contender))

        stopwatch = Stopwatch(self._rank, self._recorder, check)
        metric = self._metric(contender)
        reset, priming = (None, None) if metric is None else self._prime(metric)
        self._run(self._workload, metric, stopwatch)
        if self._rank.transport is None and torch.distributed.is_initialized():
            # The other contenders would use it too, so the case must be run, and reported, as having one.
            raise RuntimeError("a process group was started in a rank that had none")
        times = replace(stopwatch.times(), reset=reset, priming=priming)
        if contender.role != "metric":
            times = replace(times, reset=None)
        if contender.role not in ("metric", "plain-sort"):
            times = replace(times, compute=None, device_compute=None)
        return Turn(times, updates, input_bytes, findings, shapes, epochs)

    def _data_turn(self) -> Turn:
        """Time the loading of the data alone. It makes no predictions, so there is nothing to judge."""
        stopwatch = Stopwatch(self._rank, None, lambda value: None)
        self._run(self._workload.data_only(), None, stopwatch)
        return Turn(stopwatch.times(), 0, None, [])

    def _metric(self, contender: Contender) -> Metric | None:
        if contender.role == "plain-read" and contender.label not in self._metrics:
            assert isinstance(self._workload, FixedBatches)
            pool, rank = self._workload.pool, self._rank
            self._metrics[contender.label] = (
                LazyRead() if rank.backend.is_lazy else PlainRead(pool, rank.synchronize)
            )
        if contender.role == "plain-sort" and contender.label not in self._metrics:
            assert isinstance(self._workload, FixedBatches)
            self._metrics[contender.label] = PlainSort(self._workload.schedule)
        return self._metrics.get(contender.label)

    def _prime(self, metric: Metric) -> tuple[float, float | None]:
        """Reset, and make one update outside the span. Return the seconds of each: work could hide there."""
        reset = time_call(self._rank, "reset()", metric.reset)
        # Without this, code that the last contender shares would start warmer than code it does not.
        if (spare := self._recorder.spare()) is None:
            return reset, None
        return reset, time_call(self._rank, "update()", lambda: call(metric.update, spare))

    def _run(self, workload: Workload, metric: Metric | None, stopwatch: Stopwatch) -> None:
        self._rank.note("the workload")
        workload.rewind()
        self._rank.note("reset()")
        workload.run(metric, stopwatch)

    def _judge(self, result: Any, contender: Contender) -> Finding | Unjudged:
        self._rank.note("reading the result of compute()")
        value, inputs, is_metric = value_of(result), self._recorder.inputs, contender.role == "metric"
        found: Finding | Unjudged = Finding("pass")
        if self._sender is None:
            expected = self.gatherer.expected(inputs, self._workload.padding(inputs))
            found = expected.judge(value if is_metric else expected.expectation.value, contender.tolerance)
        elif is_metric:
            found = self._sender.unjudged(value, inputs, self._workload.padding(inputs))
        if change := self._recorder.changed():
            batch, index = change
            argument = self._columns[index] if index < len(self._columns) else f"argument {index + 1}"
            judged = found if isinstance(found, Finding) else Finding("wrong")
            return replace(judged, status="wrong", reason=f"changed its input: {argument} of batch {batch}")
        return found
