"""Traces an evaluation's rows to the dataset, and says what is wrong with them."""

from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..analysis.grouping import group_by
from ..inputs.samples import BEYOND_CHANCE, changes, joined
from ..report.units import counted
from .evaluations import RecordedEvaluation, Updates
from .events import Origin, Updated
from .layouts import Layout, find_layout, identical, samples_of
from .loaded_rows import Indices, LoadedRows, Untraceable, loaded_rows
from .logs import RecordedJob, read_value
from .pairing import Pairing, check_pairing

REPEATED, DROPPED, SAME_ROWS, NOT_RESET = "rows-repeated", "rows-dropped", "same-rows", "not-reset"
TRAINING_ROWS, DEPENDS_ON_RANKS = "training-rows", "depends-on-ranks"
_MISPAIRED = "the script joins the ranks' predictions in a different order from their labels"
_PAIRING_UNKNOWN = (
    "the script joins the rows after the loop, and the audit cannot check that each prediction meets its "
    "own label. One of the metric's arguments comes neither from the batches nor straight from a model's "
    "output"
)
_SAME_ROWS = "every rank gives the metric the same rows, so merging the ranks counts each row {} times"
_ENOUGH_ROWS = 10_000


class Piece(NamedTuple):
    update: Updated
    rows: tuple[int, ...] | None = None
    """The rows to keep, or None for the whole batch."""


Pieces = dict[int, list[Piece]]
"""By rank."""


@dataclass
class RowTrace:
    once: Pieces | None
    """Every row of the dataset once, or None if the recording does not hold that."""
    known: list[str] = field(default_factory=list)
    """If it does not: why, and what is known."""
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with the rows of all ranks together: each cause, with a sentence."""
    whole: set[int] = field(default_factory=set)
    """The ranks that have all the rows, and so need no merging."""
    copies_differ: bool = False
    """Whether the copies of a repeated row differ, by dropout or by a mask. `once` has the first copies."""
    datasets: int = 1
    """How many datasets the rows are from."""


class _PassTrace(NamedTuple):
    trace: RowTrace
    rows: LoadedRows | None = None
    layout: Layout | None = None


def as_given(updates: Updates) -> Pieces:
    return {rank: [Piece(update) for update in of_rank] for rank, of_rank in updates.items()}


def trace_rows(job: RecordedJob, evaluation: RecordedEvaluation, updates: Updates) -> RowTrace:
    """Trace the updates of one of an evaluation's sources."""
    if discarded := evaluation.discarded:
        updates = {
            rank: sorted([*discarded.get(rank, []), *own], key=lambda one: one.at)
            for rank, own in updates.items()
        }
    passes = list(dict.fromkeys(one.during for of_rank in updates.values() for one in of_rank))
    by_pass = {rank: group_by(of_rank, lambda one: one.during) for rank, of_rank in updates.items()}
    found = [
        _trace_pass(job, origin, {rank: own[origin] for rank, own in by_pass.items() if origin in own})
        for origin in passes
    ]
    datasets = [_dataset(job, origin) for origin in passes]
    if is_one_dataset := _read_leftover_rows(job, passes, found):
        found = list(map(_as_part_of_a_dataset, found))
    traces = [one.trace for one in found]
    trace = RowTrace(
        {rank: [piece for one in traces for piece in (one.once or {}).get(rank, [])] for rank in updates},
        list(dict.fromkeys(fact for one in traces for fact in one.known)),
        {cause: text for one in traces for cause, text in one.faults.items()},
        set.intersection(*(one.whole for one in traces)),
        any(one.copies_differ for one in traces),
        1 if is_one_dataset else len(passes),
    )
    if evaluation.shares_pass and DROPPED in trace.faults:
        del trace.faults[DROPPED]
        trace.known = [
            "the script evaluates parts of one pass separately, so no value is meant to cover all rows"
        ]
    if len(set(datasets)) < len(datasets) and not is_one_dataset:
        trace.known.append(
            f"the metric adds up {len(passes)} passes, some of which may be over the same dataset"
        )
    if discarded:
        lost = counted(sum(map(len, discarded.values())), "update")
        trace.faults = trace.faults | {
            DROPPED: f"the script resets or rebuilds the metric inside the loop, which loses {lost}"
        }
    if trace.known or any(one.once is None for one in traces):
        trace.once = None
    return trace


