"""Turns what the ranks report on a program into its outcome. The judge decides on their values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from ..judge.finding import Finding, judge_value, of_all_ranks
from ..launch import Failure
from ..launch.confinement import Blocked
from ..libraries import KnownFault
from ..store import plain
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
UNFINISHED = "a collective was left unfinished, since only some ranks started it"

_FRAME = re.compile(
    rf'File "(?!(?:.*/)?torch/|{__package__}/|metricbench/(?:modes|backends)/)(.*)", line (\d+)'
)
"""Matches frames outside torch, `modes`, `backends` and this package, whose dots stand for slashes."""


@dataclass(frozen=True)
class Outcome(Finding):
    """The finding on a whole program, with what a diagnosis needs to run it again."""

    program: Program
    """The program, up to the step at which it ended."""
    _: KW_ONLY
    kind: Fault | Literal["", "not applicable", "undecided"] = ""
    """A skipped program is "not applicable" if the metric does not offer what it asks for."""
    failure: Failure | None = None
    """Set if the ranks did not survive."""
    fresh: bool = False
    """Whether the ranks had run nothing before."""
    inherited: KnownFault | None = None
    """The fault of a library's base class that alone explains the failure, if one does."""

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


def of_reports(program: Program, reports: Sequence[RankReport]) -> Outcome:
    """Judge the ranks' reports on `program`, which ends with a `compute()`."""
    if refusal := _refusal(program, dict(enumerate(reports))):
        return refusal
    last = program.steps[-1]
    assert isinstance(last, Compute)
    expected = list(zip(last.expected, (report.value for report in reports), strict=True))
    finding = of_all_ranks(
        [
            judge_value(value, one) if one and (value is not None or not last.of_batch) else None
            for one, value in expected
        ]
    )
    outcome = Outcome(program=program, **vars(finding))
    if (fault := reported_faults(program, reports)).failed:
        return replace(fault, error=outcome.error, rank_values=outcome.rank_values, expected=outcome.expected)
    if outcome.first_rank is None:
        return outcome
    reason = f"for the batch's value from forward(), {outcome.reason}" if last.of_batch else outcome.reason
    decided = replace(last, expected=tuple(one and one.deciding(value) for one, value in expected))
    return replace(
        outcome,
        program=program.with_steps([*program.steps[:-1], decided]),
        reason=_on(outcome.first_rank, program, reason),
    )


def reported_faults(program: Program, reports: Sequence[RankReport]) -> Outcome:
    """Return the first fault that a rank has noticed by itself, such as a changed input, or else a pass."""
    for rank, report in enumerate(reports):
        for kind, fault in report.faults.items():
            if fault:
                reason = f"{UNFINISHED}: {fault}" if kind == "unfinished" else _on(rank, program, fault)
                return Outcome("wrong", program, kind=kind, reason=reason, first_rank=rank)
    return Outcome("pass", program)


def of_failed_job(program: Program, failure: Failure, *, afterwards: bool = False) -> Outcome:
    """Judge a hang, crash or exception. `afterwards` means that it came in the collective after the end."""
    if failure.first.raised(Blocked):  # Recorded code may not write files or connect, which is not its fault.
        return Outcome("skipped", program, reason=str(failure.first.exception).partition(": ")[2])
    if failure.status == "hang" and (refusal := _refusal(program, failure.results)):
        return replace(refusal, failure=failure)
    outcome = Outcome(
        failure.status,
        program,
        kind=failure.status,
        reason=failure.reason,
        first_rank=failure.first_rank,
        failure=failure,
    )
    if afterwards:
        return replace(outcome, kind="unfinished", reason=f"{UNFINISHED}: {failure.reason}")
    last = program.steps[-1]
    expected = last.expected[failure.first_rank or 0] if isinstance(last, Compute) else None
    values = [getattr(failure.results.get(rank), "value", None) for rank in range(program.world_size)]
    return replace(outcome, rank_values=plain(values), expected=expected and plain(expected.value))


def _refusal(program: Program, reports: dict[int, RankReport | None]) -> Outcome | None:
    """Judge a rank that gave up. `Unsupported` is a skip only if all ranks of its group raised it."""
    if any(report and not report.applies for report in reports.values()):
        return Outcome("skipped", program, kind="not applicable")
    reasons = {rank: report.refusal for rank, report in reports.items() if report and report.refusal}
    if not reasons:
        return None
    build = next(step for step in reversed(program.steps) if isinstance(step, Build))
    for group in build.groups or [tuple(range(program.world_size))]:
        refusing = [rank for rank in group if rank in reasons]
        if 0 < len(refusing) < len(group):
            first, other = refusing[0], min(set(group) - set(refusing))
            reason = f"rank {first} raised Unsupported and rank {other} did not: {reasons[first]}"
            return Outcome("error", program, kind="refusal", reason=reason, first_rank=first)
    return Outcome("skipped", program, reason=reasons[min(reasons)])


def _on(rank: int, program: Program, reason: str) -> str:
    return f"on rank {rank}, {reason}" if program.world_size > 1 else reason
