"""Tells a hang from a slow rank while the script runs, and says where each rank stands.

Each rank keeps its `Standing` in a file (`recording/standing.py`), and the watcher reads those. It is a
hang when every rank has waited for some seconds or has exited, unless all wait in the same call. While any
rank is at work, the others are only waiting for it.
"""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ..analysis.grouping import group_by
from ..report.units import counted
from ..report.wording import listed
from .events import STANDING, TICK_SECONDS, Standing

_HANG_SECONDS = 4.0
_LONG_WAIT_SECONDS = 60.0
"""After this long, a wait for a rank that is at work is mentioned too."""
_STALE_SECONDS = 5.0
"""A rank that has written nothing for so long is dead, or busy in code that holds Python's lock."""
_MOST_GROUPS = 6


def is_hang(ranks: list[Standing], seconds: float = _HANG_SECONDS) -> bool:
    """Tell whether no rank of a job can move. One call that all ranks are in may just be slow."""
    if len(ranks) < ranks[0].world_size or all(one.exited for one in ranks):
        return False
    calls = {(one.collective, *one.lines) for one in ranks}
    return len(calls) > 1 and all(one.exited or one.has_waited(seconds) for one in ranks)


def is_left_behind(ranks: list[Standing], seconds: float = _HANG_SECONDS) -> bool:
    """Tell whether a rank waits within a loop that another has left after fewer batches."""
    waiting = [one for one in ranks if one.has_waited(seconds) and one.loop in ("inside", "last-batch")]
    left = [one for one in ranks if one.loop == "left"]
    return any(
        one.during == other.during and one.batches > other.batches for one in waiting for other in left
    )


def explain(ranks: Iterable[Standing]) -> str:
    """Say where each rank is. Ranks that stand alike are named together."""
    sentences = []
    for text, alike in group_by(sorted(ranks), _where).items():
        names = listed((str(one.rank) for one in alike), 4)
        sentences.append(f"rank {names} {text}" if len(alike) == 1 else f"each of ranks {names} {text}")
    if len(sentences) > _MOST_GROUPS:
        sentences[_MOST_GROUPS:] = ["the other ranks are not listed"]
    return "; ".join(sentences)


def _where(standing: Standing) -> str:
    place = ", called from ".join(standing.lines[:3]) or "a library's code"
    if standing.exited:
        now = "has exited"
    elif standing.collective:
        now = f"waits in {standing.collective} at {place}"
    else:
        now = f"is at {place}"
    batches = counted(standing.batches, "batch", "batches")
    return {
        "none": now,
        "inside": f"{now}, within its loop, at batch {standing.batches}",
        "last-batch": f"has had all {batches} of its loader and {now}",
        "left": f"has left its loop after {batches} and {now}",
    }[standing.loop]


class HangWatch:
    def __init__(self, logs: Path, say: Callable[[str], None], advice: str) -> None:
        self._logs, self._say, self._advice = logs, say, advice
        self._looked = 0.0
        self._written: dict[Path, tuple[int, float]] = {}
        """Each file's time stamp, which may be another machine's, and when that was first seen."""
        self._mentioned: set[object] = set()
        self._stuck: list[Standing] = []
        """The ranks as they were when last seen stuck, until they are seen to go on."""
        self._stuck_at = 0.0
        self._announced = False

    @property
    def hang(self) -> str:
        """Explain the hang that the ranks have not got out of, if there is one."""
        return explain(self._stuck)

    def look(self) -> None:
        if time.monotonic() < self._looked + TICK_SECONDS:
            return
        self._looked = time.monotonic()
        for ranks in self._read():
            if is_hang(ranks) or is_left_behind(ranks):
                self._stuck, self._stuck_at = ranks, self._looked
            elif self._has_gone_on(ranks):
                if self._announced:
                    self._say("that was no hang after all: the ranks are running again.")
                self._stuck, self._announced = [], False
            self._mention(ranks)

    def last_look(self) -> str:
        """Say where the ranks are as they are about to be killed. A short wait now counts as a hang."""
        jobs = [ranks for ranks in self._read() if not all(one.exited for one in ranks)]
        for ranks in jobs:
            if is_hang(ranks, 2 * TICK_SECONDS) or is_left_behind(ranks, 2 * TICK_SECONDS):
                self._stuck = ranks
        return "; ".join(map(explain, jobs))

    def _has_gone_on(self, ranks: list[Standing]) -> bool:
        """Ranks also move when a collective times out, but then they read no more batches, and soon end."""
        if not self._stuck or self._stuck[0].job != ranks[0].job:
            return False
        before = {(one.rank, one.during, one.batches) for one in self._stuck}
        has_read = any((one.rank, one.during, one.batches) not in before for one in ranks)
        return has_read or self._looked > self._stuck_at + _LONG_WAIT_SECONDS

    def _mention(self, ranks: list[Standing]) -> None:
        if is_hang(ranks):
            if not self._announced:
                self._say(f"the script hangs: {explain(ranks)}. {self._advice}")
            self._announced = True
        # The rank that has left may be about to complete a hang, so this waits longer.
        elif is_left_behind(ranks, 2 * _HANG_SECONDS) or any(
            one.has_waited(_LONG_WAIT_SECONDS) for one in ranks
        ):
            waits = frozenset(tuple(one.lines) for one in ranks if one.collective)
            if waits not in self._mentioned:  # A script may wait for the same work in every epoch.
                self._mentioned.add(waits)
                self._say(
                    f"some ranks have long been waiting for others, which may just be slow: {explain(ranks)}."
                )

    def _read(self) -> list[list[Standing]]:
        """Return each job's ranks. Of a rank that has been started again, the newest file counts."""
        found = []
        for file in self._logs.glob(f"{STANDING}*"):
            with suppress(OSError, ValueError):
                stamp, standing = file.stat().st_mtime_ns, Standing(*json.loads(file.read_text()))
                if self._written.get(file, (None,))[0] != stamp:
                    self._written[file] = stamp, time.monotonic()
                if time.monotonic() > self._written[file][1] + _STALE_SECONDS:
                    standing = standing._replace(seconds=0.0, collective="")
                found.append((stamp, standing))
        newest = {(one.job, one.world_size, one.rank): one for _, one in sorted(found)}
        return list(group_by(newest.values(), lambda one: (one.job, one.world_size)).values())
