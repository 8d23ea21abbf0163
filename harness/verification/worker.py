"""Runs a program's steps in a rank, and reports what happened. The supervisor does the judging."""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from ..backends import backend_for
from ..backends.backend import OverMemoryLimit
from ..backends.nccl_rules import input_device
from ..errors import Unsupported
from ..inputs.batch import arguments
from ..inputs.tensors import to_tensors
from ..judge.values import is_readable, value_of
from ..launch import Rank
from ..plugins import building, registry
from ..plugins.contract import Context, Metric
from ..store import Subject
from . import input_modes, operations
from .input_modes import Call, NotApplicable
from .program import Apply, Build, Compute, Reset, Setting, Step, Update
from .side_effects import GraphCheck, InputCheck, ResultCheck, SettingsCheck, unfinished_collective

RankFault = Literal["form", "input", "graph", "alias", "settings", "unfinished"]
"""What a rank can notice by itself: a result of the wrong form, a changed input, an autograd graph that is
kept, a result that is the state itself, changed global settings, and a collective that is left unfinished."""

_LIMITED_BYTES = 1 << 30
"""A metric that needs more than this under "limited-memory" is not made for such a program."""


@dataclass
class RankReport:
    """What one rank saw in the steps up to a `compute()`."""

    value: Any = None
    faults: dict[RankFault, str] = field(default_factory=dict)
    """A sentence for each kind of fault, which is empty if there was none."""
    refusal: str | None = None
    """The message, if the implementation raised `Unsupported`."""
    applies: bool = True
    """False if the metric does not offer what a step asks for."""


class Worker:
    def __init__(self, subject: Subject, setting: Setting, rank: Rank) -> None:
        self.setting = setting
        self.rank = rank
        self.subject = subject
        self.device = input_device(rank.device) if setting == "nccl-rules" else rank.device
        self.metrics: dict[int, Metric] = {}
        self.create: Callable[[], Metric]
        """Builds another instance like the latest one."""
        self.batch_value: Any = None
        self.may_refuse = False
        """Whether the metric has had bools that it need not take, and so may raise in `compute()` too."""
        self.inputs, self.graphs, self.results = InputCheck(), GraphCheck(), ResultCheck()
        self.settings = SettingsCheck()

    def take(self, step: Step, report: RankReport) -> None:
        match step:
            case Build():
                self._build(step)
            case Update() if step.rank == self.rank.index:
                result = _give(self.rank, self.device, self.metrics[step.instance], step, self._checked)
                self.batch_value = result if step.forward else self.batch_value
                self.may_refuse |= step.mode == "may_refuse_bools"
            case Reset() if step.instance in self.metrics:
                self._call(self.metrics[step.instance].reset, "reset()")
            case Apply():
                self.rank.note(step.operation.replace("_", " "))
                operation = getattr(operations, step.operation)
                self.metrics[step.into] = operation(self.metrics[step.instance], self.create)
            case Compute() if self.may_refuse:
                input_modes.may_refuse(self._compute, step, report)
            case Compute() if step.instance in self.metrics:
                self._compute(step, report)

    def _call(self, function: Call, name: str) -> Any:
        self.rank.note(name)
        return self.settings.around(function, name)()

    def _checked(self, update: Call, name: str) -> Call:
        return self.inputs.around(self.graphs.around(self.settings.around(update, name)))

    def _build(self, step: Build) -> None:
        self.rank.note("the constructor")
        self.metrics.pop(step.instance, None)
        group = next(filter(None, [self.rank.new_group(ranks) for ranks in step.groups]), None)
        if step.groups and group is None:
            return
        contender = self.subject.contender
        entry = registry.find_implementation(self.subject.metric.name, contender.impl)
        sync = building.choose_sync(entry, contender.sync)
        ctx = building.context(self.device, step.params, group=group, sync=sync)
        entry = replace(entry, factory=step.control) if step.control else entry
        self.create = lambda: building.build(entry, ctx)
        if step.offered and not _reads(entry, ctx, step.offered):
            raise NotApplicable
        self.metrics[step.instance] = self._call(self.create, "the constructor")
        applied = [fault.apply(self.metrics[step.instance]) for fault in step.remedies]
        if not all(applied) and not step.control:
            raise NotApplicable

    def _compute(self, step: Compute, report: RankReport) -> None:
        kept_graph = self.graphs.fault()
        metric = self.metrics[step.instance]
        result = self.batch_value if step.of_batch else self._call(metric.compute, "compute()")
        report.faults = {"input": self.inputs.fault(), "graph": kept_graph, "settings": self.settings.fault()}
        value = value_of(result)  # The supervisor could not unpickle a plug-in's object.
        report.value = value if is_readable(value) else None
        if report.value is not None:
            self.results.keep(result)
        elif not step.of_batch:  # forward() need not return a value.
            found = "None" if result is None else f"a {type(result).__name__}"
            report.faults["form"] = f"compute() gave {found}, in which there is no number, array or text"


