"""Title each case by what was run. Shapes and types are those that the metric was seen to get.

A user's workload may ignore `batch_size` and `num_classes`, so the settings alone can mislead.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

from ..analysis.grouping import group_by
from ..store import Case
from ..store.shapes import InputShape, merge_shapes
from .units import counted

Shapes = Mapping[str, Sequence[InputShape]]
"""The observed shapes, by the case's id. Older runs have none, nor has a case in which nothing was timed."""

DRAWN_TO_ORDER = (
    "metric-only",
    "eval-loop",
    "train-loop",
    "ignite-engine",
    "segmentation-loop",
    "language-loop",
)
"""The workloads whose settings give the shape, where none was observed."""

# The workload decides whether these axes apply, so their absence does not set a case apart.
_OPTIONAL = ("dtype", "model", "predictions", "chosen_columns")
# These are named only where cases would otherwise share a title.
_TIE_BREAKERS = ("batches", "batch_size", "num_classes", "asked_dtype")


def full_titles(cases: Sequence[Case], shapes: Shapes) -> dict[str, str]:
    """Give each case's id a title such as `iou, my-model, 2 ranks, 2×19×64×64, float32`."""
    return _distinct(
        cases, shapes, {axis for case in cases for axis in _axis_labels(case)} - set(_TIE_BREAKERS)
    )


def short_titles(cases: Sequence[Case], shapes: Shapes, *, always: Iterable[str] = ()) -> dict[str, str]:
    """Give each case's id a title of what sets it apart from the others, and of the axes in `always`."""
    return _distinct(cases, shapes, set(always))


def shared_title(cases: Sequence[Case], shapes: Shapes, *, without: str = "") -> str:
    """Make a title of what all the cases have in common, less the axis `without`."""
    first, *others = (_labels(case, shapes.get(case.id, ())) for case in cases)
    same = {axis for axis, text in first.items() if all(labels[axis] == text for labels in others)}
    return _joined(first, same - {without, *_TIE_BREAKERS})


def series_title(cases: Sequence[Case], axis: str, shapes: Shapes) -> str:
    """Title cases that differ in `axis` alone. A size that changes between them becomes a range."""
    first = cases[0]
    if axis != "world_size":  # The other axes are part of the shape.
        first = first.model_copy(update={axis: None})
    labels = _labels(first, merge_shapes(shape for case in cases for shape in shapes.get(case.id, ())))
    return _joined(labels, labels.keys() - {axis, *_TIE_BREAKERS})


def shape_text(shapes: Sequence[InputShape]) -> str:
    """Write shapes as `2×19×64×64`, `(23–64)×10` or `8 rows`."""
    return " or ".join(dict.fromkeys(map(_sizes, shapes)))


def _sizes(shape: InputShape) -> str:
    if len(shape.sizes) == 1:
        [(least, greatest)] = shape.sizes
        return f"{least}–{greatest} rows" if least < greatest else counted(least, "row")
    return "×".join(f"({low}–{high})" if low < high else str(low) for low, high in shape.sizes)


def _labels(case: Case, observed: Sequence[InputShape]) -> dict[str, str]:
    labels = _axis_labels(case)
    if observed or case.workload not in DRAWN_TO_ORDER:
        types = " or ".join(dict.fromkeys(shape.dtype for shape in observed if shape.dtype))
        labels |= {"shape": shape_text(observed), "dtype": types if case.dtype else ""}
    settings = {"batch_size": "batch_size", "num_classes": "num_classes", "asked_dtype": "dtype"}
    return labels | {
        label: f"{axis}={value}" if (value := getattr(case, axis)) else "" for label, axis in settings.items()
    }


def _distinct(cases: Sequence[Case], shapes: Shapes, always: set[str]) -> dict[str, str]:
    described = {case.id: _labels(case, shapes.get(case.id, ())) for case in cases}
    usual = [axis for axis in next(iter(described.values()), {}) if axis not in _TIE_BREAKERS]
    shown = always | _varying(usual, list(described.values()))
    alike = group_by(described.values(), lambda labels: _joined(labels, shown))
    names = {
        key: _joined(labels, shown | _varying(_TIE_BREAKERS, alike[_joined(labels, shown)]))
        for key, labels in described.items()
    }
    uses = Counter(names.values())
    return {one.id: (names[one.id] or one.workload) if uses[names[one.id]] == 1 else one.id for one in cases}


def _varying(axes: Iterable[str], described: Sequence[Mapping[str, str]]) -> set[str]:
    return {
        axis
        for axis in axes
        if len({labels[axis] for labels in described} - ({""} if axis in _OPTIONAL else set())) > 1
    }


def _joined(labels: Mapping[str, str], axes: set[str]) -> str:
    return ", ".join(text for axis, text in labels.items() if text and axis in axes)


def _axis_labels(case: Case) -> dict[str, str]:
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


def _shape(case: Case) -> str:
    """Give the shape of the first input. Maps have their classes second, and sequences last."""
    classes = [case.num_classes] if case.num_classes else []
    sizes = [*case.dims, *classes] if case.classes_last else [*classes, *case.dims]
    if case.batch_size:
        return "×".join(map(str, [case.batch_size, *sizes])) if sizes else counted(case.batch_size, "row")
    parts = [f"{one} classes" for one in classes]
    if case.dims:
        parts.append("×".join(map(str, case.dims)))
    return ", ".join(parts)
