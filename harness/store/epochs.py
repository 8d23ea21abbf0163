"""Define the record of how much data a metric was given between its `reset()` and its `compute()`."""

from collections.abc import Sequence

from .record import Record


class EpochSize(Record):
    batches: tuple[int, int]
    """The fewest and the most batches that any rank got. The fewest is 0 where it is unknown."""
    rows: int | None = None
    """The rows of all ranks together. None if they cannot be counted, or differed between epochs."""

    @classmethod
    def of_ranks(cls, ranks: Sequence["EpochSize"]) -> "EpochSize":
        """Add up the ranks' parts of one epoch."""
        rows = [one.rows for one in ranks]
        return cls(batches=_batch_range(ranks), rows=None if None in rows else sum(filter(None, rows)))

    @classmethod
    def of_repeats(cls, epochs: Sequence["EpochSize"]) -> "EpochSize":
        """Describe several epochs of one case by what holds for them all."""
        rows = {one.rows for one in epochs}
        return cls(batches=_batch_range(epochs), rows=rows.pop() if len(rows) == 1 else None)


def _batch_range(sizes: Sequence[EpochSize]) -> tuple[int, int]:
    return min(one.batches[0] for one in sizes), max(one.batches[1] for one in sizes)
