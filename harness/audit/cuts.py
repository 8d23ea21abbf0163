"""Chooses how a rerun cuts each evaluation loader's batches, from a run of the same command."""

import numpy as np

from .events import Cut, Origin
from .logs import RecordedJob, RecordedPass, read_value


def plan_cuts(jobs: list[RecordedJob]) -> dict[Origin, Cut]:
    """Return a cut for each loader that evaluates and never trains, by where the loader was made."""
    longest: dict[Origin, RecordedPass] = {}
    training = set()
    for job in jobs:
        for log in (log for log in job.ranks.values() if None not in log.stopped):
            for origin, one in sorted(log.passes.items(), key=lambda item: sum(item[1].counts)):
                if job.purpose(origin) == "training":
                    training.add(one.start.loader)
                elif job.purpose(origin) == "evaluation" and any(one.counts):
                    longest[one.start.loader] = one
    return {loader: _cut(one) for loader, one in longest.items() if loader not in training}


def other_size(size: int, rows: int, *, even: bool) -> int:
    """Choose about two thirds of a batch size, and if possible a size that divides the rows.

    `even` says that all batches were equally large. A mean of their means is then right, and must stay so.
    """
    if size == 1:
        return 2
    smaller = sorted(range(2, size), key=lambda other: abs(other - size * 2 / 3))
    dividing = [other for other in smaller if rows % other == 0 and (even or other >= size / 4)]
    if dividing or even:
        return next(iter(dividing), 1)
    # Many scripts cannot take a batch of one row, since they call squeeze().
    return next((other for other in smaller if rows % other != 1), size - 1)


def _cut(recorded: RecordedPass) -> Cut:
    counts, size = recorded.counts, max(recorded.counts)
    even = min(counts) == size
    may_drop = recorded.start.drop_last or recorded.start.batching == "sampler"
    dropped = _dropped(recorded) if may_drop else []
    if recorded.start.batching == "sampler":  # Each of its batches is split by itself.
        other = min(size, other_size(size, size, even=even))
    else:
        other = other_size(size, sum(counts) + len(dropped), even=even and not dropped)
    batches = sum(-(-count // other) for count in (*counts, len(dropped)))
    return Cut(other, batches, tuple(dropped))


def _dropped(recorded: RecordedPass) -> list[int]:
    """List the rows that a pass has left out, unless its sampler seems to have chosen its rows."""
    start, batches = recorded.start, [read_value(blob)[0] for blob in recorded.batches]
    if start.size is None or not recorded.complete or any(one is None for one in batches):
        return []
    size = next(map(len, read_value(start.subsets)), start.size)
    missing = np.setdiff1d(np.arange(size), np.concatenate(batches))
    if start.batching == "sampler" and start.drop_last:  # It may drop the last batch of each of its buckets.
        return missing.tolist() if len(missing) < size / 2 else []
    all_full = len(set(recorded.counts)) == 1
    at_the_end = np.array_equal(missing, np.arange(size - len(missing), size))
    return missing.tolist() if len(missing) < max(recorded.counts) and (all_full or at_the_end) else []
