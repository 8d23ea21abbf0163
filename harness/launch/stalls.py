"""Tells a job that is stuck from one that is slow."""

from collections import Counter
from collections.abc import Sequence

from .messages import Heartbeat

_IDLE_SHARE = 0.08
"""A rank that uses less of a core than this is idle. One that waits in gloo uses a little, for polling."""
_ASLEEP_HEARTBEATS = 4


class StallDetector:
    """Follows the heartbeats of the ranks that have not yet finished a call."""

    def __init__(self, now: float) -> None:
        self._progressed = self._worked = self._now = now
        self._notes: dict[int, int] = {}
        self._cpu_seconds: dict[int, float] = {}
        self._asleep: Counter[int] = Counter()

    def observe(self, heartbeats: Sequence[Heartbeat], now: float) -> None:
        self._now = now
        notes = {heartbeat.rank: heartbeat.notes for heartbeat in heartbeats}
        # CPU time comes in ticks of 10 ms, so a short stretch is allowed a few.
        allowed = _IDLE_SHARE * (now - self._worked) + 0.03
        if notes != self._notes:
            self._notes, self._progressed = notes, now
        elif all(one.cpu_seconds - self._cpu_seconds[one.rank] <= allowed for one in heartbeats):
            self._asleep.update(heartbeat.rank for heartbeat in heartbeats if not heartbeat.runnable)
            return
        self._worked = now
        self._cpu_seconds = {heartbeat.rank: heartbeat.cpu_seconds for heartbeat in heartbeats}
        self._asleep.clear()

    @property
    def stalled_seconds(self) -> float:
        """The time since any rank last wrote a note or returned."""
        return self._now - self._progressed

    @property
    def idle_seconds(self) -> float:
        """The time since any rank last used a core. It is 0 unless all are asleep, not just descheduled."""
        asleep = all(self._asleep[rank] >= _ASLEEP_HEARTBEATS for rank in self._notes)
        return self._now - self._worked if asleep else 0.0
