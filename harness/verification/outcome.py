"""Judges what the ranks report on a program, and records how it ended."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from ..catalog import Expectation
from ..catalog.expectation import form_mismatch
from ..launch import Failure
from ..launch.confinement import Blocked
from ..store import FAILURES, Status
from .program import Build, Compute, Program
from .worker import RankFault, RankReport

Fault = Literal[
    "value", "definition", "one-process", RankFault, "hang", "crash", "error", "refusal", "nccl", "reference"
]
"""The kind of a failure, besides those that a rank notices by itself.

value               It is not the reference's value on drawn rows.
definition          It is not the reference's value on the user's own batches.
one-process         It is not what the same metric gives in one process.
hang, crash, error  The ranks did not finish.
refusal             Only some ranks of a group raised `Unsupported`.
nccl                A collective is one that NCCL refuses.
reference           There is no right value to compare with.
"""
WRONG_VALUES: tuple[Fault, ...] = ("value", "definition", "one-process")
UNFINISHED = "a collective was left unfinished"

_FRAME = re.compile(
    rf'File "(?!(?:.*/)?torch/|{__package__}/|metricbench/(?:modes|backends)/)(.*)", line (\d+)'
)
"""Matches frames outside torch, `modes`, `backends` and this package, whose dots stand for slashes."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    program: Program
    """The program, up to the step at which it ended."""
    kind: Fault | Literal["", "not applicable"] = ""
    """A skipped program is "not applicable" if the metric does not offer what it asks for."""
    reason: str = ""
    error: float | None = None
    rank: int | None = None
    """The first rank that was at fault."""
    values: Sequence[Any] = ()
    failure: Failure | None = None
    """Set if the ranks did not survive."""
    fresh: bool = False
    """Whether the ranks had run nothing before."""

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def expectation(self) -> Expectation | None:
        last = self.program.steps[-1]
        return last.expected[self.rank or 0] if isinstance(last, Compute) else None

    @property
    def site(self) -> str:
        """The innermost line of the implementation at which the first failing rank was."""
        frames = _FRAME.findall(self.failure.first.stack) if self.failure else []
        return ":".join(frames[-1]) if frames else ""

    @property
    def symptom(self) -> str:
        """A text that is equal for two failures that look alike, whatever their rows."""
        if self.kind != "error" or self.failure is None:
            return self.kind
        return f"{self.failure.first.exception_types[0]} at {self.site}"


def judge(program: Program, reports: Sequence[RankReport]) -> Outcome:
    """Judge the ranks' reports on `program`, which ends with a `compute()`."""
    if refusal := _refusal(program, dict(enumerate(reports))):
        return refusal
    last = program.steps[-1]
    assert isinstance(last, Compute)
    values = [report.value for report in reports]
    deciding = tuple(one and one.deciding(values[rank]) for rank, one in enumerate(last.expected))
    judged = [rank for rank, one in enumerate(values) if one is not None or not last.of_batch]
    verdicts = {rank: one.compare(values[rank]) for rank in judged if (one := deciding[rank]) is not None}
    errors = [verdict.error for verdict in verdicts.values() if verdict.error is not None]
    error = max(errors, default=0.0) if len(errors) == len(verdicts) else None
    if (side_effect := reported_faults(program, reports)).failed:
        return replace(side_effect, error=error, values=values)
    for rank, expectation in enumerate(deciding):
        if expectation is not None and rank in verdicts and not verdicts[rank].passed:
            misshapen = expectation.fault == "value" and form_mismatch(values[rank], expectation.value)
            decided = program.with_steps([*program.steps[:-1], replace(last, expected=deciding)])
            reason = verdicts[rank].reason
            if last.of_batch:
                reason = f"the batch's value from forward(): {reason}"
            kind = "form" if misshapen else cast(Fault, expectation.fault)
            return Outcome("wrong", decided, kind, _on(rank, program, reason), error, rank, values)
    return Outcome("pass", program, error=error)


def reported_faults(program: Program, reports: Sequence[RankReport]) -> Outcome:
    """Return the first fault that a rank has noticed by itself, such as a changed input, or else a pass."""
    for rank, report in enumerate(reports):
        for kind, fault in report.faults.items():
            if fault:
                reason = f"{UNFINISHED}: {fault}" if kind == "unfinished" else _on(rank, program, fault)
                return Outcome("wrong", program, kind, reason, rank=rank)
    return Outcome("pass", program)


def of_failed_job(program: Program, failure: Failure, *, afterwards: bool = False) -> Outcome:
    """Judge a hang, crash or exception. `afterwards` means that it came in the collective after the end."""
    if failure.first.raised(Blocked):  # Recorded code may not write files or connect, which is not its fault.
        return Outcome("skipped", program, reason=str(failure.first.exception).partition(": ")[2])
    if failure.status == "hang" and (refusal := _refusal(program, failure.results)):
        return replace(refusal, failure=failure)
    kind, reason = failure.status, failure.reason
    if afterwards:
        return Outcome(
            kind, program, "unfinished", f"{UNFINISHED}: {reason}", None, failure.first_rank, (), failure
        )
    values = [getattr(failure.results.get(rank), "value", None) for rank in range(program.world_size)]
    return Outcome(kind, program, kind, reason, None, failure.first_rank, values, failure)


def _refusal(program: Program, reports: dict[int, RankReport | None]) -> Outcome | None:
    """Judge a rank that gave up. `Unsupported` is a skip only if all ranks of its group raised it."""
    if any(report and not report.applies for report in reports.values()):
        return Outcome("skipped", program, "not applicable")
    reasons = {rank: report.refusal for rank, report in reports.items() if report and report.refusal}
    if not reasons:
        return None
    build = next(step for step in reversed(program.steps) if isinstance(step, Build))
    for group in build.groups or [tuple(range(program.world_size))]:
        refusing = [rank for rank in group if rank in reasons]
        if 0 < len(refusing) < len(group):
            first, other = refusing[0], min(set(group) - set(refusing))
            reason = f"rank {first} raised Unsupported and rank {other} did not: {reasons[first]}"
            return Outcome("error", program, "refusal", reason, rank=first)
    return Outcome("skipped", program, reason=reasons[min(reasons)])


def _on(rank: int, program: Program, reason: str) -> str:
    return f"rank {rank}: {reason}" if program.world_size > 1 else reason
