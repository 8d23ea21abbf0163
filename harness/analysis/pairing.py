"""Reduce the rounds of two contenders to one pair of times a launch.

A slow round is either a *hiccup*, in which the machine interrupted the process, or a *recurring cost* of the
contender, such as a flush on every 200th update. Hiccups are left out and recurring costs are counted. One
launch cannot tell them apart, so the evidence comes from comparing launches:

- A cost that follows a count of calls falls in the same rounds of each launch, and hiccups do not.
- A cost that follows a clock or chance falls in any round, but on one contender. Hiccups fall on both.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from .estimates import Floats, midmean

Series = Mapping[int, Floats]
"""The seconds of each round, by launch."""

RESOLUTION = 1e-9
"""The clock's resolution in seconds. It replaces a time of zero, which has no logarithm."""

_SLOW_DEVIATIONS = 3
"""A round is slow if it exceeds its launch's lower quartile by this many standard deviations of the noise."""
_MOST_OVER_USUAL = 1.25
"""A round with a recurring cost counts up to this multiple of its median. The rest is taken for a hiccup."""
_SMALLEST_COST = 0.03
"""Slow rounds that add less than this share to a launch are no evidence of a cost."""
_BY_CHANCE = 1 / 32
"""The accepted chance that hiccups alone favour one contender so often. It is that of five in five."""
_BEYOND_HICCUPS = 4
"""Delays that are this many times all of the other contender's need to recur in only half of the launches."""
_LONG_DELAY_SECONDS = 0.05
"""If they are also this long, which is many of the scheduler's time slices, a quarter is enough."""


@dataclass(frozen=True)
class PairedTimes:
    """The seconds of a round. Each array has a row for each launch, and a column for each contender."""

    trimmed: Floats
    """From the middle half of the rounds, which leaves out hiccups and recurring costs alike."""
    counted: Floats
    """The same with the recurring costs. All comparisons use these."""
    means: Floats
    """The plain means, which include the hiccups too."""

    def with_recurring_cost(self, column: int) -> float | None:
        """Return a contender's median time over the launches, if recurring costs add notably to it."""
        counted, trimmed = self.counted[:, column], self.trimmed[:, column]
        if len(counted) and median(counted / trimmed) > 1 + _SMALLEST_COST:
            return float(median(counted))
        return None


def pair(first: Series, second: Series) -> PairedTimes:
    """Pair two contenders' rounds in each launch that both have. Swapping them only swaps the columns."""
    launches = []
    for launch in sorted(first.keys() & second.keys()):
        count = min(len(first[launch]), len(second[launch]))
        launches.append(np.maximum([first[launch][:count], second[launch][:count]], RESOLUTION).T)
    trimmed = np.array([_trimmed(rounds) for rounds in launches]).reshape(-1, 2)
    means = np.array([rounds.sum(axis=0) / len(rounds) for rounds in launches]).reshape(-1, 2)
    if len(launches) < 2:
        return PairedTimes(trimmed, trimmed, means)
    counted = _with_costs_in_same_rounds(launches, trimmed)
    one_sided = _delays_are_one_sided(launches, counted, means)
    return PairedTimes(trimmed, means if one_sided else counted, means)


def log_ratios_of(times: Floats) -> list[float]:
    """Return the logarithm of the first column divided by the second, for an array of `PairedTimes`."""
    return [math.log(first) - math.log(second) for first, second in times.tolist()]


def _trimmed(rounds: Floats) -> Floats:
    """Return two times whose ratio is the middle half's. Taking it round by round cancels drift."""
    first, second = np.log(rounds).T
    level, half_gap = midmean(first + second) / 2, midmean(first - second) / 2
    return np.exp([level + half_gap, level - half_gap])


def _with_costs_in_same_rounds(launches: Sequence[Floats], trimmed: Floats) -> Floats:
    """Average each launch's trimmed ordinary rounds with the rounds that are slow in most launches."""
    floors = np.array([_lower_quartile(rounds) for rounds in launches])
    # Its axes are launch, round and contender. The gate's launches differ in length, so some hold NaN.
    excess = np.full((len(launches), max(map(len, launches)), 2), np.nan)
    for row, rounds, floor in zip(excess, launches, floors, strict=True):
        row[: len(rounds)] = np.log(rounds / floor)
    costly = _slow_in_most_launches(excess)
    if not costly.any():
        return trimmed
    limits = _MOST_OVER_USUAL * np.exp(np.nanmedian(excess[:, costly], axis=0))
    counted = []
    for rounds, floor in zip(launches, floors, strict=True):
        chosen = costly[: len(rounds)]
        total = np.minimum(rounds[chosen], floor * limits[: chosen.sum()]).sum(axis=0)
        if len(ordinary := rounds[~chosen]):
            total += len(ordinary) * _trimmed(ordinary)
        counted.append(total / len(rounds))
    return np.array(counted)


def _slow_in_most_launches(excess: Floats) -> NDArray[np.bool_]:
    """Mark the rounds in which one of the contenders is slow in more than three quarters of the launches."""
    # For normal noise, the median distance between two launches is 0.954 standard deviations.
    distances = np.abs(excess[1:] - excess[:-1]).reshape(-1, 2)
    noise = np.median(distances[np.isfinite(distances[:, 0])], axis=0) / 0.954
    slow = (excess > np.maximum(_SLOW_DEVIATIONS * noise, _SMALLEST_COST)).sum(axis=0)
    reached = np.isfinite(excess).sum(axis=0)
    marked = (slow > 0.75 * reached) & (reached >= min(len(excess), 3))
    return np.asarray(marked.any(axis=1))


def _delays_are_one_sided(launches: Sequence[Floats], counted: Floats, means: Floats) -> bool:
    """Tell whether the time that `counted` leaves out falls on one contender more than chance allows."""
    gaps = np.subtract(log_ratios_of(means), log_ratios_of(counted))
    # The seconds that each contender lost in a launch. A hiccup is as long whoever it falls on.
    lost = (means - counted) * np.array([[len(rounds)] for rounds in launches])
    for sign, suspect, other in ((1, *lost.T), (-1, *lost.T[::-1])):
        delayed = sign * gaps > _SMALLEST_COST
        if delayed.all() or bdtrc(delayed.sum() - 1, len(gaps), 0.5) <= _BY_CHANCE * (1 + 1e-9):
            return True
        far_beyond = delayed & (suspect > _BEYOND_HICCUPS * np.abs(other).max())
        long = far_beyond & (suspect > _LONG_DELAY_SECONDS)
        if far_beyond.sum() >= max(len(gaps) / 2, 2) or long.sum() >= max(len(gaps) / 4, 2):
            return True
    return False


def _lower_quartile(rounds: Floats) -> Floats:
    quartile: Floats = np.sort(rounds, axis=0)[len(rounds) // 4]
    return quartile
