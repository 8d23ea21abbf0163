"""Measures the time that the harness's own work takes inside a timed span, so that it can be taken out."""

from collections.abc import Callable
from time import perf_counter

import torch

from ..backends import backend_for
from ..backends.backend import TimingEvent


class PauseClock:
    """Adds up the time between each `pause` and the `resume` after it."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._paused = 0.0

    def pause(self) -> None:
        self._paused = perf_counter()

    def resume(self) -> None:
        self._seconds += perf_counter() - self._paused

    def take(self) -> float:
        """Return the seconds since the last call. The device must be idle."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class DevicePauseClock(PauseClock):
    """Uses the device's events, since waiting for the device at each step would change what is being timed.

    Two events are apart by the device's time for the work between them if the device is busy, and by the
    host's if the device is waiting for the host. Either is the time that the work cost the loop.
    """

    def __init__(self, new_event: Callable[[], TimingEvent]) -> None:
        self._new_event = new_event
        self._events: list[TimingEvent] = []
        self._used = 0

    def pause(self) -> None:
        if self._used == len(self._events):  # The warm-up creates them, and the timed turns reuse them.
            self._events.append(self._new_event())
        self._events[self._used].record()
        self._used += 1

    resume = pause

    def take(self) -> float:
        events, self._used = self._events[: self._used], 0
        pauses = zip(events[::2], events[1::2], strict=False)
        return sum((start.elapsed_time(end) for start, end in pauses), 0.0) / 1e3


def pause_clock(device: torch.device) -> PauseClock:
    events = backend_for(device).timing_events()
    return DevicePauseClock(events) if events else PauseClock()
