"""Matches the rows of a pass's updates with the rows that the DataLoaders delivered.

A layout is a guess at which delivered row each updated row is. The guesses cover what scripts do: use the
rank's own batches or gather those of all ranks, step by step or at the end; cut off the last rows; and
flatten each row into its tokens or pixels. A guess needs the right numbers of rows, and is then tested on
content: an argument that comes straight from the batch, such as the labels, confirms it, and the copies of a
row must be alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..inputs.batch import count_rows
from ..inputs.samples import Samples, alike, joined, sample_rows
from ..judge.row_order import order_in_turns
from .evaluations import Updates
from .events import Updated
from .loaded_rows import Indices, LoadedRows, Untraceable
from .logs import read_value


class Placed(NamedTuple):
    update: Updated
    places: Indices
    flattened: int
    """How many of the update's rows each delivered row has become."""


@dataclass
class Layout:
    ranks: dict[int, list[Placed]]
    cut: int
    """The most rows that a rank leaves off the end of a batch, or of all its batches joined."""
    confirmed: bool = False
    copies_alike: bool = False
    after_loop: bool = False
    """Whether each rank makes one update, with the last of its batches."""

    @property
    def all(self) -> list[Placed]:
        return [one for of_rank in self.ranks.values() for one in of_rank]

    @property
    def places(self) -> Indices:
        return np.concatenate([one.places for one in self.all])


@cache
def size_of(update: Updated) -> int | None:
    return count_rows(read_value(update.batch))


def samples_of(update: Updated, flattened: int = 1) -> Samples:
    rows = (size_of(update) or 0) // flattened
    return sample_rows(read_value(update.batch), rows, flattened=flattened)


def identical(updates: Updates) -> bool:
    """Tell whether all ranks that made updates made the same ones.

    It holds one update at a time, since the samples of flattened pixels are larger than the recording.
    """
    if len(updates) < 2:
        return True
    if len({len(of_rank) for of_rank in updates.values()}) > 1:
        return False
    compared = 0
    for step in zip(*updates.values(), strict=True):
        first, *others = map(samples_of, step)
        if not all(np.array_equal(first, other) for other in others):
            return False
        compared += first.size
    return compared > 0


def find_layout(rows: LoadedRows, updates: Updates, world_size: int) -> Layout:
    """Return the layout that the evidence leaves. Raise `Untraceable` if it leaves none, or several."""
    if any(size_of(one) is None for of_rank in updates.values() for one in of_rank):
        raise Untraceable("update() is given one value for each batch instead of the batch's rows")
    tested = [one for one in _guesses(rows, updates) if _passes_tests(one, rows)]
    best = [one for one in tested if one.confirmed and one.copies_alike] or tested
    if not best:
        raise Untraceable(
            "update() is not given the rows of the batches, as happens when the script filters them"
        )
    first = best[0]
    if len(first.places) == len(rows.indices) and not first.cut:
        return first
    lost = rows.distinct - len(np.unique(rows.indices[first.places]))
    in_loop = any(len({one.step for one in of_rank}) > 1 for of_rank in updates.values())
    if lost > rows.repeats and rows.complete and not in_loop:
        first.after_loop = first.confirmed and all(
            len(own) == 1 and np.array_equal(own[0].places, rows.batches.get(rank, [[]])[-1])
            for rank, own in first.ranks.items()
        )
        if first.after_loop:
            return first
        # They may as well be other rows, for which an earlier DataLoader was merely the last one seen.
        raise Untraceable(
            "update() is not given the rows of the last DataLoader, or is given only some of them"
        )
    unsure = first.cut and lost and not first.confirmed and rows.repeats >= world_size
    if unsure or len({_first_copies(rows, one).tobytes() for one in best}) > 1:
        raise Untraceable("the script leaves rows out, and nothing shows which")
    return first


def gathered_orders(rows: LoadedRows) -> list[list[Indices]]:
    """List the orders in which scripts join the ranks' rows: by step, by rank, in turn, and by index."""
    steps = zip_longest(*rows.batches.values())
    by_step = [np.concatenate([one for one in step if one is not None]) for step in steps]
    shards = [np.concatenate(of_rank) for of_rank in rows.batches.values() if of_rank]
    by_rank = np.concatenate(shards)
    in_turn = by_rank[order_in_turns(map(len, shards))]
    return [by_step, [by_rank], [in_turn], [np.unique(rows.indices, return_index=True)[1]]]


