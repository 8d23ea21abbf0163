"""How one play of a program ended, and the judging of what the ranks report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..catalog import Expectation
from ..catalog.expectation import form_mismatch
from ..launch import Failure
from ..store import FAILURES, Status
from .program import Build, Compute, Program
from .worker import RankReport

UNFINISHED = "a collective was left unfinished"

_FRAME = re.compile(r'File "(?!(?:.*/)?torch/|metricbench/verification/)(.*)", line (\d+)')


@dataclass(frozen=True)
class Outcome:
    status: Status
    program: Program
    """As far as it was played."""
    kind: str = ""
    """The fault: value, form, input, graph, alias, unfinished, refusal, hang, crash, error, reference."""
    reason: str = ""
    error: float | None = None
    rank: int | None = None
    """The first that was at fault."""
    values: Sequence[Any] = ()
    failure: Failure | None = None
    """Set if the ranks did not survive."""
    fresh: bool = False
    """Whether the ranks had played nothing before."""

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def expectation(self) -> Expectation | None:
        last = self.program.steps[-1]
        return last.expected[self.rank or 0] if isinstance(last, Compute) else None

    @property
    def site(self) -> str:
        """The innermost line of the implementation at which the first rank stood."""
        frames = _FRAME.findall(self.failure.ranks[self.failure.first_rank].stack) if self.failure else []
        return ":".join(frames[-1]) if frames else ""

    @property
    def symptom(self) -> str:
        """Equal for two failures that look alike, whatever the rows."""
        if self.kind != "error" or self.failure is None:
            return self.kind
        exception = self.failure.ranks[self.failure.first_rank].exception or ""
        return f"{exception.partition(':')[0]} at {self.site}"


def judge(played: Program, reports: Sequence[RankReport]) -> Outcome:
    """The reports on `played`, which ends with a `compute()`."""
    if refusal := _refusal(played, dict(enumerate(reports))):
        return refusal
    last = played.steps[-1]
    assert isinstance(last, Compute)
    values = [report.value for report in reports]
    verdicts = {
        rank: expectation.compare(values[rank])
        for rank, expectation in enumerate(last.expected)
        if expectation is not None
    }
    errors = [verdict.error for verdict in verdicts.values() if verdict.error is not None]
    error = max(errors) if len(errors) == len(verdicts) else None
    if (side_effect := faults(played, reports)).failed:
        return replace(side_effect, error=error, values=values)
    for rank, expectation in enumerate(last.expected):
        if expectation is not None and not verdicts[rank].passed:
            kind = "form" if form_mismatch(values[rank], expectation.value) else "value"
            return Outcome(
                "wrong", played, kind, _on(rank, played, verdicts[rank].reason), error, rank, values
            )
    return Outcome("pass", played, error=error)


def faults(played: Program, reports: Sequence[RankReport]) -> Outcome:
    """What the ranks have found for themselves."""
    for rank, report in enumerate(reports):
        for kind, fault in report.faults.items():
            if fault:
                reason = f"{UNFINISHED}: {fault}" if kind == "unfinished" else _on(rank, played, fault)
                return Outcome("wrong", played, kind, reason, rank=rank)
    return Outcome("pass", played)


def broken(played: Program, failure: Failure, *, afterwards: bool = False) -> Outcome:
    """`afterwards` says that the program itself went through, and the collective after it did not."""
    if failure.status == "hang" and (refusal := _refusal(played, failure.results)):
        return replace(refusal, failure=failure)
    kind, reason = failure.status, failure.reason
    if afterwards:
        return Outcome(
            kind, played, "unfinished", f"{UNFINISHED}: {reason}", None, failure.first_rank, (), failure
        )
    values = [getattr(failure.results.get(rank), "value", None) for rank in range(played.world_size)]
    return Outcome(kind, played, kind, reason, None, failure.first_rank, values, failure)


def _refusal(played: Program, reports: dict[int, RankReport | None]) -> Outcome | None:
    """`Unsupported` skips a program only if all the ranks that merge with each other raise it."""
    reasons = {rank: report.refusal for rank, report in reports.items() if report and report.refusal}
    if not reasons:
        return None
    build = next(step for step in reversed(played.steps) if isinstance(step, Build))
    for group in build.groups or [tuple(range(played.world_size))]:
        refusing = [rank for rank in group if rank in reasons]
        if 0 < len(refusing) < len(group):
            first, other = refusing[0], min(set(group) - set(refusing))
            reason = f"rank {first} raised Unsupported and rank {other} did not: {reasons[first]}"
            return Outcome("error", played, "refusal", reason, rank=first)
    return Outcome("skipped", played, reason=reasons[min(reasons)])


def _on(rank: int, played: Program, reason: str) -> str:
    return f"rank {rank}: {reason}" if played.world_size > 1 else reason
