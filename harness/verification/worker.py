"""Runs a program's steps in a rank, and reports what happened. The supervisor does the judging."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..inputs.batch import leaves
from ..inputs.tensors import copy_result, to_tensors
from ..launch import Rank
from ..plugins import building, registry
from ..plugins.contract import Metric, Unsupported
from ..store import Subject
from . import input_modes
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
    def __init__(self, rank: Rank, subject: Subject) -> None:
        self.rank = rank
        self.subject = subject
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

    def _update(self, step: Update) -> None:
        update = self.metrics[step.instance].update
        inputs = to_tensors(step.rows.expand(), step.dtype, self.rank.device)
        call = getattr(input_modes, step.mode)
        checked = update if step.mode == "reused" else self.inputs.around(self.graphs.around(update))
        for time in range(step.times):
            self.rank.note("update()")
            call(update if time else checked, *inputs)
        self.rank.synchronize()

    def _compute(self, step: Compute, report: RankReport) -> None:
        kept_graph = self.graphs.fault()
        self.rank.note("compute()")
        result = self.metrics[step.instance].compute()
        report.faults = {"input": self.inputs.fault(), "graph": kept_graph}
        report.value = _numbers(result)
        if report.value is None:
            found = "None" if result is None else f"a {type(result).__name__}"
            report.faults["form"] = f"compute() gave {found}: not a number, an array or a dictionary of them"
        else:
            self.results.keep(result)


def run_steps(rank: Rank, subject: Subject, steps: Sequence[Step]) -> RankReport:
    """Go on with the rank's program, or begin one if the rank has none."""
    worker: Worker = rank.state.setdefault(__name__, Worker(rank, subject))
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


def _numbers(result: Any) -> Any:
    """Copy a result into arrays. Return None for any other object, which the supervisor cannot unpickle."""
    try:
        copy = copy_result(result)
    except (TypeError, ValueError):
        return None
    return copy if all(np.asarray(leaf).dtype.kind in "biuf" for leaf in leaves(copy)) else None
