"""Sorts each column's positive and negative scores apart, and counts how they lie among each other.

Only values are sorted, never indices, which are most of the usual cost of an exact curve. A *sorter* does
that with the rows that one process has kept. kernels/sorting.py has the sorters that use C++.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metricbench import UsageError

from ..state.storage import concatenate
from .inputs import floating

Array = NDArray[Any]
Side = Literal["left", "right"]

_LEAST_SHARED = 1 << 16
"""Fewer scores are sorted sooner than another thread starts."""


class Batches:
    """Holds (n, columns) scores with their labels, in the batches that they came in, and never joins them.

    The labels are (n,) int64 classes, or (n, columns) bools or int8. A negative label is an ignored one.
    """

    def __init__(self, scores: Sequence[Tensor], labels: Sequence[Tensor], columns: int) -> None:
        if list(map(len, scores)) != list(map(len, labels)):
            scores, labels = [concatenate(scores)], [concatenate(labels)]
        self.scores, self.labels, self.columns = list(map(floating, scores)), labels, columns
        self.are_classes, self.device = labels[0].ndim == 1, scores[0].device
        self.rows = sum(map(len, scores))
        for one, its_labels in zip(scores, labels, strict=True):
            fits = its_labels.shape == (one.shape[:1] if self.are_classes else one.shape)
            if not fits or one.shape[1:] != (columns,):
                raise UsageError(
                    f"the metric holds scores of shape {tuple(one.shape)} and labels of shape "
                    f"{tuple(its_labels.shape)}, but was created for {columns} classes or labels. "
                    "Load a saved state only into a metric that has the same settings."
                )

    def is_wide(self) -> bool:
        """Tell whether some scores need float64. All others are exact in float32."""
        return any(one.dtype == torch.float64 for one in self.scores)

    def has_nan(self) -> bool:
        """Look for a NaN that is not ignored. Sorting would not tell: CUDA puts it first or last."""
        maxima = [one.amax().double() for one in self.scores if len(one)]
        if not maxima or not torch.stack(maxima).isnan().any():
            return False
        pairs = zip(self.scores, self.labels, strict=True)
        return any(
            (one.isnan() & (labels[:, None] if self.are_classes else labels).ge(0)).any()
            for one, labels in pairs
        )

    def flattened(self) -> "Batches":
        """Put all the scores of a multilabel metric in one column."""
        scores, labels = ([one.reshape(-1, 1) for one in held] for held in (self.scores, self.labels))
        return Batches(scores, labels, 1)


@dataclass
class Runs:
    """Holds a rising run of scores for each of some columns, end to end."""

    values: Tensor
    lengths: Tensor

    def padded(self, values: Tensor, fill: float) -> Tensor:
        """Lay out something of each score as a matrix, which has a row for each run."""
        filled = self.filled()
        return values.new_full(filled.shape, fill).masked_scatter_(filled, values)

    def filled(self) -> Tensor:
        """Mark the places in that matrix which are no padding."""
        return (
            torch.arange(max(1, int(self.lengths.max())), device=self.lengths.device) < self.lengths[:, None]
        )

    def sums(self, values: Tensor) -> Tensor:
        """Add up something of each score, run by run."""
        return values.sum().view(1) if len(self.lengths) == 1 else self.padded(values, 0).sum(1)

    def arrays(self) -> list[Array]:
        values = self.values.numpy()
        return [values[start:stop] for start, stop in pairwise([0, *self.lengths.cumsum(0).tolist()])]


class Sorter:
    """Works with torch's operations, on the device of the scores. It compares them as `dtype`."""

    def __init__(self, batches: Batches, dtype: torch.dtype) -> None:
        self.batches, self.dtype = batches, dtype

    def split(self, columns: range) -> tuple[Runs, Runs]:
        """Return the positive and the negative scores of these columns."""
        batches, chosen = self.batches, slice(columns.start, columns.stop)
        scores = concatenate([one[:, chosen].to(self.dtype) for one in batches.scores]).T.contiguous()
        if batches.are_classes:
            labels = concatenate(batches.labels)
            positive = labels == torch.arange(columns.start, columns.stop, device=labels.device)[:, None]
            negative = ~positive & (labels >= 0)
        else:
            labels = concatenate([one[:, chosen] for one in batches.labels]).T.contiguous()
            if labels.dtype == torch.bool:  # A true bool may have any byte.
                labels = labels.view(torch.uint8)
            positive, negative = labels > 0, labels == 0
        return self._runs(scores, positive), self._runs(scores, negative)

    def sum_precisions(self, own: Runs, positives: Sequence[Runs], negatives: Sequence[Runs]) -> Tensor:
        """Add up each column's precisions at its `own` positive scores, among the runs of all ranks."""
        found, mistaken = (
            reduce(Tensor.add_, (self._count_from(own, one, "left") for one in ranks))
            for ranks in (positives, negatives)
        )
        return own.sums(found.double().div_(mistaken.add_(found)))

    def count_misordered(self, positives: Sequence[Runs], negatives: Runs) -> Tensor:
        """Count 2 for each pair of a positive score and a higher negative one, and 1 for each tie."""
        return reduce(Tensor.add_, (one.sums(self._count_twice(one, negatives)) for one in positives))

    def _count_twice(self, scores: Runs, others: Runs) -> Tensor:
        return self._count_from(scores, others, "left") + self._count_from(scores, others, "right")

    def _runs(self, scores: Tensor, chosen: Tensor) -> Runs:
        runs = Runs(scores[chosen], chosen.sum(1))
        return Runs(runs.padded(runs.values, torch.inf).sort().values[runs.filled()], runs.lengths)

    def _count_from(self, scores: Runs, others: Runs, side: Side) -> Tensor:
        """Count the others from the place at which each score would go, on this side of equal ones."""
        ordered, wanted = (one.padded(one.values, torch.inf) for one in (others, scores))
        after = others.lengths[:, None] - torch.searchsorted(ordered, wanted, side=side)
        return after.clamp_(min=0)[scores.filled()]


