"""One contender's rounds in one phase, and what two such series say when paired round by round."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..store import Timings
from .estimates import Floats, midmean

Phase = Literal["update", "compute", "total"]
PHASES: tuple[Phase, ...] = ("update", "compute", "total")

Series = Mapping[int, Floats]
"""The seconds of each round, by launch."""

RESOLUTION = 1e-9


@dataclass(frozen=True)
class Summary:
    """Of all rounds of all launches, outliers included."""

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
    """All launches of one contender in one case."""

    updates: int
    phases: dict[Phase, Series]
    """Without `compute` for a contender that computes nothing."""
    reset: float
    """The median seconds of a `reset()`; 0 where that was not taken."""


def collect(timings: Iterable[Timings]) -> dict[tuple[str, str], ContenderTimes]:
    """By case and contender."""
    launches: dict[tuple[str, str], list[Timings]] = defaultdict(list)
    for record in timings:
        if record.update:
            launches[record.case, record.contender].append(record)
    return {key: _timed(records) for key, records in launches.items()}


def summarise(series: Series) -> Summary:
    seconds = np.concatenate(list(series.values()))
    std = float(seconds.std(ddof=1)) if len(seconds) > 1 else None
    return Summary(float(seconds.mean()), std, float(np.median(seconds)), len(seconds))


def log_ratios(top: Series, bottom: Series) -> list[float]:
    """One for each launch that has both."""
    return _paired(top, bottom, lambda seconds: np.log(np.maximum(seconds, RESOLUTION)))


def differences(first: Series, second: Series) -> list[float]:
    """One for each launch that has both."""
    return _paired(first, second, lambda seconds: seconds)


def _paired(first: Series, second: Series, scale: Callable[[Floats], Floats]) -> list[float]:
    summaries = []
    for launch in sorted(first.keys() & second.keys()):
        rounds = min(len(first[launch]), len(second[launch]))
        summaries.append(midmean(scale(first[launch][:rounds]) - scale(second[launch][:rounds])))
    return summaries


def _timed(records: list[Timings]) -> ContenderTimes:
    update = {record.launch: np.array(record.update) for record in records}
    compute = {record.launch: np.array(record.compute) for record in records if record.compute}
    total = {launch: seconds + compute.get(launch, 0.0) for launch, seconds in update.items()}
    phases: dict[Phase, Series] = {"update": update, "compute": compute, "total": total}
    present = {phase: series for phase, series in phases.items() if series}
    resets = [seconds for record in records for seconds in record.reset]
    return ContenderTimes(records[0].updates, present, float(np.median(resets or [0.0])))
