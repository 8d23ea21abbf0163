"""Takes the timed spans of one turn."""

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

from ..backends import backend_for
from ..inputs.batch import Batch
from ..launch import Rank
from ..workloads.workload import Observer, Phase
from .outcome import Times
from .recorder import InputRecorder


class Stopwatch(Observer):
    """A span starts with all ranks together and the device idle, and ends when the device is idle again.

    The time that the recorder spends on copying the inputs is taken out of it.
    """

    def __init__(self, rank: Rank, recorder: InputRecorder | None, on_value: Callable[[Any], None]) -> None:
        self._rank = rank
        self._recorder = recorder
        self._on_value = on_value
        self._wall: dict[Phase, float] = {}
        self._device: dict[Phase, float] = {}
        self._started = 0.0
        self._events = None
        if new_event := backend_for(rank.device).timing_events():
            self._events = (new_event(), new_event())
            for event in self._events:
                event.record()  # CUDA creates an event when it is first recorded.

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        return self._rank.backend.in_steps(self._recorder.follow(batches) if self._recorder else batches)

    def start(self, phase: Phase) -> None:
        self._rank.note(f"{phase}()")
        # Waiting for the device first keeps one rank's queued work from delaying it past the barrier.
        self._rank.synchronize()
        self._rank.barrier()
        if self._events:
            self._events[0].record()
        self._started = perf_counter()

    def stop(self, phase: Phase) -> None:
        if self._events:
            self._events[1].record()
        self._rank.synchronize()
        seconds = perf_counter() - self._started
        copying = self._recorder.take_seconds() if self._recorder else 0.0
        self._wall[phase] = self._wall.get(phase, 0.0) + max(seconds - copying, 0.0)
        if self._events:
            on_device = self._events[0].elapsed_time(self._events[1]) / 1e3
            self._device[phase] = self._device.get(phase, 0.0) + max(on_device - copying, 0.0)
        if self._recorder and phase == "update":
            self._recorder.updates_done()

    def finish(self, value: Any) -> None:
        # A quick rank's checking would otherwise compete with a slow rank that is still being timed.
        self._rank.barrier()
        self._on_value(value)
        self._rank.note("reset()")  # What follows, if the pass has another epoch.

    def times(self) -> Times:
        """Return each span, summed over the turn's epochs."""
        wall, device = self._wall, self._device
        return Times(wall["update"], wall.get("compute"), device.get("update"), device.get("compute"))


def time_call(rank: Rank, note: str, work: Callable[[], object]) -> float:
    """Return the seconds of one call on this rank, until the device is idle again. It waits for no other."""
    rank.note(note)
    rank.synchronize()
    started = perf_counter()
    work()
    rank.synchronize()
    return perf_counter() - started
