"""Runs a program's steps in a rank, and reports what happened. The supervisor does the judging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..inputs.batch import arguments
from ..inputs.results import numbers_of
from ..inputs.tensors import to_tensors
from ..launch import Rank
from ..plugins import building, registry
from ..plugins.contract import Metric, Unsupported
from ..store import Subject
from . import input_modes
from .input_modes import Call
from .program import Build, Compute, Reset, Step, Update
from .side_effects import GraphCheck, InputCheck, ResultCheck, unfinished_collective


@dataclass
class RankReport:
    """What one rank saw in the steps up to a `compute()`."""

    value: Any = None
    faults: dict[str, str] = field(default_factory=dict)
    """A sentence for each kind of fault, which is empty if there was none."""
    refusal: str | None = None
    """The message, if the implementation raised `Unsupported`."""


class Worker:
    def __init__(self, rank: Rank, subject: Subject, own: bool) -> None:
        self.rank = rank
        self.subject = subject
        self.own = own
        self.metrics: dict[int, Metric] = {}
        self.inputs, self.graphs, self.results = InputCheck(), GraphCheck(), ResultCheck()

    def take(self, step: Step, report: RankReport) -> None:
        match step:
            case Build():
                self._build(step)
            case Update() if step.rank == self.rank.index:
                self._update(step)
            case Reset() if step.instance in self.metrics:
                self.rank.note("reset()")
                self.metrics[step.instance].reset()
            case Compute() if step.instance in self.metrics:
                self._compute(step, report)

    def _build(self, step: Build) -> None:
        self.rank.note("the constructor")
        self.metrics.pop(step.instance, None)
        group = next(filter(None, [self.rank.new_group(ranks) for ranks in step.groups]), None)
        if step.groups and group is None:
            return
        contender = self.subject.contender
        entry = registry.find_implementation(self.subject.metric.name, contender.impl)
        sync = building.choose_sync(entry, contender.sync)
        ctx = building.context(self.rank.device, step.params, group=group, sync=sync)
        self.metrics[step.instance] = building.build(entry, ctx)
        if step.remedy:
            step.remedy(self.metrics[step.instance])

    def _update(self, step: Update) -> None:
        metric = self.metrics[step.instance]
        _give(self.rank, metric, step, lambda update: self.inputs.around(self.graphs.around(update)))

    def _compute(self, step: Compute, report: RankReport) -> None:
        kept_graph = self.graphs.fault()
        self.rank.note("compute()")
        result = self.metrics[step.instance].compute()
        report.faults = {"input": self.inputs.fault(), "graph": kept_graph}
        # Only numbers may travel: the supervisor could not unpickle a plug-in's object.
        report.value = numbers_of(result, strict=not self.own)
        if report.value is None:
            found = "None" if result is None else f"a {type(result).__name__}"
            report.faults["form"] = f"compute() gave {found}: not a number, an array or a dictionary of them"
        else:
            self.results.keep(result)


def _give(rank: Rank, metric: Metric, step: Update, checked: Callable[[Call], Call]) -> None:
    """Make the step's updates in its input mode, the first of them through `checked`."""
    batch = to_tensors(step.rows.expand(), step.dtype, rank.device)
    update = input_modes.by_keyword(metric.update, list(batch)) if isinstance(batch, dict) else metric.update
    for time in range(step.times):
        rank.note("update()")
        first = time == 0 and step.mode != "reused"
        getattr(input_modes, step.mode)(checked(update) if first else update, *arguments(batch))
    rank.synchronize()


def feed(updates: Sequence[Update], rank: Rank, metric: Metric) -> None:
    """Give one metric all these updates, whichever ranks they are for, and check nothing."""
    for step in updates:
        _give(rank, metric, step, lambda update: update)


def run_steps(rank: Rank, subject: Subject, steps: Sequence[Step], own: bool) -> RankReport:
    """Go on with the rank's program, or begin one if the rank has none."""
    worker: Worker = rank.state.setdefault(__name__, Worker(rank, subject, own))
    report = RankReport()
    try:
        for step in steps:
            worker.take(step, report)
    except Unsupported as error:
        report.refusal = " ".join(str(error).split()) or "it gives no reason"
    return report


def finish(rank: Rank) -> RankReport:
    """End the program, with the checks that can be made only at its end."""
    worker: Worker = rank.state.pop(__name__)
    rank.note("the next all_reduce")
    groups = [None, *rank.subgroups] if rank.world_size > 1 else []
    unfinished = [unfinished_collective(rank.device, group) for group in groups]
    return RankReport(faults={"unfinished": max(unfinished, default=""), "alias": worker.results.fault()})
