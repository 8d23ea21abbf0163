"""Judges one of the script's metrics. It runs in a rank of its own, since it loads the script's code."""

import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..analysis.grouping import group_by
from ..judge.evaluation import in_turns
from ..judge.finding import Finding
from ..launch import Rank
from ..report.units import counted
from .evaluations import count_steps, find_evaluations
from .events import Origin
from .judging import EvaluationAudit, not_judged
from .logs import RecordedJob, read_jobs
from .metrics import ScriptMetric
from .tracing import Piece


@dataclass
class MetricResult:
    findings: list[tuple[int, Finding]] = field(default_factory=list)
    """Each with its job's world size."""
    notes: list[str] = field(default_factory=list)
    example: tuple[int, Origin, list[Piece]] | None = None
    """The job, instance and batches to save for `verify` and `run`."""


@cache
def open_jobs(logs: Path) -> list[RecordedJob]:
    """Read the logs, and make the script's modules importable."""
    jobs = read_jobs(logs)
    for log in (log for job in jobs for log in job.ranks.values()):
        sys.path[:0] = [entry for entry in log.opened.import_path if entry not in sys.path]
    return jobs


def judge_metric(rank: Rank, logs: Path, metric: ScriptMetric, script_failed: bool) -> MetricResult:
    result, running = MetricResult(), 0
    remarks: dict[str, str] = {}
    jobs = open_jobs(logs)
    steps = {
        number: count_steps(jobs[number], (origin for _, origin in instances))
        for number, instances in group_by(metric.instances, lambda instance: instance[0]).items()
    }
    for number, origin in metric.instances:
        job = jobs[number]
        if gap := job.gap(origin):
            if (job.world_size, not_judged(gap)) not in result.findings:
                result.findings.append((job.world_size, not_judged(gap)))
            continue
        evaluations, count = find_evaluations(job, origin, steps[number])
        running += count
        source = job.sources(origin)[0]
        if updates := next(filter(None, (log.updates(source) for log in job.ranks.values())), None):
            result.example = number, origin, list(map(Piece, updates))
        for evaluation in evaluations:
            if script_failed and len(evaluation.computes) < job.world_size:
                result.findings.append(
                    (job.world_size, not_judged("the script failed before all ranks computed it"))
                )
                continue
            rank.note("tracing rows")
            judge = EvaluationAudit(job, evaluation, rank.note)
            result.findings += [(job.world_size, finding) for finding in judge.findings()]
            remarks |= judge.remarks
            result.example = (
                number,
                origin,
                [piece for _, piece in in_turns((judge.once or judge.given)[source])],
            )

    name = f"{metric.kind} ({metric.place})"
    in_passing = f"{counted(running, 'compute() call')} came in the middle of a pass"
    if not result.findings:
        why = in_passing if running else "no compute() was seen after an update()"
        result.findings.append((job.world_size, not_judged(why)))
    elif running:
        result.notes.append(f"{name}: {in_passing}. Such running values are not judged.")
    result.notes += [f"{name} {text}" for text in remarks.values()]
    return result
