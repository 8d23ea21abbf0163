"""Group failed verdicts by their cause, and describe a failure in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..store import RankState, Verdict
from .grouping import group_by

ONE_PROCESS = (
    "With no reference, a metric is compared with itself in one process. That shows consistency, "
    "not that it computes what its name says."
)


@dataclass(frozen=True)
class Finding:
    """The failures of one contender that have one cause."""

    verdicts: tuple[Verdict, ...]

    @property
    def first(self) -> Verdict:
        """The verdict to show: the earliest that is not allowed, or else the earliest."""
        return min(self.verdicts, key=lambda verdict: verdict.allowed)

    @property
    def allowed(self) -> bool:
        return all(verdict.allowed for verdict in self.verdicts)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(verdict.metric for verdict in self.verdicts))

    @property
    def scenarios(self) -> list[str]:
        return list(dict.fromkeys(verdict.scenario for verdict in self.verdicts))

    @property
    def world_sizes(self) -> list[int]:
        return sorted({verdict.world_size for verdict in self.verdicts})


def group(verdicts: Iterable[Verdict]) -> list[Finding]:
    """Group the failures by contender and cause. Inherited findings come later, and allowed ones last."""
    failed = (verdict for verdict in verdicts if verdict.failed)
    # In an audit, metrics of one class are different objects, each with values of its own to show.
    groups = group_by(
        failed, lambda v: (v.contender, v.compute and v.metric, v.cause or (v.metric, v.scenario, v.status))
    )
    findings = (Finding(tuple(members)) for members in groups.values())
    return sorted(findings, key=lambda one: (one.allowed, one.first.inherited is not None))


def details(verdict: Verdict) -> list[str]:
    """Describe a failure in lines of plain text. Its stacks and logs are in `verdict.ranks`."""
    lines = [verdict.reason]
    ranks = enumerate(verdict.rank_values)
    values = [f"rank {rank}: {format_value(value)}" for rank, value in ranks if value is not None]
    if verdict.expected is not None:
        values.append(f"expected: {format_value(verdict.expected)}")
    together = "   ".join(values)
    lines += [together] if len(together) <= 100 else values
    lines += [f"rank {state.rank}: {describe_rank(state)}" for state in verdict.ranks]
    if verdict.distributed is not None and verdict.world_size > 1:
        lines.append(
            "distributed: it vanishes in one process on the same rows"
            if verdict.distributed
            else "not distributed: it also shows in one process on the same rows"
        )
    if verdict.inherited:
        lines += [f"inherited from {verdict.inherited}, not from your own code", f"remedy: {verdict.remedy}"]
    return [line for line in lines if line]


def describe_rank(state: RankState) -> str:
    """Say what a rank was doing, such as `waits in all_gather, during compute()`."""
    if state.state == "returned":
        return f"had returned from {state.note}" if state.note else "had returned"
    death = f"died of {state.signal}" if state.signal else f"exited with code {state.exit_code}"
    what = {
        "raised": f"raised {state.exception or 'an exception'}".partition("\n")[0],
        "died": f"ran {state.exception}" if state.exception else death,
        "blocked": f"waits in {state.collective or 'a collective'}",
        "running": "was still running",
    }[state.state]
    return f"{what}, during {state.note}" if state.note else what


def format_value(value: Any) -> str:
    """Format a stored value with enough digits to show an error at the tolerance."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
