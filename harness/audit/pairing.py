"""Checks that each prediction meets its own label, where a script gathers the ranks' rows after its loop.

The labels may be in the dataset's order, and the predictions in another. So each argument of the metric must
follow, row for row and in the same order, a column of the batches or an output of the model.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import lgamma, log
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from ..inputs.samples import row_columns
from .events import Origin
from .layouts import Placed, gathered_orders
from .loaded_rows import Indices, LoadedRows
from .logs import RecordedJob, read_value
from .row_keys import Keys, row_keys

Pairing = Literal["right", "wrong", "unknown"]

_LEVELS = 16
"""Scores are compared in this many steps, so that their rounding does not count."""
_LEAST_ORDERS = 1000
"""Values that can be put in fewer orders than this may follow others by chance."""


def check_pairing(job: RecordedJob, origin: Origin, rows: LoadedRows, updates: list[Placed]) -> Pairing:
    """Tell whether all arguments of one rank's updates have their rows in one order."""
    updates = [one for one in updates if len(one.places)]
    places = np.concatenate([one.places for one in updates])
    keys = list(map(_keys_of_arguments, updates))
    if len({len(one) for one in keys}) > 1:
        return "unknown"
    sources = [*(row_keys(column) for column in torch.from_numpy(rows.samples).unbind(1))]
    sources += _outputs(job, origin, rows)

    def is_in(order: Indices, argument: Keys) -> bool:
        # A script may mask the padding, as with an ignore_index.
        real = np.flatnonzero(~rows.padding[order[: len(argument)]])
        return any(_follows(argument[real], source[order[real]]) for source in sources)

    arguments = [np.concatenate(parts) for parts in zip(*keys, strict=True)]
    arguments = [one for one in arguments if (one != one[0]).any()]
    strays = [one for one in arguments if not is_in(places, one)]
    if not strays:
        return "right" if keys[0] else "unknown"
    orders = [np.concatenate(order) for order in gathered_orders(rows)]
    # If no row is repeated or cut off, any order will do that all arguments share.
    is_whole = len(places) == len(rows.indices) == rows.distinct
    if any(all(is_in(order, one) for one in arguments) for order in orders):
        return "right" if is_whole else "unknown"
    is_traced = all(any(is_in(order, one) for order in orders) for one in strays)
    return "wrong" if is_traced else "unknown"


def _keys_of_arguments(placed: Placed) -> list[Keys]:
    rows, flattened = len(placed.places), placed.flattened
    columns = row_columns(read_value(placed.update.batch), rows * flattened)
    return [row_keys(one[::flattened]) for one in columns]


def _outputs(job: RecordedJob, origin: Origin, rows: LoadedRows) -> Iterator[Keys]:
    """Yield for each output of each model the keys at all places, with NaN where it was not recorded."""
    outputs: dict[tuple[int, int], dict[int, list[Keys]]] = defaultdict(lambda: defaultdict(list))
    for rank, rank_log in job.ranks.items():
        for call in rank_log.outputs.get(origin, []):
            for position, keys in enumerate(read_value(call.keys)):
                outputs[call.model, position][rank].append(keys)
    delivered = {rank: np.concatenate(batches) for rank, batches in rows.batches.items() if batches}
    for by_rank in (one for one in outputs.values() if one.keys() == delivered.keys()):
        joined = {rank: np.concatenate(calls)[: len(delivered[rank])] for rank, calls in by_rank.items()}
        table = np.full((len(rows.indices), next(iter(joined.values())).shape[1]), np.nan, np.float32)
        for rank, keys in joined.items():
            table[delivered[rank][: len(keys)]] = keys
        yield table


def _follows(argument: Keys, source: Keys) -> bool:
    """Tell whether a key of the argument rises with a key of the source, beyond chance."""
    known = ~np.isnan(source[:, 0])
    if not known.any():
        return False
    for levels in filter(_has_many_orders, map(_levels, np.unique(argument[known], axis=1).T)):
        for key in source[known].T:
            if (np.diff(levels[np.lexsort((-levels, key))]) >= 0).all():
                return True
    return False


def _levels(values: NDArray[np.float32]) -> NDArray[np.float32]:
    if (values == np.round(values)).all() or not (spread := np.ptp(values)):
        return values
    levels: NDArray[np.float32] = np.round((values - values.min()) / spread * _LEVELS)
    return levels


def _has_many_orders(levels: NDArray[np.float32]) -> bool:
    counts = np.unique(levels, return_counts=True)[1]
    return lgamma(len(levels) + 1) - sum(lgamma(count + 1) for count in counts) >= log(_LEAST_ORDERS)
