"""Runs torch's profiler over a block of code, or over the last steps of a workload."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.autograd.profiler import profile, record_function

from ..backends import backend_for
from ..inputs.batch import Batch
from ..launch import Rank
from ..store.traces import COMPUTE, LOOP, UPDATE
from ..torch_internals import unprofiled
from ..workloads.workload import Observer, Phase
from .trace import Trace

TRACED_UPDATES = 5


def profiler(device: torch.device, *, memory: bool = False) -> profile:
    return profile(use_kineto=True, use_device=backend_for(device).profiler_device, profile_memory=memory)


def read_trace(finished: profile) -> Trace:
    with TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        finished.export_chrome_trace(str(file))
        return Trace(json.loads(file.read_text(errors="replace")))


class Tracer(Observer):
    """Records the last few steps of a workload's first epoch, and the `compute()` that follows them."""

    def __init__(self, rank: Rank, steps: int) -> None:
        self.profile = profiler(rank.device)
        self._rank = rank
        self._steps = steps
        self._numbers = count()
        self._started = self._finished = False
        # Spans open in one hook and close in another. These stacks hold them, from the outermost inwards.
        self._recording, self._phase, self._step = ExitStack(), ExitStack(), ExitStack()

    def follow(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        remaining = iter(self._rank.backend.in_steps(batches))
        for index in count():
            self._rank.note("the traced pass")
            traced = not self._finished and self._steps - TRACED_UPDATES <= index < self._steps
            if traced:
                self._begin()
                self._open_step(self._step)
            batch = next(remaining, None)
            if batch is None:
                return
            if traced:
                self._step.enter_context(record_function(UPDATE))
            yield batch
            self._step.close()

    def start(self, phase: Phase) -> None:
        if phase == "compute" and not self._finished:
            self._untraced_barrier()
            self._open_step(self._phase)
            self._phase.enter_context(record_function(COMPUTE))

    def stop(self, phase: Phase) -> None:
        if not self._finished:
            self._begin()
            self._step.close()
            self._rank.synchronize()
            self._phase.close()

    def finish(self, value: Any) -> None:
        if not self._finished:
            # HolisticTraceAnalysis drops the last step, so add an empty one.
            self._open_step(self._recording)
            self._recording.close()
            self._finished = True

    def _begin(self) -> None:
        if not self._started:
            self._started = True
            self._rank.synchronize()
            self._recording.enter_context(self.profile)
            self._phase.enter_context(record_function(LOOP))

    def _open_step(self, within: ExitStack) -> None:
        within.enter_context(record_function(f"ProfilerStep#{next(self._numbers)}"))

    def _untraced_barrier(self) -> None:
        """Make the ranks start `compute()` together, as when they are timed, without tracing the wait."""
        with unprofiled():
            self._rank.barrier()
