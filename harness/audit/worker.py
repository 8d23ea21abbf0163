"""Judges one of the script's metrics. It runs in a rank of its own, since it loads the script's code."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..analysis.grouping import group_by
from ..judge.finding import Finding
from ..judge.row_order import in_turns
from ..launch import Rank
from ..report.units import counted
from .batch_values import batch_values, function_values
from .evaluations import RecordedEvaluation, find_evaluations, find_loops
from .events import Origin, Purpose
from .judging import ComputedValue, EvaluationAudit, HeldRows, not_judged
from .logs import RecordedJob, read_jobs, read_value
from .matching import Match, Matcher, NumberId
from .metrics import ScriptMetric
from .numbers import ReportedNumber
from .tracing import Piece


@dataclass
class MetricResult:
    findings: list[tuple[int, Finding]] = field(default_factory=list)
    """Each with its job's world size."""
    notes: list[str] = field(default_factory=list)
    matches: dict[NumberId, Match] = field(default_factory=dict)
    """The reported numbers that come from this metric."""
    example: tuple[int, Origin, list[Piece]] | None = None
    """The job, instance and batches to save for `verify` and `run`."""


@cache
def open_jobs(logs: Path) -> list[RecordedJob]:
    """Read the logs, and make the script's modules importable."""
    jobs = read_jobs(logs)
    for log in (log for job in jobs for log in job.ranks.values()):
        sys.path[:0] = [entry for entry in log.opened.import_path if entry not in sys.path]
    return jobs


def judge_function(
    rank: Rank, logs: Path, metric: ScriptMetric, numbers: list[ReportedNumber]
) -> dict[NumberId, Match]:
    """Judge the numbers that come from a function. Its values count only where the script reports them."""
    jobs, matcher = open_jobs(logs), Matcher(metric.name, numbers)
    for number, origin in metric.instances:
        if not jobs[number].gap(origin):
            matcher.add_batch_values(number, batch_values(jobs[number], origin, rank.note))
            for value in function_values(jobs[number], origin, rank.note):
                matcher.add_computed(number, jobs[number], value)
    return matcher.match()


def judge_metric(
    rank: Rank, logs: Path, metric: ScriptMetric, numbers: list[ReportedNumber], script_failed: bool
) -> MetricResult:
    jobs, audit = open_jobs(logs), _MetricAudit(metric, numbers, rank.note, script_failed)
    for number, instances in group_by(metric.instances, lambda instance: instance[0]).items():
        audit.add_job(number, jobs[number], [origin for _, origin in instances])
    return audit.result(jobs[metric.instances[-1][0]].world_size)


class _MetricAudit:
    """Judges the evaluations of all instances of a metric, and the numbers that come from them."""

    def __init__(
        self,
        metric: ScriptMetric,
        numbers: list[ReportedNumber],
        note: Callable[[str], None],
        script_failed: bool,
    ) -> None:
        self._name, self._note, self._script_failed = metric.name, note, script_failed
        self._result, self._matcher, self._held = MetricResult(), Matcher(metric.name, numbers), HeldRows()
        self._computed: list[tuple[int, list[ComputedValue]]] = []
        """The values of each evaluation, with its world size."""
        self._remarks: dict[str, str] = {}
        self._purposes: set[Purpose] = set()
        self._running = 0

    def add_job(self, number: int, job: RecordedJob, instances: list[Origin]) -> None:
        loops = find_loops(job, instances)
        self._purposes |= {_purpose(job, origin) for of_rank in loops.values() for origin in of_rank}
        for origin in instances:
            if gap := job.gap(origin):
                if (job.world_size, not_judged(gap)) not in self._result.findings:
                    self._result.findings.append((job.world_size, not_judged(gap)))
                continue
            evaluations, running = find_evaluations(job, origin, loops)
            self._running += running
            source = job.sources(origin)[0]
            if updates := next(filter(None, (log.updates(source) for log in job.ranks.values())), None):
                self._result.example = number, origin, list(map(Piece, updates))
            if source == origin:
                self._matcher.add_batch_values(number, batch_values(job, origin, self._note))
            for evaluation in evaluations:
                for value in self._values(number, job, origin, evaluation):
                    self._matcher.add_computed(number, job, value)

    def result(self, world_size: int) -> MetricResult:
        result = self._result
        result.matches = self._matcher.match()  # It settles the values that may have been merged by hand.
        for size, values in self._computed:
            findings = [one.finding for one in values if one.finding]
            result.findings += [(size, one) for at, one in enumerate(findings) if one not in findings[:at]]
        only_trains = self._computed or (self._purposes and "evaluation" not in self._purposes)
        if not result.findings and only_trains:
            result.notes.append(
                f"{self._name} is used only in training, and the audit does not judge training metrics."
            )
        elif not result.findings and not result.matches:
            why = "the audit saw no compute() after an update()"
            if self._running:
                why = (
                    f"the script calls compute() only inside the loop ({counted(self._running, 'time')}), "
                    "and the audit takes such a value for progress"
                )
            result.findings.append((world_size, not_judged(why)))
        result.notes += [f"{self._name} {text}" for text in self._remarks.values()]
        return result

    def _values(
        self, number: int, job: RecordedJob, origin: Origin, evaluation: RecordedEvaluation
    ) -> list[ComputedValue]:
        if _purpose(job, evaluation.last_pass) != "evaluation":
            return _training_values(evaluation)
        if self._script_failed and len(evaluation.computes) < job.world_size:
            values = [
                ComputedValue(
                    {}, {}, not_judged("the script failed before every rank had called compute()"), {}
                )
            ]
        else:
            self._note("tracing rows")
            audit = EvaluationAudit(job, evaluation, self._note, self._held)
            values = audit.computed_values()
            self._remarks |= audit.remarks
            pieces = in_turns((audit.once or audit.given)[next(iter(audit.given))])
            self._result.example = number, origin, [piece for _, piece in pieces]
        self._computed.append((job.world_size, values))
        return values


def _purpose(job: RecordedJob, origin: Origin | None) -> Purpose:
    return job.purpose(origin) if origin else "evaluation"


def _training_values(evaluation: RecordedEvaluation) -> list[ComputedValue]:
    """Return the values of a training pass or a sanity check, by which such a number can be recognised."""
    return [
        ComputedValue({rank: read_value(call.value)}, {rank: call.at}, None, {})
        for rank, calls in evaluation.computes.items()
        for call in calls
    ]
