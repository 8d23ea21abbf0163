"""Chooses how a rerun cuts each evaluation loader's batches, from a run of the same command."""

import numpy as np

from .events import Cut, Origin
from .loaded_rows import Indices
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


def chooses_rows(recorded: RecordedPass) -> bool:
    """Tell whether a batch sampler is meant to leave out the rows that it does, as one that filters them."""
    batches, missing = _rows(recorded)
    *full, last = recorded.counts
    if not len(missing) or recorded.start.drop_last:
        return False
    if len(full) > 1 and len(set(full)) == 1 and last < full[0]:  # It keeps its short last batch.
        return True
    if len(set(recorded.counts)) > 1 and len(missing) >= max(recorded.counts):
        return True
    # It reads the dataset in order and to its end, and skips rows in the middle of a batch.
    is_within = any(one[0] < row < one[-1] for one in batches for row in missing[: max(recorded.counts)])
    return _is_ascending(batches) and missing[-1] < batches[-1][-1] and is_within


def _cut(recorded: RecordedPass) -> Cut:
    counts, size = recorded.counts, max(recorded.counts)
    even, missing = min(counts) == size, _rows(recorded)[1].tolist()
    dropped = missing if _drops(recorded) else []
    if recorded.start.batching != "sampler":
        other = other_size(size, sum(counts) + len(dropped), even=even and not dropped)
        return Cut(other, -(-(sum(counts) + len(dropped)) // other))
    other = min(size, other_size(size, size, even=even))  # Each of its batches is split by itself.
    return Cut(other, sum(-(-count // other) for count in counts), tuple(dropped), tuple(missing), size)


def _drops(recorded: RecordedPass) -> bool:
    """Tell whether the rows that a pass has left out are those of a last batch that was too short."""
    (batches, missing), start, counts = _rows(recorded), recorded.start, recorded.counts
    if not len(missing):
        return False
    if start.batching == "sampler" and start.drop_last:  # It may drop the last batch of each of its buckets.
        return len(missing) < sum(counts)
    is_short_batch = len(missing) < max(counts) and len(set(counts)) == 1
    is_at_the_end = _is_ascending(batches) and missing[0] > batches[-1][-1]
    return is_short_batch and (start.drop_last or (start.batching == "sampler" and is_at_the_end))


def _rows(recorded: RecordedPass) -> tuple[list[Indices], Indices]:
    """Return the indices in each batch and those in none. Both are empty if they are not known."""
    start, batches = recorded.start, [read_value(blob)[0] for blob in recorded.batches]
    if start.size is None or not recorded.complete or any(one is None for one in batches):
        return [], np.zeros(0, np.int64)
    size = next(map(len, read_value(start.subsets)), start.size)
    return [one for one in batches if len(one)], np.setdiff1d(np.arange(size), np.concatenate(batches))


def _is_ascending(batches: list[Indices]) -> bool:
    return bool((np.diff(np.concatenate(batches)) > 0).all())
