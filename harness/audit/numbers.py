"""Picks the evaluation numbers out of what a script printed and logged.

What counts most is when a number was reported:

within a pass              It is a running value or shows progress, and is left out.
after a training pass      It is a training metric, unless its label names an evaluation, as `val_loss` does.
after a sanity check       It is left out.
after an evaluation pass   It is an evaluation number, unless its label or unit makes it a time, a rate, a
                           setting or a training metric. A whole number is a counter, unless its label
                           names a metric or a `compute()` gave it.
before any of these        It is a setting, unless its label names a metric.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..judge.expectation import Expectation
from ..judge.values import entries
from . import events
from .events import Logged, Origin, Printed
from .labels import Reading, read_line, read_logged, without_colours
from .logs import OutsideOutput, RankLog, RecordedJob, RecordedPass, read_outside, read_value

PRINTED = "printed"
NumberKey = tuple[str, str, int]
"""A number's channel, label and occurrence. It is the same on every rank, and in every run of the script."""

_SUMMED_IN_FLOAT32 = 4e-6
_LONGEST_LINE = 200
_PROGRESS = re.compile(r"\d\s*/\s*\d|\b(batch|step|iter)", re.IGNORECASE)


@dataclass(frozen=True)
class ReportedNumber:
    label: str
    occurrence: int
    """How many numbers with this label its rank had reported before, on the same channel."""
    channel: str
    """`PRINTED`, or the name of what it was logged through."""
    line: str
    stack: events.Stack
    """Where the script reported it."""
    value: float
    resolution: float
    """One unit of its last printed digit, or 0 if it was logged."""
    job: int
    rank: int
    passes: tuple[Origin, ...]
    """The passes of the evaluation that it follows."""
    since: float = -1
    """The place among its rank's calls at which that evaluation began."""
    at: float = math.inf
    """Its own place among those calls."""
    of_training: bool = False
    """Whether its label calls it a training metric, although it follows an evaluation pass."""

    @property
    def key(self) -> NumberKey:
        return self.channel, self.label, self.occurrence

    @property
    def place(self) -> str:
        return events.place_of(self.stack)

    @property
    def digits(self) -> float:
        """How many significant digits it has."""
        if not self.resolution or not math.isfinite(self.value):
            return math.inf
        return len(str(round(abs(self.value) / self.resolution)))

    def could_be(self, value: float, tolerance: float = _SUMMED_IN_FLOAT32) -> bool:
        """Tell whether `value`, give or take this relative error, is printed as this number."""
        scale = abs(value) + self.resolution / 2 / tolerance
        return Expectation(float(value), scale, tolerance=tolerance).compare(self.value).passed


def by_key(numbers: Iterable[ReportedNumber]) -> dict[NumberKey, dict[int, ReportedNumber]]:
    """Group the numbers, and within each group name them by their ranks."""
    grouped: dict[NumberKey, dict[int, ReportedNumber]] = {}
    for number in numbers:
        grouped.setdefault(number.key, {})[number.rank] = number
    return grouped


def reported_numbers(logs: Path, jobs: list[RecordedJob]) -> list[ReportedNumber]:
    """List the evaluation numbers of every job and rank, and of the processes that are no ranks."""
    return [one for one in numbers_after_evaluations(logs, jobs) if not one.of_training]


def numbers_after_evaluations(logs: Path, jobs: list[RecordedJob]) -> list[ReportedNumber]:
    """List the evaluation numbers, and those that would be if their labels did not name training."""
    found = [
        (number, rank, *one)
        for number, job in enumerate(jobs)
        for rank, log in job.ranks.items()
        for one in _of_a_rank(job, log)
    ]
    found += _of_other_processes(read_outside(logs), jobs)
    numbers, seen = [], Counter[object]()
    for job, rank, event, reading, moment in found:
        channel = event.library if isinstance(event, Logged) else PRINTED
        of_training = reading.stage == "training"
        series = rank, channel, reading.label, of_training
        name = reading.label, seen[series], channel, _quoted(event, reading), event.stack
        when = moment.passes, moment.since, moment.at
        numbers.append(
            ReportedNumber(*name, reading.value, reading.resolution, job, rank, *when, of_training)
        )
        seen[series] += 1
    return numbers


@dataclass(frozen=True)
class _Moment:
    """What a rank had last done when it reported something."""

    after: events.Purpose | Literal["nothing"] = "nothing"
    passes: tuple[Origin, ...] = ()
    since: float = -1
    at: float = math.inf
    computes: list[events.Computed] = field(default_factory=list)


_Found = tuple[Printed | Logged, Reading, _Moment]


def _of_a_rank(job: RecordedJob, log: RankLog) -> Iterator[_Found]:
    running = _lines_within_loops(log)
    peeks = {origin for origin, one in log.passes.items() if _is_a_peek(one)}
    moment, at, has_reported = _Moment(), -1, False
    logged: set[tuple[str, str, str]] = set()
    for index, event in enumerate(log.timeline):
        at = getattr(event, "at", at)
        if isinstance(event, events.BatchRead) and event.origin not in peeks:
            purpose = job.purpose(event.origin)
            if purpose != moment.after or (has_reported and event.origin not in moment.passes):
                moment, has_reported = _Moment(purpose, since=at), False
            if event.origin not in moment.passes:
                moment = _Moment(purpose, (*moment.passes, event.origin), moment.since, at, moment.computes)
                logged.clear()
        elif isinstance(event, events.Computed):
            if moment.after == "nothing":
                moment = _Moment("evaluation")
            moment.computes.append(event)
        elif isinstance(event, Printed | Logged) and (index not in running or moment.after == "training"):
            passes = moment.passes if moment.after == "evaluation" else ()
            now = _Moment(moment.after, passes, moment.since, at, moment.computes)
            for reading in _readings(event):
                if isinstance(event, Logged):  # Lightning reads its results several times.
                    if (same := (event.library, reading.label, repr(reading.value))) in logged:
                        continue
                    logged.add(same)
                if _may_be_a_result(event, reading, now):
                    has_reported = True
                    yield event, reading, now