class _WatchedParams(UserDict[str, Any]):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__(params)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def _reads(entry: registry.Implementation, ctx: Context, names: tuple[str, ...]) -> bool:
    """Tell whether the implementation reads these parameters as it is built, and takes them."""
    params = _WatchedParams(ctx.params)
    try:
        building.build(entry, replace(ctx, params=params))
    except Exception:
        return False
    return params.read.issuperset(names)


def _give(
    rank: Rank, device: torch.device, metric: Metric, step: Update, checked: Callable[[Call, str], Call]
) -> object:
    """Make the step's updates in its input mode, the first through `checked`. Return the last result."""
    batch = to_tensors(step.rows.expand(), step.dtype, device)
    name, update = (
        ("forward()", input_modes.forward_of(metric)) if step.forward else ("update()", metric.update)
    )
    update = input_modes.by_keyword(update, list(batch)) if isinstance(batch, dict) else update
    result = None
    for time in rank.backend.in_steps(range(step.times)):
        rank.note(name)
        first = time == 0 and step.mode not in input_modes.UNCHECKED
        result = getattr(input_modes, step.mode)(
            checked(update, name) if first else update, *arguments(batch)
        )
    if step.mode != "on_busy_device":  # There, compute() must do its own waiting.
        rank.synchronize()
    return result


def feed(updates: Sequence[Update], rank: Rank, metric: Metric) -> None:
    """Give one metric's `update()` each of these batches once, whichever rank it is for. Check nothing."""
    for step in updates:
        if not step.raises:
            _give(rank, rank.device, metric, replace(step, times=1, forward=False), lambda update, _: update)


def run_steps(rank: Rank, steps: Sequence[Step], begin: Callable[[Rank], Worker] | None) -> RankReport:
    """Go on with the rank's program. Its first steps come with `begin`, which makes the worker for it."""
    if begin:
        rank.state[__name__] = begin(rank)
    worker: Worker = rank.state[__name__]
    report = RankReport()
    limit = backend_for(rank.device).limited_memory(rank.device, _LIMITED_BYTES)
    try:
        with limit if worker.setting == "limited-memory" else nullcontext():
            for step in steps:
                worker.take(step, report)
    except Unsupported as error:
        report.refusal = " ".join(str(error).split()) or "it gives no reason"
    except (NotApplicable, OverMemoryLimit):
        report.applies = False
    return report


def finish(rank: Rank) -> RankReport:
    """End the program, with the checks that can be made only at its end."""
    worker: Worker = rank.state.pop(__name__)
    rank.note("the next all_reduce")
    groups = [None, *rank.subgroups] if rank.world_size > 1 else []
    probe = rank.backend.version_of(unfinished_collective)
    unfinished = [probe(worker.device, group) for group in groups]
    return RankReport(faults={"unfinished": max(unfinished, default=""), "alias": worker.results.fault()})
