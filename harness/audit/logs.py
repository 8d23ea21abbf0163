"""Reads the logs that the script's ranks wrote, and sorts them into jobs."""

import io
import pickle
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from . import events
from .events import EVENTS, EVENTS_CUT_OFF, OUTSIDE, Blob, Origin
from .purposes import find_purposes


@dataclass
class RecordedPass:
    start: events.PassStarted
    batches: list[Blob] = field(default_factory=list)
    ended: bool = False
    counts: list[int] = field(default_factory=list)
    """The number of rows in each batch."""
    workers: list[int | None] = field(default_factory=list)
    """The worker that made each batch."""

    @property
    def complete(self) -> bool:
        """Lightning, for one, stops at the loader's length without asking for a further batch."""
        return self.ended or len(self.batches) == self.start.batches


@dataclass
class RankLog:
    opened: events.LogOpened
    cut_off: bool
    process: int = 0
    timeline: list[object] = field(default_factory=list)
    """All its events, in order."""
    first_resets: dict[Origin, int] = field(default_factory=dict)
    returned: dict[int, events.Returned] = field(default_factory=dict)
    """By the place of each one's update."""
    built: dict[Origin, events.Built] = field(default_factory=dict)
    calls: dict[Origin, list[events.Updated | events.WasReset]] = field(default_factory=dict)
    computes: dict[Origin, list[events.Computed]] = field(default_factory=dict)
    stopped: dict[Origin | None, str] = field(default_factory=dict)
    unrecorded: dict[Origin, str] = field(default_factory=dict)
    times: dict[Origin, events.TimeSpent] = field(default_factory=dict)
    """Every metric that was updated or computed, in the order of first use."""
    passes: dict[Origin, RecordedPass] = field(default_factory=dict)
    signs: dict[Origin, set[events.PassSign]] = field(default_factory=dict)
    models: dict[Origin, list[events.Model]] = field(default_factory=dict)
    """The models that each pass's loop called on its first batch."""
    outputs: dict[Origin, list[events.ModelReturned]] = field(default_factory=dict)

    def add(self, event: object) -> None:
        self.timeline.append(event)
        match event:
            case events.Built():
                self.built[event.metric] = event
            case events.Updated() | events.WasReset():
                self.calls.setdefault(event.metric, []).append(event)
                if isinstance(event, events.WasReset):
                    self.first_resets.setdefault(event.metric, event.at)
            case events.Computed():
                self.computes.setdefault(event.metric, []).append(event)
            case events.Returned():
                self.returned[event.at] = event
            case events.Stopped():
                self.stopped[event.metric] = event.reason
            case events.Unrecorded():
                self.unrecorded[event.metric] = event.what
            case events.TimeSpent():
                self.times[event.metric] = event
            case _:
                self._add_to_pass(event)

    def _add_to_pass(self, event: object) -> None:
        match event:
            case events.PassStarted():
                self.passes[event.origin] = RecordedPass(event)
            case events.BatchRead():
                self.passes[event.origin].batches.append(event.rows)
                self.passes[event.origin].counts.append(event.count)
                self.passes[event.origin].workers.append(event.worker)
            case events.PassMarked():
                self.signs.setdefault(event.origin, set()).add(event.sign)
            case events.ModelCalled():
                self.models.setdefault(event.origin, []).append(event.model)
            case events.ModelReturned():
                self.outputs.setdefault(event.origin, []).append(event)
            case events.PassEnded():
                self.passes[event.origin].ended = True

    def updates(self, source: Origin) -> list[events.Updated]:
        return [call for call in self.calls.get(source, []) if isinstance(call, events.Updated)]


@dataclass
class RecordedJob:
    world_size: int
    ranks: dict[int, RankLog]

    @cached_property
    def purposes(self) -> dict[Origin, events.Purpose]:
        """What each pass was for, in the order in which they began."""
        return find_purposes(self)

    def purpose(self, origin: Origin) -> events.Purpose:
        return self.purposes.get(origin, "evaluation")

    def signs(self, origin: Origin) -> set[events.PassSign]:
        return {sign for log in self.ranks.values() for sign in log.signs.get(origin, ())}

    def sources(self, metric: Origin) -> list[Origin]:
        """List the sources that a metric computes from, or else the metric itself."""
        computes = (one for log in self.ranks.values() for one in log.computes.get(metric, []))
        return list(dict.fromkeys(source for one in computes for source, _ in one.sources)) or [metric]

    def built(self, source: Origin) -> events.Built:
        return next(log.built[source] for log in self.ranks.values() if source in log.built)

    def gap(self, metric: Origin | None) -> str:
        """Say what the recording lacks of a metric, or with None of the passes. Return "" if it is whole."""
        parts = [metric, *self.sources(metric)] if metric else [None]
        for log in self.ranks.values():
            if log.cut_off:
                return f"the recording of rank {log.opened.rank} could not be written to its end"
            if reason := next(filter(None, map(log.stopped.get, parts)), None):
                return reason
        if len(self.ranks) < self.world_size:
            return (
                f"only {len(self.ranks)} of {self.world_size} ranks were recorded, as happens when the "
                "others run on another machine. Set TMPDIR to a folder that all the machines share"
            )
        return ""


def read_jobs(logs: Path) -> list[RecordedJob]:
    """Return the jobs in the order in which they began. Of like jobs, a rank's nth log is in the nth."""
    files = [file for name in (EVENTS, EVENTS_CUT_OFF) for file in logs.glob(f"*/{name}")]
    jobs: dict[object, dict[int, RankLog]] = defaultdict(dict)
    seen: Counter[object] = Counter()
    for log in sorted(filter(None, map(_read_log, files)), key=lambda log: log.opened.time):
        kind, rank = (log.opened.world_size, log.opened.job), log.opened.rank
        seen[kind, rank] += 1
        jobs[kind, seen[kind, rank]][rank] = log
    return [
        RecordedJob(next(iter(ranks.values())).opened.world_size, dict(sorted(ranks.items())))
        for ranks in jobs.values()
    ]


class OutsideOutput(NamedTuple):
    """Something that a process reported while it had no log."""

    time: float
    process: int
    rank: int
    event: object


def read_outside(logs: Path) -> list[OutsideOutput]:
    found = []
    for file in logs.glob(f"{OUTSIDE}*"):
        with file.open("rb") as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                time, rank, event = pickle.load(stream)
                found.append(
                    OutsideOutput(time, int(file.suffix[1:]), int(rank) if rank.isdigit() else 0, event)
                )
    return sorted(found, key=lambda one: one.time)


def read_bytes(blob: Blob) -> bytes:
    with Path(blob.file).open("rb") as stream:
        stream.seek(blob.offset)
        return stream.read(blob.size)


def read_value(blob: Blob) -> Any:
    return pickle.loads(read_bytes(blob))


def _read_log(file: Path) -> RankLog | None:
    stream, log = io.BytesIO(file.read_bytes()), None
    with suppress(EOFError, pickle.UnpicklingError):  # A rank may have been killed within its last event.
        log = RankLog(
            pickle.load(stream), file.name == EVENTS_CUT_OFF, int(file.parent.name.partition("-")[0])
        )
        while True:
            log.add(pickle.load(stream))
    return log