def held_fault(evaluation: RecordedEvaluation) -> dict[str, str]:
    """Say what is wrong with a value that includes the rows which the metric still held."""
    if evaluation.holds_training:
        return {TRAINING_ROWS: "the metric is updated in training too, and its value includes those rows"}
    earlier = counted(evaluation.held_passes, "earlier pass", "earlier passes")
    return {
        NOT_RESET: "the metric was not reset after its last compute(), so it still holds the rows of "
        f"{earlier}"
    }


def _dataset(job: RecordedJob, origin: Origin | None) -> tuple[str, int | None, int] | None:
    """Describe a pass's dataset by its class and the lengths of its layers. A script may build it anew."""
    found = next((log.passes[origin] for log in job.ranks.values() if origin in log.passes), None)
    return (found.start.origin.kind, found.start.size, found.start.subsets.size) if found else None


def _read_leftover_rows(job: RecordedJob, passes: list[Origin | None], found: list[_PassTrace]) -> bool:
    """Tell whether later passes read just the rows that the first has left over."""
    if len(found) < 2 or found[0].trace.once is not None:
        return False
    seen, datasets = [], set()
    for origin, (_, rows, layout) in zip(passes, found, strict=True):
        if not (origin and rows and layout and rows.complete):
            return False
        seen.append(np.unique(_beneath_subsets(job, origin)[layout.places]))
        datasets.add(
            next(log.passes[origin].start.size for log in job.ranks.values() if origin in log.passes)
        )
    together, size = np.concatenate(seen), found[0].rows and found[0].rows.size
    return len(datasets) == 1 and len(together) == len(np.unique(together)) == size


def _beneath_subsets(job: RecordedJob, origin: Origin) -> Indices:
    """Return the index that the row at each place has in the dataset beneath all Subsets."""
    found = []
    for one in (log.passes[origin] for log in job.ranks.values() if origin in log.passes):
        subsets = read_value(one.start.subsets)
        for indices, _ in map(read_value, one.batches):
            found.append(reduce(lambda inner, subset: subset[inner], subsets, indices))
    return np.concatenate(found)


def _as_part_of_a_dataset(found: _PassTrace) -> _PassTrace:
    """Take back what was said of the rows that a pass lacks, since another has them."""
    trace, rows, layout = found
    assert rows is not None
    assert layout is not None
    once = _each_row_once(rows, layout, by_rank=SAME_ROWS in trace.faults)
    faults = {cause: text for cause, text in trace.faults.items() if cause != DROPPED}
    return found._replace(trace=RowTrace(once, [], faults, trace.whole, not layout.copies_alike))


def _trace_pass(job: RecordedJob, origin: Origin | None, updates: Updates) -> _PassTrace:
    rows = None
    try:
        rows = loaded_rows(job, origin)
        layout = find_layout(rows, updates, job.world_size)
    except Untraceable as why:
        return _PassTrace(_untraced(updates, rows, str(why)))
    indices = {
        rank: rows.indices[np.concatenate([one.places for one in of_rank])]
        for rank, of_rank in layout.ranks.items()
    }
    distinct = len(np.unique(rows.indices[layout.places]))
    trace = RowTrace(
        None, whole={rank for rank, of_rank in indices.items() if len(np.unique(of_rank)) == distinct}
    )
    same_rows = len(trace.whole) == len(indices) > 1
    counted_rows = max(map(len, indices.values())) if same_rows else len(layout.places)
    if repeats := counted_rows - distinct:
        trace.faults[REPEATED] = (
            f"the sampler repeats {counted(repeats, 'row')}, so the metric counts {counted_rows} rows "
            f"instead of {distinct}"
        )
    if same_rows:
        trace.faults[SAME_ROWS] = _SAME_ROWS.format(len(indices))
    if distinct < rows.size:
        _explain_missing(trace, rows, layout, distinct)
    elif origin and (pairing := _pairing(job, origin, rows, layout)) != "right":
        if pairing == "wrong":
            trace.faults[DEPENDS_ON_RANKS] = _MISPAIRED
        trace.known.append(
            "the metric never got the predictions with their own labels"
            if pairing == "wrong"
            else _PAIRING_UNKNOWN
        )
    else:
        trace.once = _each_row_once(rows, layout, by_rank=same_rows)
        trace.copies_differ = not layout.copies_alike
    return _PassTrace(trace, rows, layout)


