"""A rank's side of verification: it takes steps and says what it saw. Judging is left to the supervisor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch.distributed as dist

from ..inputs.batch import leaves, to_numpy, to_tensors
from ..launch import Rank
from ..plugins import building, registry
from ..plugins.contract import Metric, Unsupported
from ..store import Subject
from . import input_modes
from .program import Build, Compute, Groups, Reset, Step, Update
from .side_effects import GraphCheck, InputCheck, ResultCheck, unfinished_collective


@dataclass
class RankReport:
    """Of one rank, on the steps up to a `compute()`."""

    value: Any = None
    faults: dict[str, str] = field(default_factory=dict)
    """By kind."""
    refusal: str | None = None
    """The reason of an `Unsupported`."""


class Worker:
    def __init__(self, rank: Rank, subject: Subject) -> None:
        self.rank = rank
        self.subject = subject
        self.metrics: dict[int, Metric] = {}
        self.groups: list[dist.ProcessGroup] = []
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
        group = self._own_group(step.groups)
        if step.groups and group is None:
            return
        contender = self.subject.contender
        entry = registry.find_implementation(self.subject.metric.name, contender.impl)
        sync = building.choose_sync(entry, contender.sync)
        ctx = building.context(self.rank.device, step.params, group=group, sync=sync)
        self.metrics[step.instance] = building.build(entry, ctx)

    def _own_group(self, groups: Groups) -> dist.ProcessGroup | None:
        """Every rank must take part in creating every group."""
        made = {ranks: dist.new_group(list(ranks)) for ranks in groups}
        own = [group for ranks, group in made.items() if self.rank.index in ranks]
        self.groups += own
        return own[0] if own else None

    def _update(self, step: Update) -> None:
        update = self.metrics[step.instance].update
        inputs = to_tensors(step.rows.expand(), step.dtype, self.rank.device)
        hand_over = getattr(input_modes, step.mode)
        watched = update if step.mode == "reused" else self.inputs.around(self.graphs.around(update))
        for time in range(step.times):
            self.rank.note("update()")
            hand_over(update if time else watched, *inputs)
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


def play(rank: Rank, subject: Subject, steps: Sequence[Step], *, anew: bool) -> RankReport:
    if anew:
        rank.state["player"] = Worker(rank, subject)
    report = RankReport()
    try:
        for step in steps:
            rank.state["player"].take(step, report)
    except Unsupported as error:
        report.refusal = " ".join(str(error).split()) or "it gives no reason"
    return report


def finish(rank: Rank) -> RankReport:
    """End a program, with the checks that need all of it played."""
    worker: Worker = rank.state.pop("player")
    rank.note("the next all_reduce")
    groups = [None, *worker.groups] if rank.world_size > 1 else []
    unfinished = [unfinished_collective(rank.device, group) for group in groups]
    return RankReport(faults={"unfinished": max(unfinished, default=""), "alias": worker.results.fault()})


def _numbers(result: Any) -> Any:
    """A NumPy copy, or None. A foreign object must not travel: the supervisor could not unpickle it."""
    try:
        copy = to_numpy(result)
    except (TypeError, ValueError):
        return None
    return copy if all(np.asarray(leaf).dtype.kind in "biuf" for leaf in leaves(copy)) else None
