"""Resolves what a request names: metrics, contenders, workloads, saved predictions and scenarios."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ..config import Request, Study
from ..errors import UsageError, suggest
from ..inputs import OWN
from ..inputs.own import OwnBatches
from ..store import YOURS, Contender, MetricSpec
from ..verification.scenarios import NAMES, SCENARIOS
from ..workloads.specs import OWN_BATCHES, SPECS, USER_SPEC, WorkloadSpec
from .inventory import ImplementationInfo, Inventory

_DEFAULT_METRICS = ("accuracy", "mse")
_PREDICTIONS = "predictions"


@dataclass(frozen=True)
class Selected:
    """One metric of one study, with its names resolved. `place` says where the user asked for it."""

    study: Study
    study_index: int
    metric: MetricSpec
    place: str
    contenders: tuple[Contender, ...]
    baseline: str
    workloads: dict[str, WorkloadSpec]


def select(request: Request, inventory: Inventory, *, only_plugins: bool) -> list[Selected]:
    """Resolve each study's names. `only_plugins` prefers the user's implementations where none is named."""
    studies = {
        index: study
        for index, study in enumerate(request.config.studies())
        if study.only_on in (None, inventory.environment.device)
    }
    selected = [
        Selected(
            study,
            index,
            metric,
            place,
            _contenders(request, inventory, index, metric.name, only_plugins),
            _match_impl(inventory, study.baseline, request.place("baseline", study=index)),
            _workloads(request, inventory, index, metric.name, first=index == min(studies)),
        )
        for index, study in studies.items()
        if study.axes.workload
        for metric, place in _metrics(request, inventory, index)
    ]
    _check_labels(selected)
    profiled(request, inventory)  # A wrong name must not wait for the timings to end.
    _check_impls_take_part(request, inventory, selected)
    return [one for one in selected if one.contenders]


def scenarios(request: Request, default: str) -> list[str]:
    asked = request.config.verify.scenarios
    sets = {"quick": [name for name in NAMES if SCENARIOS[name].quick], "all": list(NAMES)}
    chosen: set[str] = set()
    for index, name in enumerate([default] if asked is None else asked):
        name = _match(name, [*NAMES, *sets], "scenario", request.place("verify", "scenarios", index))
        chosen.update(sets.get(name, [name]))
    return [name for name in NAMES if name in chosen]


def profiled(request: Request, inventory: Inventory) -> set[str] | None:
    """Return the implementations to profile, or None for all."""
    if (asked := request.config.profile.impls) is None:
        return None
    return {
        _match_impl(inventory, name, request.place("profile", "impls", at)) for at, name in enumerate(asked)
    }


def normalised(name: str) -> str:
    """Return a name in lower case, without outer spaces, and with `-` for `_`."""
    return name.strip().lower().replace("_", "-")


def _match(name: str, known: Collection[str], kind: str, place: str) -> str:
    """Return the known name that `name` means. Case, outer spaces and `_` for `-` matter only in a tie."""
    if name in known:
        return name
    if len(alike := [other for other in known if normalised(other) == normalised(name)]) == 1:
        return alike[0]
    raise UsageError(f'{place}: no {kind} "{name}". {suggest(name, known)}')


def _match_impl(inventory: Inventory, name: str, place: str) -> str:
    return _match(name, {info.name for info in inventory.implementations}, "implementation", place)


def _metrics(request: Request, inventory: Inventory, study: int) -> Iterator[tuple[MetricSpec, str]]:
    asked = request.config.study[study].metrics
    if asked is None:
        users = [info.metric for info in inventory.implementations if not info.shipped]
        asked = [MetricSpec(name=name, label=name) for name in dict.fromkeys(users or _DEFAULT_METRICS)]
    places = [request.place("metrics", index, study=study) for index in range(len(asked))]
    known = [*inventory.definitions, "all"]
    matched = [
        (spec, _match(spec.name, known, "metric", place), place)
        for spec, place in zip(asked, places, strict=True)
    ]
    listed = {name for spec, name, _ in matched if spec.label == spec.name}
    for spec, name, place in matched:
        if name not in inventory.definitions:
            others = (each for each in inventory.definitions if each not in listed)
            yield from ((MetricSpec(name=each, label=each), place) for each in others)
            continue
        definition = inventory.definitions[name]
        classes = {"num_classes": definition.min_classes(spec.params)}
        try:
            definition.resolve((classes if definition.kind.has_classes else {}) | spec.params)
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        if not spec.label.strip():
            raise UsageError(f"{place}: the label is empty.")
        if definition.in_plugin and not any(info.metric == name for info in inventory.implementations):
            raise UsageError(f"{place}: {name} has no implementation. Add one with @mb.implementation.")
        if isinstance(bad_batches := inventory.batches.get(name), UsageError):
            raise bad_batches
        label = name if spec.label == spec.name else spec.label
        yield spec.model_copy(update={"name": name, "label": label}), place


def _impls(request: Request, inventory: Inventory, study: int) -> dict[str, str]:
    """Return the implementations that a study lists, each with the place where the user named it."""
    asked = request.config.study[study].impls or []
    places = [request.place("impls", index, study=study) for index in range(len(asked))]
    return {_match_impl(inventory, name, place): place for name, place in zip(asked, places, strict=True)}


def _contenders(
    request: Request, inventory: Inventory, study: int, metric: str, only_plugins: bool
) -> tuple[Contender, ...]:
    infos = {info.name: info for info in inventory.implementations if info.metric == metric}
    users = [name for name, info in infos.items() if not info.shipped]
    usual = [name for name, info in infos.items() if info.takes_part_unnamed(inventory.environment.backend)]
    names = _impls(request, inventory, study) or (users if only_plugins and users else usual)
    strategies = {sync for info in inventory.implementations for sync in info.syncs}
    asked = [
        _match(sync, strategies, "sync strategy", request.place("axes", "sync", index, study=study))
        for index, sync in enumerate(request.config.study[study].axes.sync or ())
    ]
    contenders = []
    for info in (infos[name] for name in names if name in infos):
        default = list(info.syncs[:1])
        syncs = [sync for sync in dict.fromkeys(asked) if sync in info.syncs] or default
        for sync in syncs or (None,):
            label = info.name if syncs == default else f"{info.name} ({sync})"
            contenders.append(
                Contender(
                    label=label + YOURS if info.replaces_shipped else label,
                    impl=info.name,
                    sync=sync,
                    tolerance=info.tolerance,
                    replaces_shipped=info.replaces_shipped,
                    variant_of=_originals(info, infos, inventory.environment.device),
                    registered_in=info.registered_in,
                    usage=info.usage,
                )
            )
    return tuple(contenders)


def _originals(
    info: ImplementationInfo, infos: dict[str, ImplementationInfo], device: str
) -> tuple[str, ...]:
    """Return the implementations of which `info` is a variant on this device, as `Contender` names them."""
    if info.shipped:  # It runs shipped code, even where a user's implementation has taken that code's name.
        return tuple(name for name in info.variant_of if device in infos[name].devices)
    problem = f'implementation "{info.name}": variant_of names'
    for name in info.variant_of:
        if name not in infos:
            raise UsageError(
                f'{problem} "{name}", which does not implement {info.metric}. {suggest(name, infos)}'
            )
        if further := infos[name].variant_of:
            raise UsageError(f'{problem} "{name}", which is a variant itself. Name "{further[0]}" instead.')
    found = (infos[name] for name in info.variant_of if device in infos[name].devices)
    return tuple(one.name + YOURS if one.replaces_shipped else one.name for one in found)


def _workloads(
    request: Request, inventory: Inventory, study: int, metric: str, *, first: bool
) -> dict[str, WorkloadSpec]:
    """Resolve a study's workloads. Unless the user names any, the `first` also gets the metric's batches."""
    known = SPECS | {name: replace(USER_SPEC, inputs=(kind,)) for name, kind in inventory.workloads.items()}
    names = (
        _match(name, known, "workload", request.place("axes", "workload", index, study=study))
        for index, name in enumerate(request.config.study[study].axes.workload)
    )
    preferred = (name + YOURS if name + YOURS in known else name for name in names)
    named = {name: known[name] for name in preferred}
    definition, batches = inventory.definitions[metric], inventory.batches.get(metric)
    feeding = [OWN_BATCHES] if isinstance(batches, OwnBatches) else []
    if not feeding:
        named.pop(OWN_BATCHES, None)
    if definition.kind is OWN and batches is None:
        feeding = [name for name, kind in inventory.workloads.items() if kind == OWN.name]
    if request.overrides.workloads or request.overrides.predictions:
        return named
    if request.overrides.total_rows and request.given is None and "digits" in named:
        return {}  # The default config's study of a fixed dataset says nothing about the number of rows.
    if definition.kind is OWN or (
        isinstance(batches, OwnBatches) and not definition.takes_drawn_rows(batches)
    ):
        named = {name: spec for name, spec in named.items() if name == OWN_BATCHES or name not in SPECS}
    return named | {name: known[name] for name in feeding if first and not (named and request.given)}


def _check_labels(selected: list[Selected]) -> None:
    seen: dict[str, MetricSpec] = {}
    for one in selected:
        if seen.setdefault(one.metric.label, one.metric) != one.metric:
            raise UsageError(
                f'{one.place}: another metric is called "{one.metric.label}" too. '
                'Set a label on one of them, as in { name = "f1", average = "micro", label = "f1-micro" }.'
            )


def _check_impls_take_part(request: Request, inventory: Inventory, selected: list[Selected]) -> None:
    """Refuse a listed implementation that has none of the metrics, as it would seem to have passed."""
    if request.overrides.metrics and not request.overrides.impls:
        return
    running = {contender.impl for one in selected for contender in one.contenders}
    metrics = list(dict.fromkeys(one.metric.name for one in selected))
    for study in dict.fromkeys(one.study_index for one in selected):
        for name, place in _impls(request, inventory, study).items():
            if name not in running:
                implemented = sorted(info.metric for info in inventory.implementations if info.name == name)
                raise UsageError(
                    f'{place}: no implementation "{name}" of {" or ".join(metrics)}. '
                    f"It implements: {', '.join(implemented)}."
                )


def with_saved_predictions(
    request: Request, inventory: Inventory, selected: list[Selected]
) -> tuple[list[Selected], list[str]]:
    """Give each metric's `predictions` workload the file's number of classes, and note how the file is read.

    A metric that cannot read the file is left out if the user did not ask for it and another one can.
    """
    readers = [one for one in selected if _reads(one, inventory)]
    _refuse_unused_columns(request, inventory, readers)
    kept, notes, refusals = [], [], []
    for one in selected:
        if not _reads(one, inventory):
            kept.append(one)
            continue
        from ..workloads import saved  # Imports torch.

        if (path := one.study.predictions) is None:
            place = request.place("axes", "workload", study=one.study_index)
            raise UsageError(
                f"{place}: this workload reads a file, so name the saved predictions, with --predictions "
                'FILE or predictions = "FILE".'
            )
        definition, others = inventory.definitions[one.metric.name], dict(one.workloads)
        spec, params = others.pop(_PREDICTIONS), {**definition.defaults, **one.metric.params}
        try:
            found = saved.describe(path, definition.kind.name, params, one.study.columns)
        except UsageError as error:
            refusals.append(error)
            name = one.metric.name
            notes.append(f"{path.name}: {name} is not run on it. To see why, pass --metric {name}.")
            kept += [replace(one, workloads=others)] if others else []
        else:
            notes += found.notes
            known = {_PREDICTIONS: replace(spec, num_classes=found.num_classes, file_rows=found.rows)}
            kept.append(replace(one, workloads=one.workloads | known))
    if refusals and (_names_metrics(request) or len(refusals) == len(readers)):
        raise refusals[0]
    return kept, list(dict.fromkeys(notes))


def _reads(one: Selected, inventory: Inventory) -> bool:
    spec = one.workloads.get(_PREDICTIONS)
    inputs = inventory.definitions[one.metric.name].inputs
    return spec is not None and "predictions" in spec.axes and inputs in spec.inputs


def _names_metrics(request: Request) -> bool:
    tables = [request.written, *request.written.study] if request.given else []
    return bool(request.overrides.metrics) or any("metrics" in table.model_fields_set for table in tables)


def _refuse_unused_columns(request: Request, inventory: Inventory, readers: list[Selected]) -> None:
    place = "--column" if request.overrides.columns else request.place("columns")
    if request.overrides.columns and not readers:
        raise UsageError(f"{place}: no saved predictions are read. Name the file with --predictions.")
    taken = {column for one in readers for column in inventory.definitions[one.metric.name].kind.columns}
    if unused := [key for one in readers for key in one.study.columns if key not in taken]:
        raise UsageError(f'{place}: no metric here takes "{unused[0]}", only {" and ".join(sorted(taken))}.')
