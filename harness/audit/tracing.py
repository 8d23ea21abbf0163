"""Traces an evaluation's rows to the dataset, and says what is wrong with them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..inputs.samples import BEYOND_CHANCE, changes, joined
from ..report.units import counted
from .evaluations import RecordedEvaluation, Updates
from .events import Origin, Updated
from .layouts import Layout, find_layout, identical, samples_of
from .loaded_rows import LoadedRows, Untraceable, loaded_rows
from .logs import RecordedJob

REPEATED, DROPPED, SAME_ROWS, NOT_RESET = "rows-repeated", "rows-dropped", "same-rows", "not-reset"
_SAME_ROWS = "every rank gives it the same rows, and merging the ranks counts each row {} times"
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


def as_given(updates: Updates) -> Pieces:
    return {rank: [Piece(update) for update in of_rank] for rank, of_rank in updates.items()}


def trace_rows(job: RecordedJob, evaluation: RecordedEvaluation, updates: Updates) -> RowTrace:
    """Trace the updates of one of an evaluation's sources."""
    stale = evaluation.stale
    passes = list(dict.fromkeys(one.during for of_rank in updates.values() for one in of_rank))
    fresh = [origin for origin in passes if origin not in stale]
    traces = []
    for origin in fresh:
        by_rank = {
            rank: [one for one in of_rank if one.during == origin] for rank, of_rank in updates.items()
        }
        traces.append(
            _trace_pass(job, origin, {rank: of_rank for rank, of_rank in by_rank.items() if of_rank})
        )
    trace = RowTrace(
        {rank: [piece for one in traces for piece in (one.once or {}).get(rank, [])] for rank in updates},
        list(dict.fromkeys(fact for one in traces for fact in one.known)),
        {cause: text for one in traces for cause, text in one.faults.items()},
        set.intersection(*(one.whole for one in traces)),
        any(one.copies_differ for one in traces),
        len(fresh),
    )
    if evaluation.shares_pass and DROPPED in trace.faults:
        del trace.faults[DROPPED]
        trace.known = ["the script evaluates parts of one pass separately"]
    datasets = _datasets(job, fresh)
    if len(set(datasets)) < len(datasets):
        trace.known.append(f"it sums {len(fresh)} passes, some of which may be over the same dataset")
    if stale and not trace.known and set(_datasets(job, stale)) <= set(datasets):
        earlier = counted(len(stale), "earlier pass", "earlier passes")
        trace.faults[NOT_RESET] = f"it was not reset, and still holds the rows of {earlier} over the dataset"
    elif stale:
        trace.known.append("it was not reset after its last compute(), and holds the rows of an earlier pass")
    if trace.known or any(one.once is None for one in traces):
        trace.once = None
    return trace


def _datasets(job: RecordedJob, passes: Iterable[Origin | None]) -> list[object]:
    """Describe each pass's dataset by its class and the lengths of its layers. A script may build it anew."""
    found = [
        next((log.passes[one] for log in job.ranks.values() if one in log.passes), None) for one in passes
    ]
    return [one and (one.start.origin.kind, one.start.size, one.start.subsets.size) for one in found]


def _trace_pass(job: RecordedJob, origin: Origin | None, updates: Updates) -> RowTrace:
    rows = None
    try:
        rows = loaded_rows(job, origin)
        layout = find_layout(rows, updates, job.world_size)
    except Untraceable as why:
        return _untraced(updates, rows, str(why))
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
            f"the sampler repeats {counted(repeats, 'row')}, so {distinct} count as {counted_rows}"
        )
    if same_rows:
        trace.faults[SAME_ROWS] = _SAME_ROWS.format(len(indices))
    if distinct < rows.size:
        _explain_missing(trace, rows, layout, distinct)
    else:
        trace.once = _each_row_once(rows, layout, by_rank=same_rows)
        trace.copies_differ = not layout.copies_alike
    return trace


def _explain_missing(trace: RowTrace, rows: LoadedRows, layout: Layout, distinct: int) -> None:
    share = f"{distinct} of the dataset's {counted(rows.size, 'row')}"
    at_hand = [batch for rank in layout.ranks for batch in rows.batches.get(rank, [])]
    passed_over = len(np.unique(rows.indices[np.concatenate([layout.places, *at_hand])])) - distinct
    if not rows.complete:
        trace.known.append(f"the loop stopped after {share}")
    elif rows.spare is not None and rows.size - rows.distinct >= rows.spare:
        trace.known.append(f"a sampler or a Subset chooses {share}, and which were meant is not known")
    elif passed_over >= rows.step:  # More than a last batch, as with a metric for each group of rows.
        trace.known.append(f"the script gives it {share}, and which were meant is not known")
    else:
        who = "the DataLoaders drop" if rows.distinct == distinct else "the script drops"
        trace.faults[DROPPED] = f"{who} {counted(rows.size - distinct, 'row')}, so it sees {share}"
        trace.known.append("the dropped rows never reached the metric")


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
    trace = RowTrace(None, [f"its rows cannot be traced to a dataset: {why}"])
    if rows and rows.repeats:
        trace.known.append(f"the DataLoaders repeat {counted(rows.repeats, 'row')}, which it may count")
    if rows and rows.distinct < rows.size:
        trace.known.append(f"the DataLoaders deliver {rows.distinct} of {counted(rows.size, 'row')}")
    if identical(updates):
        trace.whole = set(updates)
        if len(updates) > 1 and _vary(next(iter(updates.values()))):
            trace.faults[SAME_ROWS] = _SAME_ROWS.format(len(updates))
        elif len(updates) > 1:
            trace.known.append("the ranks' rows are equal, which may be chance")
    return trace


def _vary(updates: list[Updated]) -> bool:
    """Tell whether these rows change too often for another rank to have them by chance."""
    return changes(joined([samples_of(one)[:_ENOUGH_ROWS].copy() for one in updates])) >= BEYOND_CHANCE
