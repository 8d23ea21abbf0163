"""Collect each contender's rounds by phase, and compare two contenders round by round."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..store import Timings
from .estimates import Floats, midmean
from .grouping import group_by

Phase = Literal["update", "compute", "total"]
PHASES: tuple[Phase, ...] = ("update", "compute", "total")

Series = Mapping[int, Floats]
"""The seconds of each round, by launch."""

RESOLUTION = 1e-9
"""The clock's resolution in seconds. It replaces a time of zero, which has no logarithm."""


@dataclass(frozen=True)
class Summary:
    """Statistics over all rounds of all launches, outliers included."""

    mean: float
    std: float | None
    """The sample standard deviation; None for a single round."""
    median: float
    n: int

    def per(self, count: int) -> "Summary":
        count = max(count, 1)
        std = None if self.std is None else self.std / count
        return Summary(self.mean / count, std, self.median / count, self.n)


@dataclass(frozen=True)
class ContenderTimes:
    """The times of one contender in one case, over all launches."""

    updates: int
    phases: dict[Phase, Series]
    """Each phase's series. A contender that computes nothing has no `compute`."""
    reset: float
    """The median seconds of a `reset()`; 0 if it was not timed."""


def collect(timings: Iterable[Timings]) -> dict[tuple[str, str], ContenderTimes]:
    """Merge the launches of each contender, keyed by the case's id and the contender's label."""
    launches = group_by((one for one in timings if one.update), lambda one: (one.case, one.contender))
    return {key: _merge(records) for key, records in launches.items()}


def summarise(series: Series) -> Summary:
    seconds = np.concatenate(list(series.values()))
    std = float(seconds.std(ddof=1)) if len(seconds) > 1 else None
    return Summary(float(seconds.mean()), std, float(np.median(seconds)), len(seconds))


def log_ratios(top: Series, bottom: Series) -> list[float]:
    """Return the typical logarithm of `top / bottom` in each launch that both series have."""
    return _paired(top, bottom, lambda seconds: np.log(np.maximum(seconds, RESOLUTION)))


def differences(first: Series, second: Series) -> list[float]:
    """Return the typical `first - second` in each launch that both series have."""
    return _paired(first, second, lambda seconds: seconds)


def _paired(first: Series, second: Series, scale: Callable[[Floats], Floats]) -> list[float]:
    summaries = []
    for launch in sorted(first.keys() & second.keys()):
        rounds = min(len(first[launch]), len(second[launch]))
        summaries.append(midmean(scale(first[launch][:rounds]) - scale(second[launch][:rounds])))
    return summaries


def _merge(records: list[Timings]) -> ContenderTimes:
    update = {record.launch: np.array(record.update) for record in records}
    compute = {record.launch: np.array(record.compute) for record in records if record.compute}
    total = {launch: seconds + compute.get(launch, 0.0) for launch, seconds in update.items()}
    phases: dict[Phase, Series] = {"update": update, "compute": compute, "total": total}
    present = {phase: series for phase, series in phases.items() if series}
    resets = [seconds for record in records for seconds in record.reset]
    return ContenderTimes(records[0].updates, present, float(np.median(resets or [0.0])))
