"""Has each recorded metric judged, saved and compared with the catalogue, in ranks that may fail."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..launch import JobFailed, Launcher, Rank, RankPool
from ..plugins import building
from ..store import Environment, MetricCost
from ..study.machine import describe_machine
from ..study.preload import PRELOAD
from . import saving
from .alternatives import faster_alternative
from .events import Origin
from .judging import Ruling, not_judged
from .logs import RecordedJob
from .metrics import cost_of, list_metrics
from .script import ScriptEnd
from .tracing import Piece
from .worker import MetricResult, judge_metric, open_jobs

_STEP_SECONDS = 600.0
"""One update of a metric that holds a network, replayed on a CPU, may take this long."""


@dataclass
class AuditResults:
    environment: Environment
    rulings: dict[tuple[str, str], list[tuple[int, Ruling]]] = field(default_factory=dict)
    """By each metric's class and place, and each with its world size."""
    costs: list[MetricCost] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def judge_recording(recording: Path, jobs: list[RecordedJob], end: ScriptEnd) -> AuditResults:
    launcher = Launcher(preload=PRELOAD, timeout=_STEP_SECONDS, hide_gpus=True)
    logs, results, saved = recording / "logs", AuditResults(_environment(jobs)), {}
    with RankPool() as grouped, RankPool() as ungrouped:
        for number, metric in enumerate(list_metrics(jobs), 1):
            try:
                # In a process group of one, since a script's own metric may call collectives unconditionally.
                with grouped.lease(launcher, 1) as group:
                    (result,) = group.call(judge_metric, logs, metric, end.code != 0)
            except JobFailed as failed:
                why = not_judged(f"its replay in one process failed: {failed.failure.reason}")
                result = MetricResult([(jobs[metric.instances[0][0]].world_size, why)])
            cost = cost_of(metric, jobs, end.seconds)
            if result.example:
                try:
                    with ungrouped.lease(launcher, 1, distributed=False) as group:
                        group.call(_save, logs, *result.example, recording / f"metric-{number}")
                        saved[f"metric-{number}"] = metric.kind
                        cost = cost.model_copy(
                            update={"faster": group.call(_compare, logs, *result.example)[0]}
                        )
                except JobFailed as failed:
                    step = (
                        "compared with the catalogue"
                        if f"metric-{number}" in saved
                        else "saved for verify and run"
                    )
                    result.notes.append(
                        f"{metric.kind} ({metric.place}) is not {step}: {failed.failure.reason}"
                    )
            results.rulings[metric.kind, metric.place] = result.rulings
            results.costs.append(cost)
            results.notes += result.notes
    if saved:
        saving.write_plugin(recording, saved)
    return results


def _environment(jobs: list[RecordedJob]) -> Environment:
    """Describe this machine, with the cards that the script's batches were on."""
    cards = {
        rank: one.gpu
        for job in jobs
        for rank, log in job.ranks.items()
        for one in log.built.values()
        if one.gpu
    }
    on_gpus = {"device": "cuda", "gpus": list(cards.values())} if cards else {}
    return describe_machine("cpu").model_copy(update=on_gpus)


def _save(rank: Rank, logs: Path, job: int, origin: Origin, pieces: list[Piece], stem: Path) -> None:
    rank.note("one process with no process group")
    saved = saving.SavedMetric.of(open_jobs(logs)[job], origin)
    saving.save(saved, saving.example_batches(saved, pieces), building.context(rank.device, {}), stem)


def _compare(rank: Rank, logs: Path, job: int, origin: Origin, pieces: list[Piece]) -> str:
    rank.note("the catalogue's implementations")
    recorded, ctx = open_jobs(logs)[job], building.context(rank.device, {})
    saved = saving.SavedMetric.of(recorded, origin)
    on_gpu = any(recorded.built(source).gpu for source in saved.snapshots)
    return faster_alternative(partial(saved.build, ctx), saving.example_batches(saved, pieces), ctx, on_gpu)
