"""The sorters of `custom-cpu`. NumPy sorts the scores, and cpp/ranking.cpp does the loops around that."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from metricbench import UsageError

from ..metrics.sorting import Array, Batches, Runs, Sorter, sort_in_place, tensor_sorter
from .cpu import instruction_set
from .cxx import library
from .structs import TYPES

_FEW_POSITIVES = 256
"""With up to so many positive rows a class, placing the negative ones among them is faster than sorting."""
_SHARD = 1 << 17
"""The fewest scores that are worth a thread."""


def kernel_sorter(batches: Batches, dtype: torch.dtype) -> Sorter:
    """Choose the sorter for scores on a CPU."""
    are_plain = all(map(is_plain, (*batches.scores, *batches.labels)))
    if not are_plain or batches.rows >= 2**31:  # A vector's lane counts in 32 bits.
        return tensor_sorter(batches, dtype)
    if batches.are_classes and batches.rows <= _FEW_POSITIVES * batches.columns:
        return PlacingSorter(batches, dtype)
    return KernelSorter(batches, dtype)


class _Described:
    """Holds an array of the struct `Runs` of cpp/ranking.cpp, and the offsets that it points to."""

    def __init__(self, several: Sequence[Runs]) -> None:
        self.offsets = list(map(_offsets, several))
        pairs = list(zip(several, self.offsets, strict=True))
        # A user's function may have gathered them.
        if any(at[-1] != len(one.values) or (one.lengths < 0).any() for one, at in pairs):
            raise UsageError(
                "compute(): the gathered tensors are not those that the ranks have sent. "
                "If you gave a gather function, it must return each rank's tensor unchanged."
            )
        self.structs = np.array([(one.values.data_ptr(), at.ctypes.data) for one, at in pairs], np.int64)


class KernelSorter(Sorter):
    """Reads the batches where they are, in any layout. Its only copy is the runs."""

    def __init__(self, batches: Batches, dtype: torch.dtype) -> None:
        super().__init__(batches, dtype)
        ends = accumulate(map(len, batches.scores))
        chunks = [
            (
                end,
                one.data_ptr(),
                TYPES[one.dtype],
                *one.stride(),
                labels.data_ptr(),
                *(*labels.stride(), 0)[:2],
            )
            for end, one, labels in zip(ends, batches.scores, batches.labels, strict=True)
        ]
        self._chunks = np.array(chunks, np.int64)
        self._form = (torch.bool, torch.int8, torch.int64).index(batches.labels[0].dtype)
        self._wide = dtype == torch.float64
        self._floats = np.float64 if self._wide else np.float32

    def split(self, columns: range) -> tuple[Runs, Runs]:
        table, shards = self._table(columns)
        counts = np.zeros((2, shards, len(columns)), np.int64)
        _call("count_labels", table, counts)
        lengths = counts.sum(1)
        places = (lengths.cumsum(1) - lengths)[:, None] + counts.cumsum(1) - counts
        values = np.empty(lengths.sum(), self._floats)
        both = np.split(values, [lengths[0].sum()])
        _call("split_scores", table, places, *both)
        positives, negatives = map(Runs, map(torch.from_numpy, both), torch.from_numpy(lengths))
        sort_in_place(positives, negatives)
        return positives, negatives

    def count_misordered(self, positives: Sequence[Runs], negatives: Runs) -> Tensor:
        others = _Described([negatives])
        sums = [self._compare("count_misordered", one, np.int64, others.structs) for one in positives]
        return torch.from_numpy(np.sum(sums, 0))

    def sum_precisions(self, own: Runs, positives: Sequence[Runs], negatives: Sequence[Runs]) -> Tensor:
        found, mistaken = _Described(positives), _Described(negatives)
        others = found.structs, mistaken.structs, len(positives)
        return torch.from_numpy(self._compare("sum_precisions", own, np.float64, *others))

    def _compare(self, function: str, positives: Runs, dtype: type, *others: Array | int) -> Array:
        """Call a function that takes a `Comparison`, and add up its results for each column."""
        own, columns = _Described([positives]), len(positives.lengths)
        threads = torch.get_num_threads() if len(positives.values) >= _SHARD // 8 else 1
        comparison = np.array([*own.structs[0], columns, self._wide, threads], np.int64)
        places = own.offsets[0] // _call("piece_length") + np.arange(columns + 1)
        sums: Array = np.zeros(places[-1], dtype)
        _call(function, comparison, *others, sums)
        return np.add.reduceat(sums, places[:-1])

    def _table(self, columns: range) -> tuple[Array, int]:
        """Return a `Table` of cpp/ranking_tiles.h, and its number of shards."""
        rows, threads = self.batches.rows, torch.get_num_threads()
        shards = 1 if threads == 1 else max(1, min(4 * threads, rows * len(columns) // _SHARD))
        fields = self._form, columns.start, len(columns), self._wide, shards, threads
        return np.array([self._chunks.ctypes.data, rows, *fields], np.int64), shards


@dataclass
class _Unsorted(Runs):
    """Stands for the negative scores of some columns, which stay in their batches. It has no values."""

    columns: range


class PlacingSorter(KernelSorter):
    """For classes with few positive rows. It sorts only those, and places the others among them."""

    def split(self, columns: range) -> tuple[Runs, Runs]:
        every, offsets = self._positives, self._offsets
        values = every.values[offsets[columns.start] : offsets[columns.stop]]
        lengths = every.lengths[columns.start : columns.stop]
        return Runs(values, lengths), _Unsorted(values[:0], len(every.values) - lengths, columns)

    def count_misordered(self, positives: Sequence[Runs], negatives: Runs) -> Tensor:
        joined = _merged(positives)
        running = np.append(0, np.add(*self._place(joined, negatives)).cumsum())
        return torch.from_numpy(np.diff(running[_offsets(joined)]))

    def sum_precisions(self, own: Runs, positives: Sequence[Runs], negatives: Sequence[Runs]) -> Tensor:
        [unsorted] = negatives  # Only one process asks for this, since it has no negative runs to share.
        firsts, ends = _first_of_ties(own), np.repeat(_offsets(own)[1:], own.lengths.numpy())
        found = ends - firsts
        return own.sums(torch.from_numpy(found / (found + self._place(own, unsorted)[0])))

    def _place(self, positives: Runs, negatives: Runs) -> tuple[Array, Array]:
        """Count the negative scores that are as high as each positive one, and those that are higher."""
        assert isinstance(negatives, _Unsorted)
        lanes, (table, shards) = _call("vector_lanes", self._wide), self._table(negatives.columns)
        padded, places = _padded(positives, lanes, 1)
        rungs, _ = _padded(Runs(padded.values[lanes - 1 :: lanes], padded.lengths // lanes), lanes, 0)
        ladders = _Described([padded, rungs])
        bins = np.zeros((shards, len(padded.values), 2), np.uint32)
        _call("place_negatives", table, *ladders.structs, bins)
        untied, ties = bins.sum(0, np.int64).T
        running = (untied + ties).cumsum()
        above = np.repeat(running[ladders.offsets[0][1:] - 1], positives.lengths.numpy()) - running[places]
        return above + ties[places[_first_of_ties(positives)]], above

    @cached_property
    def _positives(self) -> Runs:
        batches = self.batches
        own = [
            one.gather(1, labels.clamp(min=0)[:, None])[:, 0].to(self.dtype).numpy()
            for one, labels in zip(batches.scores, batches.labels, strict=True)
        ]
        classes = np.concatenate([labels.numpy() for labels in batches.labels])
        kept = classes >= 0
        runs = _by_column(np.concatenate(own)[kept], classes[kept], batches.columns)
        sort_in_place(runs)
        return runs

    @cached_property
    def _offsets(self) -> Array:
        return _offsets(self._positives)


def as_zeros_and_ones(labels: Tensor) -> Tensor | None:
    """Return contiguous int64 labels as new int8 ones. Return None for others, or unless all are 0 or 1."""
    if not is_plain(labels) or labels.dtype != torch.int64 or not labels.is_contiguous():
        return None
    narrow = allocate(labels.shape, torch.int8)
    arguments = labels.data_ptr(), labels.numel(), narrow.data_ptr(), torch.get_num_threads()
    return narrow if _call("narrow_labels", *arguments) else None


def require_library() -> None:
    """Build the kernels, or raise `Unsupported`. Within `compute()` an error would leave ranks waiting."""
    _library(instruction_set())


@cache
def _library(instructions: str) -> ctypes.CDLL:
    """Load the library so that its functions release the GIL."""
    return ctypes.CDLL(library(instructions, "ranking.cpp")._name)


def _call(name: str, *arguments: Array | int) -> int:
    """Call a function of cpp/ranking.cpp, whose arguments are 8 bytes wide. An array gives its address."""
    words = [ctypes.c_int64(one.ctypes.data if isinstance(one, np.ndarray) else one) for one in arguments]
    result: int = getattr(_library(instruction_set()), name)(*words)
    return result


def is_plain(tensor: Tensor) -> bool:
    """Tell whether the tensor's memory holds its values, and is this process's."""
    is_usual = type(tensor) is Tensor and tensor.is_cpu and tensor.dtype in TYPES and not tensor.is_neg()
    return is_usual and bool(tensor.data_ptr() or not tensor.numel())


def _offsets(runs: Runs) -> Array:
    return np.append(0, runs.lengths.numpy().cumsum())


def _padded(runs: Runs, lanes: int, least: int) -> tuple[Runs, Array]:
    """Fill each run up to whole vectors with `least` or more infinities. Also return the scores' places."""
    lengths, values = runs.lengths.numpy(), runs.values.numpy()
    added = least + -(lengths + least) % lanes
    places = np.arange(len(values)) + np.repeat(added.cumsum() - added, lengths)
    padded = np.full(len(values) + added.sum(), np.inf, values.dtype)
    padded[places] = values
    return Runs(torch.from_numpy(padded), torch.from_numpy(lengths + added)), places


