"""Lists the metrics of a recording as a reader of the script would count them, and adds up their times."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from ..store import MetricCost
from .events import Origin, place_of
from .logs import RecordedJob


@dataclass
class ScriptMetric:
    """The instances of one class that one line of the script made, one after the other, as for each epoch."""

    kind: str
    place: str
    instances: list[tuple[int, Origin]] = field(default_factory=list)
    """Each with the number of its job."""

    @property
    def name(self) -> str:
        return f"{self.kind} ({self.place})"


def list_metrics(jobs: list[RecordedJob]) -> list[ScriptMetric]:
    found: dict[tuple[str, str], ScriptMetric] = {}
    for number, job in enumerate(jobs):
        used = {one: time.shown_at for log in job.ranks.values() for one, time in log.times.items()}
        computed = {one for log in job.ranks.values() for one, time in log.times.items() if time.computes}
        within = {source for origin in computed for source in job.sources(origin)}
        busy_until: dict[tuple[str, str], float] = {}
        for origin in (one for one in used if (one in computed or one not in within) and not one.is_function):
            line = place_of(used[origin])
            first, last = _lifetime(job, origin)
            places = (f"{line} #{copy}" if copy > 1 else line for copy in range(1, len(used) + 1))
            place = next(place for place in places if busy_until.get((origin.kind, place), -inf) < first)
            busy_until[origin.kind, place] = last
            metric = found.setdefault((origin.kind, place), ScriptMetric(origin.kind, place))
            metric.instances.append((number, origin))
    return list(found.values())


def list_functions(jobs: list[RecordedJob]) -> list[ScriptMetric]:
    """List the metrics that are functions, once for each line that calls one."""
    found: dict[tuple[str, str], ScriptMetric] = {}
    for number, job in enumerate(jobs):
        for origin in dict.fromkeys(
            one for log in job.ranks.values() for one in log.built if one.is_function
        ):
            name = origin.kind, place_of(origin.stack)
            found.setdefault(name, ScriptMetric(*name)).instances.append((number, origin))
    return list(found.values())


def cost_of(metric: ScriptMetric, jobs: list[RecordedJob], command_seconds: float) -> MetricCost:
    """Add up the calls on the rank where they took longest. An expression includes its sources' updates."""
    totals: dict[int, Counter[str]] = {}
    for number, origin in metric.instances:
        sources = jobs[number].sources(origin)
        for rank, log in jobs[number].ranks.items():
            total = totals.setdefault(rank, Counter())
            for time in filter(None, map(log.times.get, sources)):
                total.update({"updates": time.updates, "update_seconds": time.update_seconds})
            if spent := log.times.get(origin):
                total.update({"computes": spent.computes, "compute_seconds": spent.compute_seconds})
    slowest = max(totals.values(), key=_kinds_of_call_and_seconds)
    recording = sum(
        max(
            (time.recording_seconds for log in job.ranks.values() for time in log.times.values()), default=0.0
        )
        for job in jobs
    )
    seconds = slowest["update_seconds"] + slowest["compute_seconds"]
    share = seconds / max(command_seconds - recording, seconds) if seconds else 0.0
    return MetricCost.model_validate({"metric": metric.place, "impl": metric.kind, "share": share, **slowest})


def _kinds_of_call_and_seconds(total: Counter[str]) -> tuple[bool, bool, float]:
    """Put first the ranks that update and compute. One that only waits in `compute()` may take longer."""
    return total["updates"] > 0, total["computes"] > 0, total["update_seconds"] + total["compute_seconds"]


def _lifetime(job: RecordedJob, origin: Origin) -> tuple[float, float]:
    """Return the places of a metric's first and last update, among the calls of one rank."""
    source = job.sources(origin)[0]
    updates = next(filter(None, (log.updates(source) for log in job.ranks.values())), None)
    return (updates[0].at, updates[-1].at) if updates else (0, inf)
