"""Intervals across launches. Rounds of one launch share its luck, so only launches count as independent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

ALPHA = 0.05

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """None from a single launch, which says nothing of the next one."""

    def map(self, increasing: Callable[[float], float]) -> "Estimate":
        interval = self.interval and (increasing(self.interval[0]), increasing(self.interval[1]))
        return Estimate(increasing(self.value), interval)

    def exp(self) -> "Estimate":
        # Two launches at a strict level give bounds that no float holds.
        return self.map(lambda logarithm: math.exp(min(max(logarithm, -700), 700)))


@dataclass(frozen=True)
class Mean:
    """A mean of launches, with what Student's interval needs at any level."""

    value: float
    error: float
    freedom: float
    """0 where there is no interval."""

    @classmethod
    def of(cls, launches: Sequence[float]) -> Self:
        count = len(launches)
        error = float(np.std(launches, ddof=1)) / math.sqrt(count) if count > 1 else 0.0
        return cls(float(np.mean(launches)), error, count - 1)

    def minus(self, other: "Mean") -> "Mean":
        """The difference of independent means, by Welch's approximation."""
        error = math.hypot(self.error, other.error)
        freedom = min(self.freedom, other.freedom)
        if freedom and error:
            freedom = 1 / sum((part.error / error) ** 4 / part.freedom for part in (self, other))
        return Mean(self.value - other.value, error, freedom)

    def margin(self, tail: float) -> float:
        """The distance from the truth that the value exceeds, on a given side, with probability `tail`."""
        return -float(stdtrit(self.freedom, tail)) * self.error if self.freedom else math.inf

    def estimate(self, comparisons: int = 1) -> Estimate:
        """With an interval that, by Bonferroni, holds at 95% together with those of the other comparisons."""
        margin = self.margin(ALPHA / 2 / max(comparisons, 1))
        return Estimate(self.value, (self.value - margin, self.value + margin) if self.freedom else None)


def midmean(values: Floats) -> float:
    """The mean of the middle half: a round that the scheduler interrupted does not move it."""
    cut = min(math.ceil(len(values) / 4), (len(values) - 1) // 2)
    return float(np.sort(values)[cut : len(values) - cut].mean())