def _pairing(job: RecordedJob, origin: Origin, rows: LoadedRows, layout: Layout) -> Pairing:
    """Check the rows that a script joins after its loop. Within the loop, a batch keeps its rows together."""
    for rank, placed in layout.ranks.items():
        own = rows.batches.get(rank, [])
        if not own or len({one.update.step for one in placed}) > 1:
            continue
        places, delivered = np.concatenate([one.places for one in placed]), np.concatenate(own)
        if not np.isin(places, delivered).all():  # They are gathered, and so alike on all ranks.
            return check_pairing(job, origin, rows, placed)
        is_shuffled = (np.diff(rows.indices[delivered[~rows.padding[delivered]]]) < 0).any()
        if is_shuffled and len(own) > 1 and not layout.confirmed:
            return "unknown"
    return "right"


def _explain_missing(trace: RowTrace, rows: LoadedRows, layout: Layout, distinct: int) -> None:
    share = f"{distinct} of the dataset's {counted(rows.size, 'row')}"
    at_hand = [batch for rank in layout.ranks for batch in rows.batches.get(rank, [])]
    passed_over = len(np.unique(rows.indices[np.concatenate([layout.places, *at_hand])])) - distinct
    if layout.after_loop:
        trace.faults[DROPPED] = (
            f"the script calls update() after the loop, with the last batch only, so the metric sees {share}"
        )
        trace.known.append("the other rows never reached the metric")
    elif not rows.complete:
        trace.known.append(f"the loop stopped after {share}")
    elif rows.least_chosen is not None and rows.size - rows.distinct >= rows.least_chosen:
        trace.known.append(
            f"a sampler or a Subset chooses {share}, and the audit cannot tell whether that is intended"
        )
    # More than a last batch, as with a metric for each group of rows.
    elif passed_over >= rows.step or (rows.distinct == rows.size and _left_out_by_label(rows, layout)):
        trace.known.append(
            f"the script gives the metric {share}, and the audit cannot tell whether that is intended"
        )
    else:
        who = "the DataLoaders drop" if rows.distinct == distinct else "the script drops"
        trace.faults[DROPPED] = f"{who} {counted(rows.size - distinct, 'row')}, so the metric sees {share}"
        trace.known.append("the dropped rows never reached the metric")


def _left_out_by_label(rows: LoadedRows, layout: Layout) -> bool:
    """Tell whether the rows that are left out share a label that no other has, as filtered ones do."""
    is_kept = np.isin(rows.indices, rows.indices[layout.places])
    for column in rows.samples.transpose(1, 0, 2):
        marks, others = np.unique(column[~is_kept], axis=0), np.unique(column[is_kept], axis=0)
        is_label = len(others) < is_kept.sum() / 2
        if len(marks) == 1 and is_label and not (others == marks[0]).all(axis=1).any():
            return True
    return False


def _each_row_once(rows: LoadedRows, layout: Layout, *, by_rank: bool) -> Pieces:
    """Keep each row's first copy: the earliest, or with `by_rank` that of the lowest rank."""
    ranked = [[(rank, one) for one in of_rank] for rank, of_rank in layout.ranks.items()]
    ordered = [one for group in (ranked if by_rank else zip_longest(*ranked)) for one in group if one]
    seen = np.zeros(rows.size, bool)
    once: Pieces = {}
    for rank, (update, places, flattened) in ordered:
        indices = rows.indices[places]
        first = np.sort(np.unique(indices, return_index=True)[1])
        new = first[~seen[indices[first]]]
        seen[indices] = True
        if len(new):
            kept = (new[:, None] * flattened + np.arange(flattened)).ravel()
            once.setdefault(rank, []).append(
                Piece(update, None if len(new) == len(places) else (*kept.tolist(),))
            )
    return once


def _untraced(updates: Updates, rows: LoadedRows | None, why: str) -> RowTrace:
    trace = RowTrace(None, [f"the audit cannot tell which rows of the dataset the metric got, because {why}"])
    if rows and rows.repeats:
        trace.known.append(
            f"the DataLoaders repeat {counted(rows.repeats, 'row')}, and the metric may count the repeats"
        )
    if rows and rows.distinct < rows.size:
        trace.known.append(
            f"the DataLoaders deliver only {rows.distinct} of the dataset's {counted(rows.size, 'row')}"
        )
    if identical(updates):
        trace.whole = set(updates)
        if len(updates) > 1 and _vary(next(iter(updates.values()))):
            trace.faults[SAME_ROWS] = _SAME_ROWS.format(len(updates))
        elif len(updates) > 1:
            trace.known.append(
                "every rank gives the metric equal rows, but they vary so little that this may be chance"
            )
    return trace


def _vary(updates: list[Updated]) -> bool:
    """Tell whether these rows change too often for another rank to have them by chance."""
    return changes(joined([samples_of(one)[:_ENOUGH_ROWS].copy() for one in updates])) >= BEYOND_CHANCE
