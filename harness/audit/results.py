"""Has each recorded metric judged, saved and looked up in the catalogue, in confined ranks that may fail."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..backends import CPU
from ..judge.finding import Finding
from ..launch import JobFailed, Launcher, Rank, RankPool
from ..launch.confinement import Confinement
from ..libraries import library_of
from ..plugins import building
from ..store import Environment, MetricCost
from ..study.machine import describe_machine
from ..study.preload import PRELOAD
from . import alternatives, saving
from .events import CATALOGUE_PLUGIN, Origin
from .judging import not_judged
from .logs import RecordedJob
from .matching import Match, NumberId
from .metrics import cost_of, list_functions, list_metrics
from .numbers import ReportedNumber
from .script import ScriptEnd
from .tracing import Piece
from .worker import MetricResult, judge_function, judge_metric, open_jobs

_STEP_SECONDS = 600.0
"""One update of a metric that holds a network, replayed on a CPU, may take this long."""


@dataclass
class AuditResults:
    environment: Environment
    findings: dict[tuple[str, str], list[tuple[int, Finding]]] = field(default_factory=dict)
    """By each metric's class and place, and each with its world size."""
    costs: list[MetricCost] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    matches: dict[NumberId, Match] = field(default_factory=dict)
    """What the recording says of each reported number that comes from one of the metrics."""
    fusable: list[str] = field(default_factory=list)
    """The metrics that `mb.fuse` covers."""

    def add_matches(self, matches: dict[NumberId, Match]) -> None:
        for number, match in matches.items():
            self.matches[number] = max(self.matches.get(number, match), match, key=lambda one: one.closeness)


def judge_recording(
    logs: Path, jobs: list[RecordedJob], numbers: list[ReportedNumber], end: ScriptEnd, recording: Path
) -> AuditResults:
    """Judge the jobs, and create the folder `recording` if any metric can be saved."""
    free = Launcher(preload=PRELOAD, timeout=_STEP_SECONDS, hide_gpus=True)
    launcher, results = free.replace(confinement=Confinement()), AuditResults(_environment(jobs))
    saved: dict[str, str] = {}
    labels: dict[str, str] = {}
    matches: dict[str, alternatives.Matches] = {}
    of_torchmetrics: list[str] = []
    with RankPool() as grouped, RankPool() as ungrouped:
        for number, metric in enumerate(list_metrics(jobs), 1):
            try:
                # In a process group of one, since a script's own metric may call collectives unconditionally.
                with grouped.lease(launcher, 1) as group:
                    (result,) = group.call(judge_metric, logs, metric, numbers, end.code != 0)
            except JobFailed as failed:
                why = not_judged(
                    f"the audit could not run the metric again in one process: {failed.failure.reason}"
                )
                result = MetricResult([(jobs[metric.instances[0][0]].world_size, why)])
            label, name = metric.name, saving.free_name(metric.kind, saved)
            if result.example:
                try:
                    with ungrouped.lease(launcher, 1, distributed=False) as group:
                        (files,) = group.call(_pack, logs, *result.example)
                        saved[name] = f"metric-{number}"
                        saving.write_metric(recording / saved[name], files)
                        ((library, found),) = group.call(_look_up, logs, *result.example)
                    labels[name] = label
                    if library == "torchmetrics":
                        of_torchmetrics.append(name)
                    if found:
                        matches[name] = found
                        results.notes.append(
                            f"{label} gives the same values as {alternatives.describe(found)}."
                        )
                except JobFailed as failed:
                    step = (
                        "compared with metricbench's own metrics"
                        if name in saved
                        else "saved for `metricbench verify` and `metricbench run`"
                    )
                    results.notes.append(f"{label} could not be {step}: {failed.failure.reason}")
            results.findings[metric.kind, metric.place] = result.findings
            results.costs.append(cost_of(metric, jobs, end.seconds))
            results.notes += result.notes
            results.add_matches(result.matches)
        for metric in list_functions(jobs) if numbers else []:
            # If its replay fails, its numbers have no match, and so are not judged.
            with suppress(JobFailed), grouped.lease(launcher, 1) as group:
                results.add_matches(*group.call(judge_function, logs, metric, numbers))
    if saved:
        saving.write_plugin(recording, saved)
        with suppress(JobFailed):
            candidates = {name: saved[name] for name in of_torchmetrics}
            fused = _write_alternatives(free, launcher, recording, matches, candidates)
            results.fusable = [labels[name] for name in fused]
    return results


def _write_alternatives(
    free: Launcher,
    confined: Launcher,
    recording: Path,
    matches: dict[str, alternatives.Matches],
    candidates: dict[str, str],
) -> list[str]:
    """Write the plug-in of what can be timed beside the saved metrics. Return those that `mb.fuse` covers.

    `candidates` has the stem of each saved torchmetrics object's files. A confined rank cannot keep the
    kernels that it compiles, so a free one compiles them first.
    """
    if not (matches or candidates):
        return []
    (source,) = free.run(1, alternatives.plugin_source, matches, distributed=False)
    if matches:
        (recording / CATALOGUE_PLUGIN).write_text(source, "utf-8")
    if candidates.keys() - matches.keys():
        free.run(1, alternatives.compile_kernels, distributed=False)
    stems = {name: recording / stem for name, stem in candidates.items()}
    fused: list[str] = confined.run(1, _fusable, stems, distributed=False)[0]
    if fused:
        source += "".join(alternatives.fused_source(name, candidates[name]) for name in fused)
        (recording / CATALOGUE_PLUGIN).write_text(source, "utf-8")
    return fused


def _environment(jobs: list[RecordedJob]) -> Environment:
    """Describe this machine, with the cards that the script's batches were on."""
    on_cards = {
        rank: one for job in jobs for rank, log in job.ranks.items() for one in log.built.values() if one.gpu
    }
    machine = describe_machine(CPU.device)
    if not (built := list(on_cards.values())):
        return machine
    return machine.model_copy(update={"device": built[0].device, "gpus": [one.gpu for one in built]})


def _pack(rank: Rank, logs: Path, job: int, origin: Origin, pieces: list[Piece]) -> dict[str, bytes]:
    rank.note("one process with no process group")
    saved = saving.SavedMetric.of(open_jobs(logs)[job], origin)
    return saving.pack(saved, saving.example_batches(saved, pieces), building.context(rank.device, {}))


def _fusable(rank: Rank, stems: dict[str, Path]) -> list[str]:
    ctx = building.context(rank.device, {})
    return [name for name, stem in stems.items() if alternatives.can_be_fused(saving.load(stem).build(ctx))]


def _look_up(
    rank: Rank, logs: Path, job: int, origin: Origin, pieces: list[Piece]
) -> tuple[str, alternatives.Matches]:
    """Return the name of the metric's library, and the catalogue's metrics that have its values."""
    rank.note("the catalogue's references")
    saved, ctx = saving.SavedMetric.of(open_jobs(logs)[job], origin), building.context(rank.device, {})
    found = alternatives.find_matches(partial(saved.build, ctx), saving.example_batches(saved, pieces), ctx)
    return library_of(saved.build(ctx)).name, found