def _is_a_peek(one: RecordedPass) -> bool:
    """Tell whether the script has taken one of several batches, to look at it."""
    return len(one.batches) == 1 and not one.complete and one.counts[0] != one.start.size


def _lines_within_loops(log: RankLog) -> set[int]:
    """Return the positions of the lines that were reported from within the loop over a DataLoader.

    A loader may read ahead, and so end before the loop's last turn. A line of that turn is known by its
    likeness to one of an earlier turn.
    """
    timeline = log.timeline
    running: set[int] = set()
    started: set[Origin] = set()
    current: Origin | None = None
    waiting: list[int] = []
    in_loops: set[object] = set()

    def site(index: int) -> object:
        event = timeline[index]
        if isinstance(event, Printed):
            return current, event.stack, re.sub(r"[\W\d]+", "", event.text)
        return (current, event.stack, *event.values) if isinstance(event, Logged) else None

    for index, event in enumerate(timeline):
        if isinstance(event, Printed) or (isinstance(event, Logged) and not event.stage):
            if site(index) in in_loops:
                running.add(index)
            else:
                waiting.append(index)
        elif isinstance(event, events.BatchRead | events.PassEnded):
            if isinstance(event, events.PassEnded) and len(log.passes[event.origin].batches) > 2:
                # What only the last of many turns reports is a result, unless it shows the progress.
                waiting = [at for at in waiting if _PROGRESS.search(getattr(timeline[at], "text", ""))]
            # A pass that goes on after a later one has begun holds that one, as training holds validation.
            if event.origin == current or (event.origin in started and _takes_turns(timeline, index)):
                running.update(waiting)
                in_loops.update(map(site, waiting))
            waiting = []
            if isinstance(event, events.BatchRead):
                current = event.origin
                started.add(current)
    return running


def _takes_turns(timeline: list[object], index: int) -> bool:
    """Tell whether the pass at this position takes turns with another, batch for batch, as under `zip`."""
    before = (timeline[at] for at in range(index, -1, -1))
    origins = (one.origin for one in before if isinstance(one, events.BatchRead | events.PassEnded))
    this, other, earlier, earliest = (next(origins, None) for _ in range(4))
    return this == earlier and earliest != this and other != this and earliest in (other, None)


def _readings(event: Printed | Logged) -> list[Reading]:
    if isinstance(event, Printed):
        return read_line(event.text, event.above)
    return [read_logged(name, value) for name, value in event.values.items()]


def _may_be_a_result(event: Printed | Logged, reading: Reading, moment: _Moment) -> bool:
    if reading.topic == "other" or moment.after == "sanity-check":
        return False
    if reading.stage == "training" and moment.after != "evaluation":
        return False
    if reading.is_whole and reading.topic != "metric":
        return moment.after == "evaluation" and _was_computed(reading.value, moment)
    stage = (event.stage if isinstance(event, Logged) else None) or moment.after
    if stage == "training":
        return reading.stage == "evaluation"
    return stage == "evaluation" or (reading.topic == "metric" and reading.value != 0)


def _was_computed(value: float, moment: _Moment) -> bool:
    with suppress(OSError):  # The recording of that metric has been given up.
        results = (one for call in moment.computes[-8:] for one in entries(read_value(call.value)).values())
        return value > 1 and any(one.size == 1 and one.item() == value for one in results)
    return False


def _of_other_processes(
    output: list[OutsideOutput], jobs: list[RecordedJob]
) -> Iterator[tuple[int, int, Printed | Logged, Reading, _Moment]]:
    """Read what was reported before a rank had a log, or by a process that started the ranks."""
    logs = [log for job in jobs for log in job.ranks.values()]
    ranks = {log.process for log in logs}
    said = {one.text for log in logs for one in log.timeline if isinstance(one, Printed)} if output else ()
    for one in output:
        if not isinstance(event := one.event, Printed | Logged):
            continue
        if isinstance(event, Printed) and (
            event.text in said or event.text.partition(":")[2].strip() in said
        ):
            continue  # It passes on a rank's output.
        earlier = [
            at for at, job in enumerate(jobs) if min(r.opened.time for r in job.ranks.values()) < one.time
        ]
        moment = _Moment("evaluation") if earlier and one.process not in ranks else _Moment(at=-1)
        for reading in _readings(event):
            if _may_be_a_result(event, reading, moment):
                yield max(earlier, default=0), one.rank, event, reading, moment


def _quoted(event: Printed | Logged, reading: Reading) -> str:
    if isinstance(event, Logged):
        return f"{reading.label}: {reading.value:.7g}"
    text = " ".join(without_colours(event.text[:100_000]).split())
    start = max(0, text.find(reading.label) - 20) if len(text) > _LONGEST_LINE else 0
    part = text[start : start + _LONGEST_LINE]
    return f"{'…' if start else ''}{part}{'…' if start + len(part) < len(text) else ''}"
