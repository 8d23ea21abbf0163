"""Times and records a process's calls of its metrics. Only the outermost counts, so a wrapper counts once."""

import atexit
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ...backends import backend_in_use
from ...inputs.batch import leaves
from ...inputs.own import plain_copy
from ...judge.values import entries, value_of
from ...libraries import library_of
from ..events import (
    FOLDER_VARIABLE,
    IN_A_RANK,
    Built,
    CollectiveCalled,
    Computed,
    Origin,
    Returned,
    TimeSpent,
    Unrecorded,
    Updated,
    WasReset,
)
from ..snapshots import MetricPickler
from .functions import split_arguments
from .log import LogWriter, working_folder
from .metrics import MetricEntry, MetricTable
from .origins import script_stack
from .output import OUTPUT
from .passes import PassRecorder
from .standing import StandingReporter

_UPDATES = ("update", "forward")
_LARGEST_BATCH_VALUE = 2000
"""The most numbers that are kept of what a batch returns. A large matrix is not reported batch by batch."""
_SETTINGS = (bool, int, float, str)
_SHARED = (
    "the script updates the metric both directly and through a collection or a wrapper, or through two of "
    "those, and the audit cannot keep those updates apart"
)
_CAPTURED = (
    "the metric is called while a CUDA graph is captured, and the audit cannot record a graph's replays"
)


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.outer = ""
        """The outermost method that is running."""
        self.resets: list[Any] = []
        """The metrics that it has reset, as a `compute()` that starts afresh does."""


