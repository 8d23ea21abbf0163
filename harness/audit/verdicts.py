"""Joins what the recording and the reruns have found into verdicts, and those into an exit code."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..judge.finding import Finding
from ..store import Verdict, plain
from ..store.verdict import NOT_JUDGED, JudgedBy, left_unjudged
from .events import OutputCut
from .judging import not_judged
from .logs import RecordedJob
from .matching import Match, NumberId
from .numbers import PRINTED, NumberKey, ReportedNumber, by_key

_NO_METRIC_GAVE_IT = (
    "the number does not come from a metric that the audit records, such as one of torchmetrics"
)
_TOO_MUCH_OUTPUT = (
    "the audit could not keep all of the script's output, because there was too much or the disk was full"
)


def verdict(who: str, metric: str, world_size: int, finding: Finding, **fields: Any) -> Verdict:
    return Verdict(
        metric=metric,
        impl=who,
        contender=who,
        world_size=world_size,
        scenario="audit",
        oracle="one-process",
        **finding.verdict_fields(),
        **fields,
    )


def of_computed_values(findings: Mapping[tuple[str, str], list[tuple[int, Finding]]]) -> list[Verdict]:
    return [
        verdict(kind, place, size, finding, compute=count)
        for (kind, place), of_metric in findings.items()
        for count, (size, finding) in enumerate(of_metric, 1)
    ]


def of_reported_numbers(
    jobs: list[RecordedJob],
    numbers: list[ReportedNumber],
    matches: Mapping[NumberId, Match],
    reruns: Mapping[NumberKey, Finding],
) -> list[Verdict]:
    verdicts, counts = [], Counter[tuple[str, str]]()
    for key, ranks in by_key(numbers).items():
        found = {rank: matches.get((rank, key)) for rank in ranks}
        if not (found := {rank: one for rank, one in found.items() if not one or one.finding}):
            continue
        rank = max(found, key=lambda rank: _severity(found[rank]))
        number, match = ranks[rank], found[rank]
        finding, judged_by = _joined(number, match, reruns.get(key))
        size = jobs[number.job].world_size if jobs else 1
        shown = [plain(ranks[one].value) if one in ranks else None for one in range(max(size, rank + 1))]
        how = number.channel if number.channel == PRINTED else f"logged through {number.channel}"
        who = f"{how} at {number.place}"
        counts[who, number.label] += 1
        verdicts.append(
            verdict(
                who,
                number.label,
                size,
                replace(finding, rank_values=shown),
                compute=counts[who, number.label],
                line=number.line,
                judged_by=judged_by,
                computed_by=match.metric if match and match.is_computed else None,
            )
        )
    logs = [log for job in jobs for log in job.ranks.values()]
    if any(log.cut_off or any(isinstance(one, OutputCut) for one in log.timeline) for log in logs):
        size, why = max(job.world_size for job in jobs), not_judged(_TOO_MUCH_OUTPUT)
        verdicts.append(verdict("the script", "its output", size, why, compute=1, line="…"))
    return verdicts


def with_allowed(verdicts: list[Verdict], allow: Collection[str]) -> list[Verdict]:
    """Mark the findings all of whose causes are allowed."""
    return [
        one.model_copy(update={"allowed": one.failed and {one.cause, *one.other_causes} <= set(allow)})
        for one in verdicts
    ]


def exit_code(verdicts: list[Verdict], allow: Collection[str]) -> int:
    if any(one.failed and not one.allowed for one in verdicts):
        return 1
    is_all_judged = any(one.compute for one in verdicts) and not left_unjudged(verdicts)
    return 0 if is_all_judged or NOT_JUDGED in allow else 3


def _severity(match: Match | None) -> tuple[bool, bool]:
    finding = match.finding if match else None
    return bool(finding and finding.failed), not finding or finding.status != "pass"


def _joined(
    number: ReportedNumber, match: Match | None, rerun: Finding | None
) -> tuple[Finding, JudgedBy | None]:
    """A number is wrong if either finds that, and otherwise passes if either could judge it."""
    recorded = match.finding if match and match.finding else not_judged(_NO_METRIC_GAVE_IT)
    if match and recorded.failed:
        reason = f"The script reported `{number.line}`, which comes from {match.metric}. {recorded.reason}"
        if rerun and rerun.failed and recorded.expected is None:
            return replace(recorded, reason=f"{reason} {rerun.reason}", expected=rerun.expected), "rerun"
        return replace(recorded, reason=reason), "recording"
    if rerun and rerun.failed:
        return rerun, "rerun"
    if recorded.status == "pass":
        return recorded, "recording"
    if rerun and rerun.status == "pass":
        return rerun, "rerun"
    if rerun:
        if not (match and match.finding):  # Reruns are for just such numbers, so only their reason tells.
            return rerun, None
        return replace(
            recorded, reason=f"{recorded.reason} {rerun.reason.removeprefix('not judged: ')}"
        ), None
    return recorded, None
