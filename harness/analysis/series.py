"""Collect each contender's rounds by phase, and summarise them."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..store import Timings
from .grouping import group_by
from .pairing import Series, log_ratios_of, pair

Phase = Literal["update", "compute", "total"]
PHASES: tuple[Phase, ...] = ("update", "compute", "total")


@dataclass(frozen=True)
class Summary:
    """Statistics over all rounds of all launches, outliers included."""

    mean: float
    std: float | None
    """The sample standard deviation; None for a single round."""
    median: float
    n: int
    typical: float
    """The median or, where a cost recurs in some rounds, the time of a round with its share of that cost."""

    def per(self, count: int) -> "Summary":
        count = max(count, 1)
        std = None if self.std is None else self.std / count
        return Summary(self.mean / count, std, self.median / count, self.n, self.typical / count)


@dataclass(frozen=True)
class ContenderTimes:
    """The times of one contender in one case, over all launches."""

    updates: int
    phases: dict[Phase, Series]
    """Each phase's series. A contender that computes nothing has no `compute`."""
    resets: Series
    """The seconds of the `reset()` before each round; empty if it was not timed."""

    @property
    def reset(self) -> float:
        """The typical seconds of a `reset()`, with any recurring cost; 0 if it was not timed."""
        return summarise(self.resets).typical if self.resets else 0.0


def collect(timings: Iterable[Timings]) -> dict[tuple[str, str], ContenderTimes]:
    """Merge the launches of each contender, keyed by the case's id and the contender's label."""
    launches = group_by((one for one in timings if one.update), lambda one: (one.case, one.contender))
    return {key: _merge(records) for key, records in launches.items()}


def summarise(series: Series, others: Iterable[Series] = ()) -> Summary:
    """Summarise a contender's rounds. Those of `others` help to tell its recurring costs from hiccups."""
    seconds = np.concatenate(list(series.values()))
    std = float(seconds.std(ddof=1)) if len(seconds) > 1 else None
    median = statistics.median(seconds.tolist())
    found = [pair(series, other).with_recurring_cost(0) for other in list(others) or [series]]
    typical = statistics.median(median if time is None else time for time in found)
    return Summary(float(seconds.mean()), std, median, len(seconds), typical)


def log_ratios(top: Series, bottom: Series) -> list[float]:
    """Return the logarithm of `top / bottom` in each launch that both series have."""
    return log_ratios_of(pair(top, bottom).counted)


def _merge(records: list[Timings]) -> ContenderTimes:
    update = {record.launch: np.array(record.update) for record in records}
    compute = {record.launch: np.array(record.compute) for record in records if record.compute}
    total = {launch: seconds + compute.get(launch, 0.0) for launch, seconds in update.items()}
    phases: dict[Phase, Series] = {"update": update, "compute": compute, "total": total}
    present = {phase: series for phase, series in phases.items() if series}
    resets = {record.launch: np.array(record.reset) for record in records if record.reset}
    return ContenderTimes(records[0].updates, present, resets)
