"""Finds the user's own batches for each metric of a plan, and tries them in one process before the run."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ..config import Request
from ..errors import Unsupported, UsageError
from ..inputs import OWN
from ..inputs.batch import count_bytes
from ..inputs.kind import count_classes
from ..inputs.own import MOST_BYTES, OwnBatches, plain_copy
from ..launch import JobFailed, Launcher, Rank, RankPool
from ..store import MetricSpec
from ..workloads.specs import OWN_BATCHES
from .inventory import Inventory
from .plan import Plan

_WORKLOAD_BATCHES, _WORKLOAD_ROWS = 8, 16


@dataclass
class OwnData:
    batches: dict[str, OwnBatches | Unsupported] = field(default_factory=dict)
    """What scenarios are cut from, by the metric's label."""
    unused: list[str] = field(default_factory=list)
    """The plug-ins' workloads and batches that the plan leaves out."""


def find_own_data(request: Request, launcher: Launcher, inventory: Inventory, plan: Plan) -> OwnData:
    """Take each metric's batches from `@mb.batches`, or else from a plug-in's workload that feeds it."""
    data, why_not = OwnData(), {}
    used = {case.workload for case in plan.cases}
    users = {(info.metric, info.name) for info in inventory.implementations if not info.shipped}
    for metric in {one.metric.label: one.metric for one in plan.subjects}.values():
        definition, given = inventory.definitions[metric.name], inventory.batches.get(metric.name)
        if isinstance(given, UsageError):
            raise given
        if given is not None:
            data.batches[metric.label] = given
            continue
        timed = {case.workload for case in plan.cases if case.metric == metric}
        mine = any((metric.name, one.contender.impl) in users for one in plan.subjects)
        feeding = [name for name, kind in inventory.workloads.items() if kind == definition.inputs and mine]
        for name in [name for name in feeding if definition.in_plugin or name not in timed][:1]:
            try:
                own = _from_workload(request, launcher, inventory, metric, name)
            except UsageError as error:
                if definition.kind is OWN:
                    raise
                why_not[name] = f" ({error})"
                continue
            used.add(name)
            if not (name in timed and own.fit(definition.kind)):  # Such a case is checked on all its batches.
                data.batches[metric.label] = own
        if definition.kind is OWN and metric.label not in data.batches:
            raise UsageError(
                f'metric "{metric.name}" has no rows to run on. Give it batches with @mb.batches, a '
                "workload with @mb.workload, or a kind of input with @mb.metric(inputs=...)."
            )
    metrics = {one.metric.name for one in plan.subjects}
    metrics |= {case.metric.name for case in plan.cases if case.workload == OWN_BATCHES}
    data.unused = [
        f'the workload "{name}"{why_not.get(name, "")}' for name in inventory.workloads if name not in used
    ]
    if left := [f'"{name}"' for name in inventory.batches if name not in metrics]:
        more = f" and {len(left) - 3} more" if len(left) > 3 else ""
        data.unused.append(f"the batches of {', '.join(left[:3])}{more}")
    return data


def try_in_one_process(launcher: Launcher, inventory: Inventory, plan: Plan, data: OwnData) -> list[str]:
    """Raise `UsageError` if no implementation takes a metric's batches. Return notes on weak batches."""
    from ..judge.one_process import OneRank, Trial, is_constant  # These import torch.
    from ..plugins.building import builder

    notes = []
    with RankPool() as pool:
        for label, own in data.batches.items():
            subjects = [one for one in plan.subjects if one.metric.label == label]
            metric, definition = subjects[0].metric, inventory.definitions[subjects[0].metric.name]
            if isinstance(own, Unsupported) or (
                metric.name not in inventory.batches and definition.reference
            ):
                continue  # The reference vouches for the workload's batches, so a refusal is a failure.
            params, problems = own.params(definition.kind, metric.params), []
            for subject in subjects:
                one_process = OneRank(builder(metric.name, subject.contender), launcher, pool)
                (result,) = one_process.run(params, [Trial(own.batches)])
                if not result.problem:
                    if is_constant(one_process, params, own.batches):
                        notes.append(_SHOW_LITTLE.format(label))
                    break
                if not result.unsupported:
                    problems.append(f"{subject.contender.label}: {result.problem}")
            else:
                if problems:
                    raise UsageError(
                        f"{label}, {problems[0].rstrip('.')}. Fix that first: it fails in one process, so no "
                        " distributed job was started."
                    )
    return notes


_SHOW_LITTLE = (
    "{} gives the same value on every part of its batches, so they cannot show whether ranks are merged. "
    "Give batches that differ more."
)


def _from_workload(
    request: Request, launcher: Launcher, inventory: Inventory, metric: MetricSpec, name: str
) -> OwnBatches:
    """Take a few batches of a workload at one rank. They are small unless a config sets their size."""
    axes, definition = request.config.study[0].axes, inventory.definitions[metric.name]
    sized = request.given is not None and "batch_size" in axes.model_fields_set
    settings: dict[str, Any] = {
        "batch_size": axes.batch_size[0] if sized else _WORKLOAD_ROWS,
        "batches": _WORKLOAD_BATCHES,
    }
    settings |= {"dtype": axes.dtype[0], "autocast": axes.autocast[0], "seed": request.config.seed}
    if definition.kind.has_classes:
        settings["num_classes"] = (
            count_classes({**definition.defaults, **metric.params}) or axes.num_classes[0]
        )
    try:
        (own,) = launcher.run(1, _collect, name, settings)
    except JobFailed as failed:
        raise UsageError(f'the workload "{name}" gives no batches: {failed.failure.reason}') from None
    shape = getattr(next(iter(own.batches[0].dataset), None), "shape", ())
    return replace(
        own, classes=settings.get("num_classes") if settings.get("num_classes") in shape[1:] else None
    )


def _collect(rank: Rank, name: str, settings: dict[str, Any]) -> OwnBatches:
    from ..plugins import building, registry
    from ..workloads.user import UserLoop

    rank.note("the workload")
    workload = UserLoop(registry.find_workload(name), building.context(rank.device, settings))
    batches: list[Any] = []
    for index, batch in enumerate(islice(workload.stream(), _WORKLOAD_BATCHES)):
        if batches and count_bytes([*batches, batch]) > MOST_BYTES:
            break
        batches.append(plain_copy(batch, f"batch {index}"))
    return OwnBatches.collect(batches, split=True)
