"""The rules of the axis `total_rows`, which sets the rows of a round on all ranks together.

The rows are dealt out among the ranks, and each rank cuts its share into batches of `batch_size` with a
shorter last one, as a DataLoader does. So the axis decides the number of batches.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ..config import Request, limits
from ..errors import UsageError
from ..store import Case
from ..workloads.specs import SPECS, WorkloadSpec
from .selection import Selected


def with_batches(
    request: Request, one: Selected, spec: WorkloadSpec, point: dict[str, Any]
) -> dict[str, Any]:
    """Return this point of the axes with the batches that its `total_rows` takes, if it has that axis."""
    if (total := point.get("total_rows")) is None:
        return point
    place, ranks, size = _place(request, one), point["world_size"], point["batch_size"]
    _refuse_a_second_length(request, one)
    if total < ranks:
        raise UsageError(f"{place}: {total} is too few for {ranks} ranks. Each rank needs at least one row.")
    batches = -(-total // (ranks * size))
    if batches > limits.MOST_BATCHES:
        raise UsageError(
            f"{place}: {total:,} rows in batches of {size:,} make {batches:,} batches on a rank, and the "
            f"limit is {limits.MOST_BATCHES:,}. Raise batch_size under [axes] in a config."
        )
    if spec.needs_group and not point["padding"] and total // ranks <= (batches - 1) * size:
        raise UsageError(
            f"{place}: with {total:,} rows, some of the {ranks} ranks would take one training step more than "
            f"the others, and wait for them for ever. Use a multiple of {ranks}, or set padding = true."
        )
    repeats = "distinct_batches" in one.study.timing.model_fields_set
    return point | {
        "batches": batches,
        "distinct_batches": point.get("distinct_batches") if repeats else None,
    }


def notes_on_fixed_sizes(
    request: Request, selected: Sequence[Selected], cases: Sequence[Case]
) -> Iterator[str]:
    """Name the workloads that ignore the axis. Raise `UsageError` if it has no effect at all."""
    asking = [one for one in selected if one.study.axes.total_rows]
    used = {case.workload for case in cases}
    fixed = dict.fromkeys(
        name
        for one in asking
        for name, spec in one.workloads.items()
        if name in used and "total_rows" not in spec.axes
    )
    if fixed and not any(case.total_rows for case in cases):
        able = ", ".join(name for name, spec in SPECS.items() if "total_rows" in spec.axes)
        raise UsageError(
            f"{_place(request, asking[0])}: the data of {' and '.join(fixed)} has a fixed number of rows. "
            f"Choose a workload that can make any number: one of your own, or {able}."
        )
    for name in fixed:
        yield f"total_rows has no effect on {name}, whose data has a fixed number of rows."


def _refuse_a_second_length(request: Request, one: Selected) -> None:
    """Refuse `timing.batches`, unless a flag or a study's own `total_rows` overrides it."""
    if "batches" not in one.study.timing.model_fields_set or request.overrides.total_rows:
        return
    if request.written.study:
        own = request.written.study[one.study_index]
        if own.axes.total_rows and "batches" not in own.timing.model_fields_set:
            return
    raise UsageError(
        f"{request.place('timing', 'batches', study=one.study_index)}: cannot be set together with "
        "axes.total_rows, which decides the number of batches. Remove one of the two."
    )


def _place(request: Request, one: Selected) -> str:
    return request.place("axes", "total_rows", study=one.study_index)
