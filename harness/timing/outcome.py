"""What a rank reports on a turn, and the exception for a turn that failed."""

from dataclasses import dataclass, field
from typing import Any

from ..inputs.batch import Rows
from ..judge.finding import Finding
from ..store import Case, Contender, Records, Status, Verdict, file_name
from ..store.epochs import EpochSize
from ..store.shapes import InputShape


@dataclass(frozen=True)
class Times:
    """The seconds of one turn. A span that was not taken is None."""

    update: float
    compute: float | None = None
    device_update: float | None = None
    device_compute: float | None = None
    reset: float | None = None
    priming: float | None = None
    """The time of the update before the turn, whose result is thrown away."""

    @property
    def total(self) -> float:
        return self.update + (self.compute or 0.0)


@dataclass(frozen=True)
class Unjudged:
    """One rank's value for a metric with no reference. Only a process outside the group can judge it."""

    value: Any
    digest: str
    inputs: list[Rows] | None
    """None if they are those that this rank sent last."""
    padded_rows: int = 0


@dataclass(frozen=True)
class Turn:
    times: Times
    updates: int
    input_bytes: int | None
    """The size of all the updates' inputs together, or None if they were not recorded."""
    findings: list[Finding | Unjudged]
    input_shapes: list[InputShape] = field(default_factory=list)
    epochs: list[EpochSize] = field(default_factory=list)
    """This rank's part of each epoch."""


@dataclass(frozen=True)
class Declined:
    """The implementation raised `Unsupported`."""

    reason: str


@dataclass(eq=False)
class CaseFailed(Exception):
    """A turn ended in anything but a right value. The group's ranks are not to be trusted afterwards."""

    status: Status
    reason: str
    label: str | None
    """The contender whose turn it was, or None during the workload's set-up."""
    passes: int
    """How many passes over the workload the launch had begun."""
    evidence: dict[str, Any] = field(default_factory=dict)
    """Further fields of the verdict."""
    log: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"

    def records(self, case: Case, contender: Contender) -> Records:
        verdict = make_verdict(case, contender, self.status, reason=self.reason, **self.evidence)
        name = file_name(f"{case.id}-{contender.label}")
        files = {f"logs/{name}.log": self.log.encode(errors="replace")} if self.log else {}
        return Records(verdicts=[verdict], files=files)


def make_verdict(case: Case, contender: Contender, status: Status, **evidence: Any) -> Verdict:
    return Verdict(
        metric=case.metric.label,
        impl=contender.impl,
        sync=contender.sync,
        contender=contender.label,
        world_size=case.world_size,
        scenario=case.workload,
        case=case.id,
        status=status,
        oracle=case.oracle,
        **evidence,
    )