def _first_of_ties(runs: Runs) -> Array:
    """Return for each score the place of the first one in its run that equals it."""
    values = runs.values.numpy()
    is_first = np.ones(len(values) + 1, bool)
    is_first[1:-1] = values[1:] != values[:-1]
    is_first[_offsets(runs)] = True
    return np.maximum.accumulate(np.arange(len(values)) * is_first[:-1])


def _by_column(values: Array, columns: Array, count: int) -> Runs:
    """Group values by their columns, and keep their order within each."""
    lengths = np.bincount(columns, minlength=count)
    order = np.argsort(columns.astype(np.min_scalar_type(count)), kind="stable")
    return Runs(torch.from_numpy(values[order]), torch.from_numpy(lengths))


def _merged(ranks: Sequence[Runs]) -> Runs:
    """Join the ranks' runs of each column. NumPy's stable sort finds the sorted parts and merges them."""
    if len(ranks) == 1:
        return ranks[0]
    count = len(ranks[0].lengths)
    columns = np.concatenate([np.repeat(np.arange(count), one.lengths.numpy()) for one in ranks])
    runs = _by_column(np.concatenate([one.values.numpy() for one in ranks]), columns, count)
    for run in runs.arrays():
        run.sort(kind="stable")
    return runs


def allocate(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Take memory from NumPy, which asks Linux for huge pages. Small ones take longer to map than to fill."""
    return torch.from_numpy(np.empty(shape.numel() * dtype.itemsize, np.uint8)).view(dtype).view(shape)
