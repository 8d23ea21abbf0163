"""Expands the axes into cases, and refuses a plan that is past the limits."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal

from ..catalog import DEFINITIONS
from ..config import Request, limits
from ..errors import UsageError
from ..inputs.kind import count_classes
from ..inputs.own import OwnBatches
from ..store import Case, Contender, Subject, file_name
from ..workloads.specs import OWN_BATCHES, SPECS, WorkloadSpec, estimated_bytes
from . import total_rows
from .inventory import Inventory
from .selection import Selected, scenarios, select, with_saved_predictions

Kind = Literal["run", "verify"]

_RANK_BYTES = 64 << 20
"""The memory that a rank takes beyond the pages that it shares with the fork server."""
_PREFIXES = {"world_size": "w", "batch_size": "b", "num_classes": "c", "batches": "n", "total_rows": "rows"}
_USUAL = {"threads": 1, "distinct_batches": 1}


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    subjects: list[Subject]
    scenarios: list[str]
    world_sizes: list[int]
    """The world sizes at which the scenarios run."""
    notes: list[str] = field(default_factory=list)
    extra_size: int | None = None
    """A larger world size for a few scenarios, where the user has chosen none."""


def make_plan(request: Request, inventory: Inventory, kind: Kind) -> Plan:
    selected = select(request, inventory, only_plugins=kind == "verify" and request.given is None)
    # `verify` checks the data of a workload only where one is named.
    timed = kind == "run" or _names_a_workload(request)
    selected, notes = with_saved_predictions(request, inventory, selected) if timed else (selected, [])
    cases = _cases(request, inventory, selected, kind, notes) if timed else []
    notes += total_rows.notes_on_fixed_sizes(request, selected, cases)
    chosen = scenarios(request, "quick" if kind == "run" else "all")
    device = inventory.environment.device
    subjects = {
        (one.metric.label, contender.label): Subject(metric=one.metric, contender=contender, device=device)
        for one in selected
        for contender in one.contenders
    }
    usual_sizes = [case.world_size for case in cases] if kind == "run" else [1, 2, 3]
    if any("all" in one.study.axes.world_size for one in selected) and usual_sizes and max(usual_sizes) == 1:
        usual_sizes.append(2)  # Two ranks on the only card are no use for timing, but do show merging.
    world_sizes = sorted(set(_ranks(request.config.verify.world_size or usual_sizes, inventory)))
    if not cases and (timed or not (subjects and chosen)):
        reason = (
            notes[0] if notes else f"No study, implementation or scenario applies to the device {device}."
        )
        raise UsageError(f"{request.given or request.name}: there is nothing to run. {reason}")
    if "long-stream" in chosen:
        notes += [
            f"{one.metric.label} is not tried in long-stream, the scenario that gives so many rows that "
            "float32 sums and counts fail. If its state does not grow with the rows, give @mb.metric "
            "fixed_size=True."
            for one in selected
            if (definition := inventory.definitions[one.metric.name]).kind.columns
            and not (definition.known_limits or definition.fixed_size)
        ]
    notes += _taken_names(inventory, selected)
    notes += _ignored_padding(selected, timed)
    extra_size = 5 if kind == "verify" and not request.config.verify.world_size else None
    plan = Plan(cases, list(subjects.values()) if chosen else [], chosen, world_sizes, notes, extra_size)
    _check_limits(request, inventory, plan)
    return plan


def shown_path(path: str | Path) -> str:
    """Make a path inside the working folder relative, so that records say nothing of this machine."""
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def _ranks(world_sizes: Sequence[int | str], inventory: Inventory) -> list[int]:
    machine = inventory.environment
    every = len(machine.gpus) * machine.nodes or max(2, machine.nodes)
    return [every if isinstance(size, str) else size for size in world_sizes]


def _taken_names(inventory: Inventory, selected: list[Selected]) -> Iterator[str]:
    for name in dict.fromkeys(one.metric.name for one in selected):
        if name in DEFINITIONS and (definition := inventory.definitions[name]).in_plugin:
            note = (
                f'"{name}" is your own definition. The shipped metric of that name, and its implementations, '
                "took no part."
            )
            if definition.reference is None and name in inventory.batches:
                note += " To compare with them, give @mb.batches shipped=True."
            yield note


def _ignored_padding(selected: list[Selected], timed: bool) -> Iterator[str]:
    for one in (one for one in selected if True in one.study.axes.padding):
        if not timed:
            yield "padding = true has no effect, since verify runs no workload unless you name one."
            continue
        for name in (name for name, spec in one.workloads.items() if "padding" not in spec.axes):
            why = "shards its own rows" if name not in SPECS else "has no dataset to shard"
            yield f"padding = true has no effect on {name}, which {why}."


def _names_a_workload(request: Request) -> bool:
    written = [request.written, *request.written.study]
    flags = request.overrides
    return bool(flags.workloads or flags.total_rows or flags.predictions or flags.columns) or any(
        {"workload", "total_rows"} & one.axes.model_fields_set for one in written
    )


def _cases(
    request: Request, inventory: Inventory, selected: list[Selected], kind: Kind, notes: list[str]
) -> list[Case]:
    cases: dict[str, Case] = {}
    for one in selected:
        definition = inventory.definitions[one.metric.name]
        for workload, spec in one.workloads.items():
            if definition.inputs not in spec.inputs:
                notes.append(
                    f"{one.metric.label} is not run on {workload}, which has no {definition.inputs} inputs."
                )
                continue
            for axes in _points(request, inventory, one, spec):
                case = _case(request, inventory, one, {"workload": workload, **axes}, kind)
                # Two studies that meet in one case share its launches.
                earlier = cases.get(case.id, case)
                contenders = {each.label: each for each in (*earlier.contenders, *case.contenders)}
                cases[case.id] = earlier.model_copy(update={"contenders": tuple(contenders.values())})
                if len(cases) > limits.MOST_CASES:
                    raise UsageError(
                        f"{request.place('axes')}: the combinations make over {limits.MOST_CASES:,} cases, "
                        "which is the limit. Split the config, or list the cases you need as [[study]] "
                        "tables."
                    )
    return list(cases.values())


def _points(
    request: Request, inventory: Inventory, one: Selected, spec: WorkloadSpec
) -> Iterator[dict[str, Any]]:
    study, definition = one.study, inventory.definitions[one.metric.name]
    columns = [(key, study.columns[key]) for key in definition.kind.columns if key in study.columns]
    values: dict[str, list[Any]] = {
        **study.axes.model_dump(),
        "world_size": _ranks(study.axes.world_size, inventory),
        "shape": study.axes.shape or ["x".join(map(str, definition.usual_shape)) or None],
        "total_rows": study.axes.total_rows or [None],
        "batches": [study.timing.batches],
        "distinct_batches": [study.timing.distinct_batches],
        "predictions": [study.predictions and shown_path(study.predictions)],
        "chosen_columns": [shlex.join(map("=".join, columns)) or None],
    }
    # The default config's sizes are for flat rows, and are not the user's choice.
    by_default = request.given is None and request.path is not None
    chosen = set() if by_default else study.axes.model_fields_set | study.timing.model_fields_set
    usual = {**definition.kind.usual_axes, **spec.usual}
    values |= {name: [value] for name, value in usual.items() if name not in chosen}
    if not definition.kind.has_tensors:
        values["dtype"] = [None]
    axes = {name: values[name] for name in ("world_size", "threads", *spec.axes)}
    axes["num_classes"] = _classes(inventory, one, spec, values["num_classes"])
    if "uint8" in axes.get("dtype", ()) and definition.kind.columns and not definition.kind.integer_params:
        place = request.place("axes", "dtype", study=one.study_index)
        raise UsageError(f"{place}: only images can be uint8, and {one.metric.label} does not take images.")
    if "model" in axes:
        axes["model"] = [_model(request, inventory, one, spec, name) for name in axes["model"]]
    if "shape" in axes:
        axes["shape"] = [definition.kind.timed_shape(_shape(request, one, spec, s)) for s in axes["shape"]]
    for point in product(*map(dict.fromkeys, axes.values())):
        yield total_rows.with_batches(request, one, spec, dict(zip(axes, point, strict=True)))


def _model(request: Request, inventory: Inventory, one: Selected, spec: WorkloadSpec, name: str) -> str:
    if name not in ("auto", *spec.models):
        place = request.place("axes", "model", study=one.study_index)
        raise UsageError(f"{place}: one of the workloads runs {' or '.join(spec.models)}, and not {name}.")
    if name != "auto":
        return name
    for_cpu, for_gpu = spec.models
    return for_gpu if inventory.environment.gpus else for_cpu


def _shape(request: Request, one: Selected, spec: WorkloadSpec, shape: str | None) -> str | None:
    if shape and (usual := spec.usual.get("shape")) and shape.count("x") != usual.count("x"):
        place = request.place("axes", "shape", study=one.study_index)
        raise UsageError(f'{place}: one of the workloads takes a shape such as "{usual}", and not "{shape}".')
    return shape


def _classes(inventory: Inventory, one: Selected, spec: WorkloadSpec, listed: list[int]) -> list[int | None]:
    definition = inventory.definitions[one.metric.name]
    kind, given, fixed = definition.kind, count_classes(one.metric.params), spec.num_classes
    if spec is SPECS[OWN_BATCHES] and isinstance(own := inventory.batches[one.metric.name], OwnBatches):
        fixed = count_classes(own.params(kind, one.metric.params))
    if not kind.has_classes:
        return [None]
    if given and fixed and given != fixed:
        raise UsageError(f"{one.place}: num_classes is {given}, but the workload's data has {fixed} classes.")
    return [given or fixed] if given or fixed else list(listed)


def _case(request: Request, inventory: Inventory, one: Selected, axes: dict[str, Any], kind: Kind) -> Case:
    roles = one.workloads[axes["workload"]].baselines if kind == "run" else ()
    if not inventory.definitions[one.metric.name].kind.has_plain_read:
        roles = tuple(role for role in roles if role != "plain-read")
    if "plain-read" in roles and inventory.definitions[one.metric.name].kind.ranks_scores:
        roles += ("plain-sort",)
    if clash := [contender.label for contender in one.contenders if contender.label in roles]:
        raise UsageError(f'"{clash[0]}" is the name of a baseline loop. Give your implementation another.')
    dims = tuple(map(int, axes["shape"].split("x"))) if axes.get("shape") else ()
    row_name, item_name = inventory.definitions[one.metric.name].kind.row_names(dims)
    case = Case(
        id=_case_id(one.metric.label, axes),
        study=one.study.name,
        metric=one.metric,
        device=inventory.environment.device,
        contenders=(*one.contenders, *(Contender(label=role, impl=role, role=role) for role in roles)),
        baseline=one.baseline,
        file_rows=one.workloads[axes["workload"]].file_rows,
        oracle=inventory.definitions[one.metric.name].oracle,
        classes_last=inventory.definitions[one.metric.name].kind.class_axis == -1,
        row_name=row_name,
        item_name=item_name,
        seed=request.config.seed,
        **one.study.timing.of_a_case(),
        **axes,
    )
    try:
        inventory.definitions[one.metric.name].resolve(case.params)
    except UsageError as error:
        raise UsageError(f"{one.place}: {error}") from None
    return case


def _case_id(label: str, axes: dict[str, Any]) -> str:
    parts = [file_name(label)]
    if axes.get("total_rows"):  # The total decides the batches, and by default they all differ.
        distinct = axes["distinct_batches"]
        axes = axes | {"batches": None, "distinct_batches": distinct and f"d{distinct}"}
    for name, value in axes.items():
        if value is None or value is False or value == _USUAL.get(name):
            continue
        if isinstance(value, str):
            parts.append(file_name(value))
        else:
            parts.append(name if value is True else f"{_PREFIXES.get(name, name[0])}{value}")
    return file_name("-".join(parts))


def _check_limits(request: Request, inventory: Inventory, plan: Plan) -> None:
    machine = inventory.environment
    largest = max([*plan.world_sizes, *(case.world_size for case in plan.cases)])
    if -(-largest // machine.nodes) > limits.MOST_RANKS_A_NODE:
        raise UsageError(
            f"{request.place('axes', 'world_size')}: {largest} ranks on {machine.nodes} node(s) is more than "
            f"{limits.MOST_RANKS_A_NODE} ranks on each node. Ask for fewer, or start more nodes with "
            "torchrun."
        )
    rounds = sum(len(case.contenders) * case.launches * case.rounds for case in plan.cases)
    if rounds > limits.MOST_ROUNDS:
        raise UsageError(
            f"{request.place('timing')}: the cases have {rounds:,} timed rounds, and a run takes at most "
            f"{limits.MOST_ROUNDS:,}. Lower launches or rounds, or split the config."
        )
    for case in plan.cases:
        a_rank = _RANK_BYTES + estimated_bytes(case, inventory.definitions[case.metric.name])
        needed = a_rank * -(-case.world_size // machine.nodes)
        if needed > machine.memory_bytes:
            raise UsageError(
                f"{request.place('axes')}: {case.id} needs about {needed / 2**30:,.0f} GiB of memory, "
                f"and the machine has {machine.memory_bytes / 2**30:,.0f} GiB. Lower batch_size, "
                f"num_classes, shape, {'total_rows' if case.total_rows else 'batches'} or world_size."
            )