class Recorder:
    def __init__(self, bases: list[type], seconds: float) -> None:
        self.metrics = MetricTable(bases)
        self.passes = PassRecorder(self.log, self._recording)
        self._standing = StandingReporter(self.passes)
        self._logs = Path(os.environ[FOLDER_VARIABLE])
        self._log: LogWriter | None = None
        self._seconds = seconds
        self._thread = ThreadState()
        self._calls = count()
        self._unreported: set[MetricEntry] = set()
        self._declined: dict[Origin, tuple[MetricEntry, str]] = {}
        self._has_just_computed = False
        OUTPUT.write_to_log = self._write_output
        os.register_at_fork(after_in_child=self._leave_log)
        atexit.register(self._report_times)

    def join(self, rank: int, world_size: int) -> None:
        """Start the log of a rank that has joined a process group."""
        self._report_times()
        self._leave_log()
        os.environ[IN_A_RANK] = "1"
        job = f"group {os.environ.get('MASTER_PORT')}"
        self._log = LogWriter(self._logs, rank, world_size, job)
        self._standing.start(rank, world_size, job)
        self._report_times()

    def log(self) -> LogWriter | None:
        """Return the log, or None in a DataLoader's worker or in another process that a rank has started."""
        OUTPUT.watch_streams()
        if not self._log and IN_A_RANK not in os.environ and not torch.utils.data.get_worker_info():
            rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
            place = (int(rank), int(size)) if rank.isdigit() and size.isdigit() else (0, 1)
            self._log = LogWriter(self._logs, *place, f"no group {os.environ.get('MASTER_PORT')}")
        return self._log

    def call(self, metric: Any, method: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Return `function(*args, **kwargs)`, which is this method of the metric."""
        thread = self._thread
        if thread.outer or not self.metrics.is_metric(metric) or not (log := self.log()):
            if method == "reset" and thread.outer in ("reset", "compute"):
                thread.resets.append(metric)
            return function(*args, **kwargs)
        entry, batch = self.metrics.entry(metric), None
        thread.outer, thread.resets = method, []
        self.passes.pause_watch()
        try:
            if backend_in_use().is_capturing():  # A wait for the device, or a copy from it, would fail.
                self.decline(metric, _CAPTURED)
                return function(*args, **kwargs)
            if method in _UPDATES:
                with self._recording(entry.owner.origin):  # Beforehand, since update() may change its inputs.
                    batch = self._copy_batch(log, metric, entry, args, kwargs)
            started = _clock()
            result = function(*args, **kwargs)
            seconds = _clock() - started
            with self._recording(entry.owner.origin):
                self._count(entry.owner, method, seconds)
                if batch and (blob := log.put(entry.origin, batch)):
                    update = Updated(entry.origin, next(self._calls), blob, (*kwargs,), *self.passes.position)
                    log.write(update)
                    if method == "forward":
                        _write_returned(log, update, result)
                if method != "reset":
                    self._has_just_computed = method == "compute" or entry.origin.is_function
                if method == "compute" and log.is_recording(entry.owner.origin):
                    self._write_value(log, metric, entry, result)
                if method == "merge_state":
                    log.write(Unrecorded(entry.owner.origin, "the script calls the metric's merge_state()"))
                self._write_resets(log, [entry] if method == "reset" else [])
            return result
        finally:
            thread.outer = ""
            self.passes.resume_watch()

    def call_function(
        self, wrapper: Callable[..., Any], function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """Return `function(*args, **kwargs)`, where the function is a metric. A loss is not recorded.

        The snapshot holds `wrapper`, which has taken the function's name, and so is pickled by that name.
        """
        metric = None
        if self._log and not self._thread.outer:
            with suppress(Exception):
                rows, named, settings, named_settings = split_arguments(args, kwargs)
                given = leaves((*rows, *named.values()), into_lists=False)
                if given and not any(getattr(one, "requires_grad", False) for one in given):
                    metric = self.metrics.of_function(wrapper, settings, named_settings)
        if metric is None:
            return function(*args, **kwargs)
        return self.call(metric, "forward", lambda *_, **__: function(*args, **kwargs), rows, named)

    def collective(self) -> None:
        """Note that the ranks exchange data, if that may be the value which a metric has just computed."""
        if self._log and self._has_just_computed and not self._thread.outer:
            self._has_just_computed = False
            self._log.write(CollectiveCalled(next(self._calls)))

    def decline(self, metric: Any, reason: str) -> None:
        """Give up recording a metric, and have it listed as not judged for this reason."""
        entry = self.metrics.entry(metric).owner
        entry.first_used = entry.first_used or script_stack()
        self._declined[entry.origin] = entry, reason
        # A rank that has yet to join its group reports this once it has.
        if self._log or (os.environ.get("WORLD_SIZE", "1") == "1" and self.log()):
            self._report_times()

    def merge(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a function that returns merged copies of metrics. A copy's `compute()` is its original's."""
        if self._thread.outer:
            return function(*args, **kwargs)
        self._thread.outer, started = "merge", _clock()
        try:
            merged = function(*args, **kwargs)
        finally:
            self._thread.outer = ""
        seconds = _clock() - started
        given: Any = args[0] if args else kwargs.get("metric", kwargs.get("metric_collection"))
        pairs = (
            [(given[key], merged[key]) for key in merged]
            if isinstance(merged, Mapping)
            else [(given, merged)]
        )
        for original, copy in pairs:
            self.metrics.add(copy, entry := self.metrics.entry(original))
            entry.owner.compute_seconds += seconds / len(pairs)
        return merged

    @contextmanager
    def _recording(self, metric: Origin | None) -> Iterator[None]:
        """Count a block as the recording's time. An error in it ends that recording, and not the script."""
        started = perf_counter()
        try:
            yield
        except Exception as error:
            if self._log:
                self._log.stop(
                    metric, f"the audit could not record it: {type(error).__name__}: {error}"[:400]
                )
        self._seconds += perf_counter() - started

    def _copy_batch(
        self, log: LogWriter, metric: Any, entry: MetricEntry, args: Any, kwargs: Any
    ) -> bytes | None:
        if entry.owner is not entry:
            log.stop(entry.owner.origin, _SHARED)
        if not log.is_recording(entry.owner.origin):
            return None
        batch = (*args, *kwargs.values())
        if not entry.source:
            self._write_snapshot(log, metric, entry, batch)
        if entry.is_empty:
            _compare_settings(log, metric, entry)
        return pickle.dumps(plain_copy(library_of(metric).batch_to_record(batch), "the batch"))

    def _write_snapshot(self, log: LogWriter, metric: Any, entry: MetricEntry, batch: Any) -> None:
        entry.source = entry
        pickler = MetricPickler(metric, self.metrics.is_metric, lambda _: None)
        snapshot = log.put(entry.origin, pickler.pickled())
        for part, member in enumerate(map(self.metrics.entry, pickler.parts[1:]), 1):
            if member.source:
                log.stop(member.source.origin, _SHARED)
                log.stop(entry.origin, _SHARED)
            member.source, member.part = entry, part
        if pickler.has_subgroup:
            log.write(Unrecorded(entry.origin, "the metric merges over a subgroup of the ranks"))
        if snapshot:
            backend = backend_in_use()
            devices = (one.device for one in leaves(batch) if isinstance(one, torch.Tensor))
            card = next((backend.card_name(one) for one in devices if one.type == backend.device), "")
            log.write(Built(entry.origin, snapshot, backend.device, card, working_folder()))

    def _write_value(self, log: LogWriter, metric: Any, entry: MetricEntry, result: Any) -> None:
        origin = entry.owner.origin
        if not entry.view or not entry.view[1]:
            pickler = MetricPickler(metric, self.metrics.is_metric, self.metrics.reference)
            view = log.put(origin, pickler.pickled())
            entry.view = view and (view, tuple(pickler.references))
        if entry.view and (value := log.put(origin, pickle.dumps(value_of(result)))):
            view, sources = entry.view
            log.write(
                Computed(origin, next(self._calls), entry.part, entry.origin.kind, sources, view, value)
            )

    def _write_resets(self, log: LogWriter, called: list[MetricEntry]) -> None:
        nested = (self.metrics.entry(one) for one in self._thread.resets if self.metrics.is_metric(one))
        for entry in dict.fromkeys([*called, *(one for one in nested if one.source is one)]):
            entry.is_empty = True
            if entry.source and log.is_recording(entry.source.origin):
                log.write(WasReset(entry.source.origin, next(self._calls), entry.part))

    def _count(self, entry: MetricEntry, method: str, seconds: float) -> None:
        if method in _UPDATES:
            entry.updates += 1
            entry.update_seconds += seconds
        elif method == "compute":
            entry.computes += 1
            entry.compute_seconds += seconds
        else:
            return
        if entry.updates + entry.computes == 1:
            entry.first_used = script_stack()
        self._unreported.add(entry)
        # A forked rank ends without running `atexit`, so the times cannot wait for that.
        if method == "compute" or entry.updates == 1:
            self._report_times()

    def _report_times(self) -> None:
        while self._log and self._declined:
            entry, reason = self._declined.popitem()[1]
            self._log.stop(entry.origin, reason)
            self._unreported.add(entry)
        while self._log and self._unreported:
            one = self._unreported.pop()
            times = one.updates, one.update_seconds, one.computes, one.compute_seconds
            self._log.write(TimeSpent(one.origin, one.origin.stack or one.first_used, *times, self._seconds))

    def _write_output(self, make: Callable[[int], object]) -> bool:
        if self._log:
            self._log.write(make(next(self._calls)))
        return bool(self._log or torch.utils.data.get_worker_info())

    def _leave_log(self) -> None:
        self._log, self.passes.position = None, (None, 0)
        self._unreported.clear()
        self.metrics.forget_calls()


def _write_returned(log: LogWriter, update: Updated, result: Any) -> None:
    value = value_of(result)
    if 0 < sum(one.size for one in entries(value).values()) <= _LARGEST_BATCH_VALUE and (
        blob := log.put(update.metric, pickle.dumps(value))
    ):
        log.write(Returned(update.metric, update.at, blob))


def _compare_settings(log: LogWriter, metric: Any, entry: MetricEntry) -> None:
    """Note if a metric starts afresh with other settings than those in its snapshot."""
    public = (item for item in getattr(metric, "__dict__", {}).items() if not item[0].startswith("_"))
    now = {name: value for name, value in public if name != "training" and type(value) in _SETTINGS}
    entry.settings, entry.is_empty = entry.settings or now, False
    if changed := [name for name, value in entry.settings.items() if now.get(name, value) != value]:
        log.write(
            Unrecorded(entry.origin, f"the script changes the metric's {changed[0]} between evaluations")
        )


def _clock() -> float:
    """Read the time once the GPU has done what was queued, so that a call is charged with its own kernels."""
    if not (backend := backend_in_use()).is_capturing():
        backend.synchronize_stream()
    return perf_counter()
