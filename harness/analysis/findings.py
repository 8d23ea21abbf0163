"""Failures grouped by cause, and the words in which one is told."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..store import RankState, Verdict


@dataclass(frozen=True)
class Finding:
    """The failures of one contender that have one cause."""

    verdicts: tuple[Verdict, ...]

    @property
    def first(self) -> Verdict:
        """The one to show: the earliest that is not allowed, if there is such a one."""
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
    """Findings that fail the run come first; otherwise the order is that of the verdicts."""
    by_cause: dict[tuple[object, ...], list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.failed:
            cause = verdict.cause or (verdict.metric, verdict.scenario, verdict.status)
            by_cause.setdefault((verdict.contender, cause), []).append(verdict)
    findings = [Finding(tuple(members)) for members in by_cause.values()]
    return sorted(findings, key=lambda finding: finding.allowed)


def details(verdict: Verdict) -> list[str]:
    """What was seen, a line each, as plain text. Stacks and logs are in `verdict.ranks`."""
    lines = [verdict.reason]
    values = [
        f"rank {rank}: {format_value(value)}"
        for rank, value in enumerate(verdict.rank_values)
        if value is not None
    ]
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
    return [line for line in lines if line]


def describe_rank(state: RankState) -> str:
    """Where a rank stood, such as `waits in all_gather, during compute()`."""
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
    """A stored value, with digits enough to see an error at the tolerance."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
