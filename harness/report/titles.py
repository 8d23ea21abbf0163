"""Title each case by what was measured. Sizes, shapes and types are those that the metric was seen to get.

A user's workload may ignore `batch_size` and `num_classes`, so the settings alone can mislead.

A title is made of *parts*, each of which puts one axis or size into words:

    roc_auc, metric-only, 2 ranks, 10 batches of 100,000 rows per rank, 2,000,000 rows in all, float32
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from ..analysis.grouping import group_by
from ..store import Case
from ..store.shapes import InputShape, merge_shapes
from ..store.sizes import DRAWN_TO_ORDER, CaseSize, case_size
from .units import counted

Sizes = Mapping[str, CaseSize]
"""The size of each case's data, by the case's id. A case that is missing is titled by its settings."""
Parts = dict[str, str]
"""A part is empty if it does not apply, or has its usual value."""

# The workload decides whether these axes apply, so their absence does not set a case apart.
_OPTIONAL = ("dtype", "model", "predictions", "chosen_columns")
# A case sets either its batches or its total of rows, and the other follows. A short title leaves that out.
_IMPLIED = ("implied_batches", "implied_rows", "epochs")
# These are named only where cases would otherwise share a title.
_SETTINGS = ("batch_size", "num_classes", "shape", "dtype", "batches", "total_rows")
_TIE_BREAKERS = tuple(f"asked_{name}" for name in _SETTINGS)


def full_titles(cases: Sequence[Case], sizes: Sizes) -> dict[str, str]:
    """Give each case's id a title that says all that is known of what was run."""
    described = _described(cases, sizes)
    every = {name for parts in described.values() for name in parts} - set(_TIE_BREAKERS)
    return _distinct(cases, described, every)


def short_titles(cases: Sequence[Case], sizes: Sizes, *, always: Iterable[str] = ()) -> dict[str, str]:
    """Give each case's id a title of what sets it apart from the others, and of the parts in `always`."""
    return _distinct(cases, _described(cases, sizes), set(always))


def shared_title(cases: Sequence[Case], sizes: Sizes, *, without: str = "") -> str:
    """Make a title of what all the cases have in common, less the part `without`."""
    described = list(_described(cases, sizes).values())
    same = _shared(described) - {without}
    return _joined(described[0], same, several_ranks=any(case.world_size > 1 for case in cases))


def series_title(cases: Sequence[Case], axis: str, sizes: Sizes) -> str:
    """Title cases that lie along one axis by what they share. A shape that changes becomes a range."""
    shapes = merge_shapes(shape for case in cases for shape in _size(case, sizes).shapes)
    described = []
    for case in cases:
        # Where no shape was observed, the settings give one, and it must not be the first case's alone.
        plain = case.model_copy(update={axis: None}) if axis in ("batch_size", "num_classes") else case
        described.append(_parts(plain, replace(_size(case, sizes), shapes=shapes)))
    return _joined(described[0], _shared(described), several_ranks=any(case.world_size > 1 for case in cases))


def shape_text(shapes: Sequence[InputShape], row: str = "row") -> str:
    """Write shapes as `2×19×64×64`, `(23–64)×10` or `8 rows`."""
    return " or ".join(dict.fromkeys(_one_shape(shape, row) for shape in shapes))


def _one_shape(shape: InputShape, row: str) -> str:
    if len(shape.sizes) == 1:
        return _count(*shape.sizes[0], row, f"{row}s")
    return "×".join(f"({low}–{high})" if low < high else str(low) for low, high in shape.sizes)


def _count(least: int, most: int, noun: str, plural: str) -> str:
    if least < most:
        return f"{least:,}–{most:,} {plural}"
    return f"{most:,} {noun if most == 1 else plural}"


def _size(case: Case, sizes: Sizes) -> CaseSize:
    return sizes.get(case.id) or case_size(case)


def _described(cases: Sequence[Case], sizes: Sizes) -> dict[str, Parts]:
    return {case.id: _parts(case, _size(case, sizes)) for case in cases}


def _shared(described: Sequence[Parts]) -> set[str]:
    first, *others = described
    same = {name for name, text in first.items() if all(parts[name] == text for parts in others)}
    return same - set(_TIE_BREAKERS)


def _distinct(cases: Sequence[Case], described: Mapping[str, Parts], always: set[str]) -> dict[str, str]:
    """Title each case by the parts in `always`, and by as many more as it takes to tell the cases apart."""
    usual = [name for name in next(iter(described.values()), {}) if name not in (*_IMPLIED, *_TIE_BREAKERS)]
    shown = always | _varying(usual, list(described.values()))

    def title(case: Case, more: Iterable[str] = ()) -> str:
        return _joined(described[case.id], shown.union(more), several_ranks=case.world_size > 1)

    names = {
        case.id: title(case, _varying(_TIE_BREAKERS, [described[one.id] for one in alike]))
        for alike in group_by(cases, title).values()
        for case in alike
    }
    uses = Counter(names.values())
    return {one.id: (names[one.id] or one.workload) if uses[names[one.id]] == 1 else one.id for one in cases}


