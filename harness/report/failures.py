"""Group failed verdicts by their cause, and put each group into the words that all outputs share."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..analysis.grouping import group_by
from ..store import RankState, Verdict
from ..store.verdict import PREDICTED, SHARED_CAUSES
from .data import ReportData
from .tables.audit import name_of
from .wording import format_value, listed, ranks

_TELLING_LENGTH = 200
"""A reason may cut an exception short, so this much of its text identifies it."""


@dataclass(frozen=True)
class FailureGroup:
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


def group(verdicts: Iterable[Verdict]) -> list[FailureGroup]:
    """Group the failures by contender and cause. Inherited failures come later, and allowed ones last."""
    failed = (verdict for verdict in verdicts if verdict.failed)
    # In an audit, metrics of one class are different objects, each with values of its own to show.
    groups = group_by(
        failed, lambda v: (v.contender, v.compute and v.metric, v.cause or (v.metric, v.scenario, v.status))
    )
    found = (FailureGroup(tuple(members)) for members in groups.values())
    return sorted(found, key=lambda one: (one.allowed, one.first.inherited is not None))


def details(verdict: Verdict) -> list[str]:
    """Describe a failure in lines of plain text. Its stacks and logs are in `verdict.ranks`."""
    lines = [verdict.reason, *_values(verdict)]
    lines += [f"rank {state.rank} {describe_rank(state)}" for state in verdict.ranks]
    if verdict.distributed is not None and verdict.world_size > 1:
        lines.append(
            "one process does not fail in this way on the same rows, so look at how the ranks are merged"
            if verdict.distributed
            else "one process fails in the same way on the same rows, so merging the ranks is not at fault"
        )
    if verdict.inherited:
        lines.append(f"the fault is inherited from {verdict.inherited}, and is not in your own code")
    if verdict.remedy:
        lines.append(f"remedy: {verdict.remedy}")
    return [line for line in lines if line]


def _values(verdict: Verdict) -> list[str]:
    """Say what the ranks got and what was expected, in one line if that is short."""
    if verdict.judged_by == "rerun":  # Its reason has each run's value, and says whether one is true.
        return []
    got = "got" if verdict.status == "wrong" else "finished and got"
    ranks = enumerate(verdict.rank_values)
    parts = [f"rank {rank} {got} {format_value(value)}" for rank, value in ranks if value is not None]
    # Where no rank finished, the expected value would be compared with nothing.
    if verdict.expected is not None and (parts or verdict.status == "wrong"):
        parts.append(f"the expected value is {format_value(verdict.expected)}")
    together = "; ".join(parts)
    return [together] if len(together) <= 100 else parts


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


class FailureText:
    """A group of failures in words. The place, details and reproducer are those of its first verdict."""

    def __init__(self, data: ReportData, failed: FailureGroup) -> None:
        first = failed.first
        self.status, self.who, self.metric = first.status, at_fault(first), first.metric
        self.scenario = None if first.case else first.scenario
        if first.case:
            self.where = data.titles[first.case].removeprefix(f"{first.metric}, ")
        else:
            self.where = f"{ranks([first.world_size])}, {first.scenario}"
        self.headline = "  ".join([self.status, self.who, self.metric, self.where])
        self.subject, self.places = self.who, f": {listed(failed.metrics, 2)} ({listed(failed.scenarios, 2)})"
        """The two parts of the line of a failure that gets only one."""
        if all(one.reason.startswith(PREDICTED) for one in failed.verdicts):
            self.places += f", {PREDICTED}"
        self.also = _also(failed)
        if data.run.manifest.kind == "audit":  # It has no scenarios, and names a number by its line.
            self.where = ranks([first.world_size])
            self.subject, self.places = name_of(first), f", on {self.where}"
            self.headline = f"{self.status:5}  {self.subject}{self.places}"
            self.also = self.also and f"fails in this way {len(failed.verdicts)} times"
        self.allowed = failed.allowed
        self.advice = None if first.inherited else first.remedy
        """The remedy for a library's own failure, which its users need even if the config allows that."""
        self.details = details(first)
        self.essentials = details(first.model_copy(update={"ranks": []}))
        """The details without each rank's state, which repeats the reason."""
        self.ranks = first.ranks
        self.stack = next((one.stack for one in first.ranks if one.rank == first.first_rank), "")
        """The stack of the rank that failed first."""
        self.reproducer = data.file(first.reproducer)
        self.reproducer_lost = bool(first.reproducer) and self.reproducer is None


def failures(data: ReportData) -> list[FailureText]:
    """Return the run's failures, sorted by who is at fault, with the allowed ones last."""
    verdicts = data.run.records.verdicts
    # A wrong compute() that an audited script reports is shown once, with the line that reports it.
    reported = {(one.computed_by, one.cause) for one in verdicts if one.computed_by}
    verdicts = [one for one in verdicts if (name_of(one), one.cause) not in reported]
    shared = group_by((one for one in verdicts if one.cause in SHARED_CAUSES), lambda one: one.reason)
    groups = [FailureGroup(tuple(members)) for members in shared.values()]
    groups += group(verdict for verdict in verdicts if verdict.cause not in SHARED_CAUSES)
    return sorted((FailureText(data, one) for one in groups), key=lambda one: (one.allowed, one.who))


def at_fault(verdict: Verdict) -> str:
    """Name who is at fault for a failure: the contender, or something that all contenders share."""
    return SHARED_CAUSES.get(verdict.cause or "", verdict.contender)


def worth_details(found: Sequence[FailureText]) -> list[FailureText]:
    """Drop each failure of a timed case that a scenario shows too, since that one has a reproducer."""
    told = {(each.who, each.details[0]) for each in found if each.reproducer and each.details}
    return [each for each in found if each.reproducer or (each.who, *each.details[:1]) not in told]


def without_exceptions(text: str, found: Iterable[FailureText]) -> str:
    """Cut `text` where it quotes the exception of one of these failures, and refer to that failure."""
    for failure in found:
        for rank in (rank for rank in failure.ranks if rank.state == "raised" and rank.exception):
            exception = " ".join(str(rank.exception).split())[:_TELLING_LENGTH]
            before, quoted, after = text.partition(exception)
            is_cut = len(exception) == _TELLING_LENGTH
            if quoted and (is_cut or after[:2] in ("", " (", ". ")) and exception in failure.details[0]:
                same = f"the same exception as {failure.who} in {failure.metric} ({failure.where})"
                return before + same + ("" if is_cut else after)
    return text


def reproduce(script: Path | str) -> str:
    return shlex.join(["python", str(script)])


def _also(failed: FailureGroup) -> str:
    """Say where else the same cause shows. The text is empty if it shows in one place only."""
    places = {
        (each.metric, each.scenario, each.world_size, each.case, each.compute) for each in failed.verdicts
    }
    extent = f"{listed(failed.scenarios, 6)}, at {ranks(failed.world_sizes)}"
    metrics = f"{listed(failed.metrics, 6)} in " if len(failed.metrics) > 1 else ""
    return f"fails in this way in {len(places)} checks: {metrics}{extent}" if len(places) > 1 else ""