class NumpySorter(Sorter):
    """Works on a CPU, where NumPy's sort is vectorised and torch's is not."""

    def _runs(self, scores: Tensor, chosen: Tensor) -> Runs:
        marks = chosen.numpy()
        values = np.compress(marks.reshape(-1), scores.numpy().reshape(-1))
        runs = Runs(torch.from_numpy(values), torch.tensor(list(map(np.count_nonzero, marks)), device="cpu"))
        sort_in_place(runs)
        return runs

    def _count_from(self, scores: Runs, others: Runs, side: Side) -> Tensor:
        return _by_run(
            scores, others, lambda wanted, ordered: len(ordered) - ordered.searchsorted(wanted, side)
        )

    def _count_twice(self, scores: Runs, others: Runs) -> Tensor:
        def count(wanted: Array, ordered: Array) -> Array:
            places = ordered.searchsorted(wanted)
            if not len(ordered):
                return places
            # The second search is needed only by the scores that tie.
            tied = np.flatnonzero(ordered.take(places, mode="clip") == wanted)
            counts = 2 * (len(ordered) - places)
            counts[tied] -= ordered.searchsorted(wanted[tied], "right") - places[tied]
            return counts

        return _by_run(scores, others, count)


def tensor_sorter(batches: Batches, dtype: torch.dtype) -> Sorter:
    """Return the sorter that needs no compiler."""
    return (NumpySorter if batches.device.type == "cpu" else Sorter)(batches, dtype)


def sort_in_place(*unsorted: Runs) -> None:
    """Sort each run with NumPy, on as many threads as torch uses."""
    pieces = [piece for runs in unsorted for piece in runs.arrays() if len(piece) > 1]
    threads, total = torch.get_num_threads(), sum(map(len, pieces))
    if threads == 1 or total < 2 * _LEAST_SHARED:
        return _sort_each(pieces)
    share = max(_LEAST_SHARED, 1.25 * total / threads)
    with ThreadPoolExecutor(threads) as pool:
        while long := [piece for piece in pieces if len(piece) > share]:
            pieces = [piece for piece in pieces if len(piece) <= share]
            pieces += [half for halves in pool.map(_halves, long) for half in halves]
        list(pool.map(_sort_each, _in_groups(pieces, _LEAST_SHARED)))
    return None


def _sort_each(pieces: Iterable[Array]) -> None:
    for piece in pieces:
        piece.sort()


def _halves(values: Array) -> tuple[Array, Array]:
    """Move the lower half of the values to the front, so that the halves can be sorted apart."""
    middle = len(values) // 2
    values.partition(middle)
    return values[:middle], values[middle:]


def _in_groups(pieces: Iterable[Array], size: int) -> Iterator[list[Array]]:
    group, held = [], 0
    for piece in pieces:
        group.append(piece)
        if (held := held + len(piece)) >= size:
            yield group
            group, held = [], 0
    yield group


def _by_run(scores: Runs, others: Runs, count: Callable[[Array, Array], Array]) -> Tensor:
    counts = list(map(count, scores.arrays(), others.arrays()))
    return torch.from_numpy(counts[0] if len(counts) == 1 else np.concatenate(counts))