def _varying(names: Iterable[str], described: Sequence[Parts]) -> set[str]:
    return {
        name
        for name in names
        if len({parts[name] for parts in described} - ({""} if name in _OPTIONAL else set())) > 1
    }


def _joined(parts: Parts, names: set[str], *, several_ranks: bool) -> str:
    """Join the parts with these names. The number of batches and their shape make one phrase."""
    chosen = {name: text if name in names else "" for name, text in parts.items()}
    batches, shape = chosen.pop("batches") + chosen.pop("implied_batches"), chosen["shape"]
    if batches:
        chosen["shape"] = f"{batches} of {shape}" if shape else batches
        chosen["shape"] += " per rank" if several_ranks else ""
    elif shape and ("metric" in names or " " in shape):
        # Only a short title gives a shape bare, and never one such as `512 rows`, which looks like a total.
        chosen["shape"] = f"batches of {shape}"
    return ", ".join(filter(None, chosen.values()))


def _parts(case: Case, size: CaseSize) -> Parts:
    types = " or ".join(dict.fromkeys(shape.dtype for shape in size.shapes if shape.dtype))
    follows_settings = not size.shapes and case.workload in DRAWN_TO_ORDER
    # A dataset has its number of rows, however they are cut into batches.
    by_rows = bool(case.total_rows or not case.batches)
    shapes = _shapes_by_settings(case) if follows_settings else size.shapes
    batches, rows = _batches(case, size), _total(case, size)
    return {
        "metric": case.metric.label,
        "workload": case.workload,
        "predictions": PurePath(case.predictions or "").name,
        "chosen_columns": case.chosen_columns or "",
        "model": f"{case.model} model" if case.model else "",
        "world_size": counted(case.world_size, "rank"),
        "threads": counted(case.threads, "thread") if case.threads > 1 else "",
        "batches": "" if by_rows else batches,
        "implied_batches": batches if by_rows else "",
        "shape": _largest_shape(shapes, case.row_name) if by_rows else shape_text(shapes, case.row_name),
        "rows": rows if by_rows else "",
        "implied_rows": "" if by_rows else rows,
        "epochs": f"in each of {size.epochs} epochs" if size.epochs > 1 else "",
        "dtype": (case.dtype if follows_settings else case.dtype and types) or "",
        "autocast": "autocast" if case.autocast else "",
        "loader": "DataLoader" if case.loader else "",
        "padding": "padded" if case.padding else "",
        "distinct_batches": _distinct_batches(case),
        "cold_cache": "cold cache" if case.cold_cache else "",
        "forward": "through forward()" if case.forward else "",
        **{
            f"asked_{name}": f"{name}={value}" if (value := getattr(case, name)) else "" for name in _SETTINGS
        },
    }


def _batches(case: Case, size: CaseSize) -> str:
    if size.epoch is None:
        return ""
    fewest, most = size.epoch.batches
    plural = "identical batches" if case.distinct_batches == 1 and not case.total_rows else "batches"
    if fewest == 0:
        return f"up to {_count(most, most, 'batch', plural)}"
    return _count(fewest, most, "batch", plural)


def _total(case: Case, size: CaseSize) -> str:
    if (rows := size.total_rows) is None:
        return ""
    return f"{_count(rows, rows, case.row_name, f'{case.row_name}s')}{_row_length(case)} in all"


def _row_length(case: Case) -> str:
    """Say how long a sequence is. The shape of a list of sentences does not show that."""
    return f" of {counted(case.dims[0], case.item_name)}" if case.item_name and case.dims else ""


def _shapes_by_settings(case: Case) -> list[InputShape]:
    """Give the shape of the first input. Maps have their classes second, and sequences last."""
    if not case.batch_size:
        return []
    classes = [case.num_classes] if case.num_classes else []
    row = [*case.dims, *classes] if case.classes_last else [*classes, *case.dims]
    is_list = case.item_name and not case.classes_last
    sizes = [case.batch_size] if is_list else [case.batch_size, *row]
    return [InputShape(sizes=tuple(zip(sizes, sizes, strict=True)))]


def _largest_shape(shapes: Sequence[InputShape], row: str) -> str:
    """Write the shape of a dataset's whole batches, as in `up to 64×10`. Its last batch may be shorter."""
    whole = [InputShape(sizes=((one.sizes[0][1],) * 2, *one.sizes[1:])) for one in shapes]
    return f"up to {shape_text(whole, row)}" if shapes else ""


def _distinct_batches(case: Case) -> str:
    """Say how many batches differ, unless all do or `_batches` has called them identical."""
    pool = case.distinct_batches
    if pool in (None, case.batches) or (pool == 1 and not case.total_rows):
        return ""
    return "one batch repeated" if pool == 1 else f"{pool:,} distinct batches"
