"""Checks the studies' saved predictions before anything is planned, and learns their number of classes."""

from dataclasses import replace

from ..config import Request
from ..errors import UsageError
from .inventory import Inventory
from .selection import Selected

_WORKLOAD = "predictions"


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
                f'{place}: name the saved predictions, with predictions = "FILE" or --predictions.'
            )
        definition, others = inventory.definitions[one.metric.name], dict(one.workloads)
        spec, params = others.pop(_WORKLOAD), {**definition.defaults, **one.metric.params}
        try:
            found = saved.describe(path, definition.kind.name, params, one.study.columns)
        except UsageError as error:
            refusals.append(error)
            name = one.metric.name
            notes.append(f"{path.name}: {name} is not run on it. --metric {name} says why.")
            kept += [replace(one, workloads=others)] if others else []
        else:
            notes += found.notes
            known = {_WORKLOAD: replace(spec, num_classes=found.num_classes)}
            kept.append(replace(one, workloads=one.workloads | known))
    if refusals and (_names_metrics(request) or len(refusals) == len(readers)):
        raise refusals[0]
    return kept, list(dict.fromkeys(notes))


def _reads(one: Selected, inventory: Inventory) -> bool:
    spec = one.workloads.get(_WORKLOAD)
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
