"""Finds the areas under exact curves, column by column, while each rank keeps its own rows.

A rank sorts only its own scores. The ranks then share some of the sorted runs, each counts how its own runs
lie among those, and the counts are added up. So no score is sorted twice, and ROC AUC sends only the positive
scores. Columns are taken a block at a time, so that the sorted copies are small beside the rows.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .sorting import Runs, Sorter

Share = Callable[[Runs], list[Runs]]
"""Takes this rank's runs, and returns those of every rank."""
Area = Callable[[Sorter, Runs, Runs, Share], Tensor]
"""Takes this rank's positive and negative runs, and returns its part of a sum for each column."""

_BLOCKS = 16
_SMALL_BLOCK = 1 << 20
"""Up to this many scores are not worth cutting into blocks."""


def misordered_pairs(sorter: Sorter, positives: Runs, negatives: Runs, share: Share) -> Tensor:
    return sorter.count_misordered(share(positives), negatives)


def summed_precisions(sorter: Sorter, positives: Runs, negatives: Runs, share: Share) -> Tensor:
    return sorter.sum_precisions(positives, share(positives), share(negatives))


def sum_by_column(sorter: Sorter, area: Area, all_rows: int, share: Share) -> dict[str, Tensor]:
    """Return this rank's part of each column's `area`, and its numbers of `positives` and `negatives`."""
    blocks = []
    for columns in _blocks(sorter.batches.columns, all_rows):
        positives, negatives = sorter.split(columns)
        blocks.append((area(sorter, positives, negatives, share), positives.lengths, negatives.lengths))
        del positives, negatives  # The next block takes their memory.
    return dict(
        zip(("area", "positives", "negatives"), map(torch.cat, zip(*blocks, strict=True)), strict=True)
    )


def alone(runs: Runs) -> list[Runs]:
    return [runs]


def area_under_roc(misordered: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return each column's ROC AUC, which is NaN if it lacks positive or negative rows."""
    pairs = 2 * positives * negatives
    return (pairs - misordered).double() / pairs


def _blocks(columns: int, all_rows: int) -> Iterator[range]:
    """Cut the columns alike on all ranks, whichever sorter each has."""
    width = max(-(-columns // _BLOCKS), _SMALL_BLOCK // max(all_rows, 1))
    width += -width % 16 if width > 32 else 0  # Whole cache lines are read faster.
    return (range(start, min(start + width, columns)) for start in range(0, columns, width))
