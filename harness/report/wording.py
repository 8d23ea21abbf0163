"""Make the titles of cases, and the phrases that all outputs share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from ..store import Case
from .units import counted

# The workload decides whether these axes apply, so their absence does not set a case apart.
_OPTIONAL = ("dtype", "model", "predictions")


def case_title(case: Case, without: str = "") -> str:
    """Make a title such as `accuracy, metric-only, 2 ranks, 512×1000, float32`, less the axis `without`."""
    if without in ("batch_size", "num_classes"):  # These two share the label `shape`.
        case = case.model_copy(update={without: None})
    labels = axis_labels(case)
    return _title(labels, labels.keys() - {"batches", without})


def distinct_titles(cases: Sequence[Case], *, always: Iterable[str] = ()) -> dict[str, str]:
    """Title each case, by its id, with the axes that set it apart from the others and those in `always`."""
    described = {case.id: axis_labels(case) for case in cases}
    varying = {
        axis
        for axis in next(iter(described.values()), {})
        if len({each[axis] for each in described.values()} - ({""} if axis in _OPTIONAL else set())) > 1
    }
    names: dict[str, str] = {}
    for shown in ({*always, *varying} - {"batches"}, {*always, *varying}):
        names = {key: _title(labels, shown) for key, labels in described.items()}
        if len(set(names.values())) == len(names):
            break
    uses = Counter(names.values())
    return {one.id: (names[one.id] or one.workload) if uses[names[one.id]] == 1 else one.id for one in cases}


def axis_labels(case: Case) -> dict[str, str]:
    """Put each axis into words. The text is empty if the axis does not apply or has its usual value."""
    pool = case.distinct_batches or 1
    return {
        "metric": case.metric.label,
        "workload": case.workload,
        "predictions": PurePath(case.predictions or "").name,
        "chosen_columns": case.chosen_columns or "",
        "model": f"{case.model} model" if case.model else "",
        "world_size": counted(case.world_size, "rank"),
        "threads": counted(case.threads, "thread") if case.threads > 1 else "",
        "shape": _shape(case),
        "dtype": case.dtype or "",
        "autocast": "autocast" if case.autocast else "",
        "loader": "DataLoader" if case.loader else "",
        "padding": "padded" if case.padding else "",
        "distinct_batches": f"{pool} distinct batches" if pool > 1 else "",
        "cold_cache": "cold cache" if case.cold_cache else "",
        "forward": "through forward()" if case.forward else "",
        "batches": counted(case.batches, "batch", "batches") if case.batches else "",
    }


def listed(names: Iterable[str], most: int | None = None) -> str:
    """Join the distinct names as `a, b and c`, or with `most=2` as `a, b and 5 more`."""
    items = list(dict.fromkeys(names))
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def ranks(world_sizes: Iterable[int]) -> str:
    """Format world sizes as `1 rank` or `2 and 3 ranks`."""
    sizes = sorted(set(world_sizes))
    return f"{listed(map(str, sizes))} {'rank' if sizes == [1] else 'ranks'}"


def _title(labels: dict[str, str], axes: set[str]) -> str:
    return ", ".join(text for axis, text in labels.items() if text and axis in axes)


def _shape(case: Case) -> str:
    """Give the shape of the first input. Maps have their classes second, and sequences last."""
    classes = [case.num_classes] if case.num_classes else []
    sizes = [*case.dims, *classes] if case.classes_last else [*classes, *case.dims]
    if case.batch_size:
        return "×".join(map(str, [case.batch_size, *sizes])) if sizes else counted(case.batch_size, "row")
    return ", ".join(
        [*(f"{one} classes" for one in classes), *["×".join(map(str, case.dims))] * bool(case.dims)]
    )
