"""Estimate intervals across launches. The rounds of one launch share its noise, so are not independent."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

ALPHA = 0.05
POWER = 0.8
"""The chance of finding a difference that is meant where a message says what it would take."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval."""

    value: float
    interval: tuple[float, float] | None
    """The interval is None for a single launch, which says nothing about the next one."""

    def map(self, increasing: Callable[[float], float]) -> "Estimate":
        interval = self.interval and (increasing(self.interval[0]), increasing(self.interval[1]))
        return Estimate(increasing(self.value), interval)

    def exp(self) -> "Estimate":
        # Two launches at a strict level give bounds that would overflow a float.
        return self.map(lambda logarithm: math.exp(min(max(logarithm, -700), 700)))


@dataclass(frozen=True)
class Mean:
    """A mean over launches and its standard error, from which Student's interval follows at any level."""

    value: float
    error: float
    freedom: float
    """The degrees of freedom; 0 if there is no interval."""

    @classmethod
    def of(cls, launches: Sequence[float]) -> Self:
        count = len(launches)
        error = float(np.std(launches, ddof=1)) / math.sqrt(count) if count > 1 else 0.0
        return cls(float(np.mean(launches)), error, count - 1)

    def minus(self, other: "Mean") -> "Mean":
        """Subtract an independent mean, by Welch's approximation."""
        error = math.hypot(self.error, other.error)
        freedom = min(self.freedom, other.freedom)
        if freedom and error:
            freedom = 1 / sum((part.error / error) ** 4 / part.freedom for part in (self, other))
        return Mean(self.value - other.value, error, freedom)

    def margin(self, tail: float) -> float:
        """Return the distance from the truth that the value exceeds on one side with probability `tail`."""
        return -float(stdtrit(self.freedom, tail)) * self.error if self.freedom else math.inf

    def within(self, margin: float) -> Estimate:
        return Estimate(self.value, (self.value - margin, self.value + margin) if self.freedom else None)

    def with_launches(self, count: int) -> "Mean":
        """Return the mean that this many launches would give, if they were like those so far."""
        return Mean(self.value, self.error * math.sqrt((self.freedom + 1) / count), count - 1)

    def estimate(self, comparisons: float = 1) -> Estimate:
        """Add a 95% interval, widened by Bonferroni's rule to hold for all `comparisons` together."""
        return self.within(self.margin(ALPHA / 2 / max(comparisons, 1)))


def midmean(values: Floats) -> float:
    """Return the mean of the middle half, which a round that the scheduler interrupted does not move."""
    cut = min(math.ceil(len(values) / 4), (len(values) - 1) // 2)
    return statistics.fmean(sorted(values.tolist())[cut : len(values) - cut])
