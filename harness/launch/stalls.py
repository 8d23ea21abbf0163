"""Telling a job that is stuck from one that is slow."""

from collections import Counter
from collections.abc import Sequence

from .messages import Pulse

_IDLE_SHARE = 0.08
"""Of a core. A rank that waits in gloo still uses a little, for polling."""
_ASLEEP_PULSES = 4


class Progress:
    """Follows the pulses of the ranks that have not yet ended a call."""

    def __init__(self, now: float) -> None:
        self._progressed = self._worked = self._now = now
        self._notes: dict[int, int] = {}
        self._cpu_seconds: dict[int, float] = {}
        self._asleep: Counter[int] = Counter()

    def observe(self, pulses: Sequence[Pulse], now: float) -> None:
        self._now = now
        notes = {pulse.rank: pulse.notes for pulse in pulses}
        # CPU time comes in ticks of 10 ms, so a short stretch is allowed a few.
        allowed = _IDLE_SHARE * (now - self._worked) + 0.03
        if notes != self._notes:
            self._notes, self._progressed = notes, now
        elif all(pulse.cpu_seconds - self._cpu_seconds[pulse.rank] <= allowed for pulse in pulses):
            self._asleep.update(pulse.rank for pulse in pulses if not pulse.runnable)
            return
        self._worked = now
        self._cpu_seconds = {pulse.rank: pulse.cpu_seconds for pulse in pulses}
        self._asleep.clear()

    @property
    def stalled_seconds(self) -> float:
        """Since a rank last wrote a note or returned."""
        return self._now - self._progressed

    @property
    def idle_seconds(self) -> float:
        """Since a rank last used a core; 0 unless all were seen asleep, rather than waiting for one."""
        asleep = all(self._asleep[rank] >= _ASLEEP_PULSES for rank in self._notes)
        return self._now - self._worked if asleep else 0.0
