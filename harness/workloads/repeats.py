"""Finds the rows that a user's workload repeats: by a sampler's padding, or by their content."""

from collections.abc import Iterator, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

from ..inputs.batch import Batch, count_rows
from ..inputs.samples import BEYOND_CHANCE, Samples, changes, joined, sample_rows

_FRACTIONS = {"float32": 2, "float16": 5, "bfloat16": 5}
"""Rows that share this many different fractional values are not equal by chance."""


@cache
def sampler_uses() -> dict[int, int]:
    """Return the padding of each `DistributedSampler` that is iterated from now on, by its number of rows."""
    uses: dict[int, int] = {}
    iterate = DistributedSampler.__iter__

    @wraps(iterate)
    def watched(sampler: Any) -> Iterator[Any]:
        own = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
        uses[sampler.num_samples] = max(sampler.num_samples - own, 0)
        return iterate(sampler)

    DistributedSampler.__iter__ = watched  # type: ignore[method-assign]
    return uses


def sample_epoch(batches: Sequence[Batch]) -> Samples:
    return joined([sample_rows(batch, count_rows(batch) or 0) for batch in batches or [()]])


def count_repeats(ranks: Sequence[Samples], dtype: str) -> int:
    """Count the rows that are copies of others. Rows that may be equal by chance do not count."""
    first, *others = ranks
    if others and changes(first) >= BEYOND_CHANCE and all(np.array_equal(first, one) for one in others):
        return len(first) * len(others) + count_repeats([first], dtype)
    rows = joined(list(ranks))
    values = np.sort(rows.reshape(len(rows), rows.shape[1] * rows.shape[2]), axis=1)
    fractions = ((np.diff(values, axis=1, prepend=np.inf) != 0) & (values != np.round(values))).sum(axis=1)
    telling = rows[fractions >= _FRACTIONS[dtype]]
    return len(telling) - len({row.tobytes() for row in telling})