def _guesses(rows: LoadedRows, updates: Updates) -> Iterator[Layout]:
    """Yield the layouts that have the right numbers of rows, those with each rank's own batches first."""
    orders: list[dict[int, list[Indices]]] = []
    if updates.keys() <= rows.batches.keys():
        orders.append(rows.batches)
        steps = {rank: [one.step - 1 for one in of_rank] for rank, of_rank in updates.items()}
        if all(np.all(np.diff(own) > 0) for own in steps.values()):  # The script may skip batches.
            orders.append(
                {rank: [rows.batches[rank][at] for at in of_rank] for rank, of_rank in steps.items()}
            )
    if len(rows.batches) > 1 and identical(updates):
        gathered = gathered_orders(rows)
        # A script that updates once for each batch has gathered step by step.
        stepwise = 1 < len(gathered[0]) == len(next(iter(updates.values())))
        orders += [dict.fromkeys(updates, order) for order in gathered[: 1 if stepwise else None]]
    for order in orders:
        fitted = {rank: fit for rank, of_rank in updates.items() if (fit := _fit(of_rank, order[rank]))}
        if len(fitted) == len(updates):
            yield Layout(
                {rank: of_rank for rank, (of_rank, _) in fitted.items()},
                max(cut for _, cut in fitted.values()),
            )


def _fit(updates: list[Updated], batches: list[Indices]) -> tuple[list[Placed], int] | None:
    """Deal the rows of `batches` to the updates, and count those that are cut off."""
    sizes = [size_of(one) or 0 for one in updates]
    placed: list[Placed] = []
    for update, size, batch in zip(updates, sizes, batches, strict=False):
        whole = size >= len(batch) > 0 and size % len(batch) == 0
        flattened = placed[-1].flattened if placed else 1
        if update is updates[-1] and size < len(batch) * flattened and size % flattened == 0:
            placed.append(Placed(update, batch[: size // flattened], flattened))
        elif whole:
            placed.append(Placed(update, batch, size // len(batch)))
        else:
            break
    if len(placed) == len(updates) and (len(updates) > 1 or len(batches) == 1 or sizes[0] == len(batches[0])):
        return placed, len(batches[len(placed) - 1]) - len(placed[-1].places)
    if 1 < len(updates) == len(batches) or sum(sizes) > sum(map(len, batches)) or not batches:
        return None
    *parts, rest = np.split(np.concatenate(batches), np.cumsum(sizes))
    return [Placed(update, part, 1) for update, part in zip(updates, parts, strict=True)], len(rest)


def _passes_tests(layout: Layout, rows: LoadedRows) -> bool:
    """Test a layout on content, and note in it what was found."""
    filled = [one for one in layout.all if len(one.places)]
    if not filled:
        return False
    given = joined([samples_of(one.update, one.flattened) for one in filled])
    varying = rows.samples[:, (rows.samples != rows.samples[0]).any(axis=(0, 2))]
    # For each pair of an argument and a column of the batches: in which updates the two are equal.
    equal = (given[:, :, None] == varying[layout.places][:, None]).all(axis=3)
    equal[rows.padding[layout.places]] = True  # A script may mask the padding, as with an ignore_index.
    starts = np.cumsum([0, *(len(one.places) for one in filled[:-1])])
    agreement = np.logical_and.reduceat(equal, starts).mean(axis=0).max(initial=0.0)
    _, first, inverse = np.unique(rows.indices[layout.places], return_index=True, return_inverse=True)
    layout.confirmed, layout.copies_alike = agreement == 1, alike(given, given[first[inverse]])
    if layout.confirmed:
        return True
    plausible = layout.cut <= rows.repeats and not (layout.cut and agreement >= 0.5)
    return layout.copies_alike and plausible and all(one.flattened == 1 for one in filled)


def _first_copies(rows: LoadedRows, layout: Layout) -> Indices:
    return np.sort(np.unique(rows.indices[layout.places], return_index=True)[1])
