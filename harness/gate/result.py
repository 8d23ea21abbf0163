"""Define the gate's result, which holds one check for each scenario, count and timing."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ..analysis.estimates import Estimate, Mean

Rule = Literal["correctness", "counts", "time"]
CheckOutcome = Literal[
    "broken",
    "stopped",
    "new failure",
    "increased",
    "slower",
    "inconclusive",
    "allowed",
    "known failure",
    "new",
    "fixed",
    "decreased",
    "faster",
    "same",
]
TimedCall = Literal["update", "compute", "reset"]
REGRESSIONS: tuple[CheckOutcome, ...] = ("broken", "stopped", "new failure", "increased", "slower")


@dataclass(frozen=True)
class TimeComparison:
    """The measurements behind a check of time."""

    phase: TimedCall
    ratio: Estimate
    """The new time divided by the base's."""
    launches: int
    threshold: float
    """The smallest slowdown that counts here: 0.05 is 5%."""
    detectable: float | None
    """The slowdown that these launches would have caught four times in five."""
    base_seconds: float
    """The time of one call on the base, without hiccups and with any cost that recurs."""
    new_seconds: float
    """`base_seconds` times `ratio`. For stored runs, what the call would have taken in the base's run."""
    log_ratio: Mean
    """The mean over the launches of the ratio's logarithm, from which `ratio` is made."""


@dataclass(frozen=True)
class Check:
    """The result of comparing one verdict, count or timing with the base's."""

    rule: Rule
    metric: str
    contender: str
    where: str
    """A timed case's id, or a scenario with its world size."""
    what: str
    """The phase or the count; empty for correctness."""
    outcome: CheckOutcome
    detail: str = ""
    timing: TimeComparison | None = None


@dataclass(frozen=True)
class GateResult:
    """All the checks of a comparison. With `strict`, an inconclusive check fails too."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    problems: tuple[str, ...]
    """Reasons to fail that belong to no single check."""
    strict: bool

    def fails(self, check: Check) -> bool:
        return check.outcome in REGRESSIONS or (self.strict and check.outcome == "inconclusive")

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if self.fails(check)]

    @property
    def compared(self) -> bool:
        """Whether anything passed on the base. If not, nothing could have become worse."""
        return any(check.outcome in ("same", "broken", "stopped") for check in self.checks)

    @property
    def ok(self) -> bool:
        return not self.problems and not self.failures

    @property
    def tally(self) -> Counter[CheckOutcome]:
        return Counter(check.outcome for check in self.checks)
