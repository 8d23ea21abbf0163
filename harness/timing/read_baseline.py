"""The `plain-read` baseline: the least that any metric must do, which is to read its inputs once."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.batch import Batch, arguments, leaves

Read = Callable[[], object]

_WIDTHS = (torch.int64, torch.int32, torch.int16, torch.uint8)
_FEWEST_READS = 8


class PlainRead:
    """Reads each argument in whichever way is fastest here.

    No way always wins: summing float16 on a CPU is bound by arithmetic, not memory, and on small inputs the
    call itself is the cost. A slow baseline would make every implementation look better.
    """

    def __init__(self, pool: Sequence[Batch], synchronize: Callable[[], None]) -> None:
        columns = zip(*map(leaves, pool), strict=True)
        chosen = [_fastest([ways_to_read(tensor) for tensor in column], synchronize) for column in columns]
        self._reads = {
            arguments(batch)[0].data_ptr(): reads for batch, *reads in zip(pool, *chosen, strict=True)
        }

    def reset(self) -> None:
        pass

    def update(self, first: Tensor, *others: Any) -> None:
        for read in self._reads[first.data_ptr()]:
            read()

    def compute(self) -> None:
        pass


class LazyRead:
    """Sums each argument, and keeps the sums. A lazy device would not compute what nothing refers to."""

    def reset(self) -> None:
        pass

    def update(self, *inputs: Any) -> None:
        self._sums = [leaf.sum() for leaf in leaves(inputs) if isinstance(leaf, Tensor)]

    def compute(self) -> None:
        pass


def ways_to_read(tensor: Tensor) -> list[Read]:
    """List reductions that each load every byte of a contiguous tensor and write next to nothing."""
    raw = tensor.view(-1).view(torch.uint8)
    words = raw.view(next(width for width in _WIDTHS if len(raw) % width.itemsize == 0))
    ways: list[Read] = [tensor.sum, partial(words.sum, dtype=words.dtype), words.max]
    if len(raw) % 4 == 0 and tensor.dtype != torch.float32:
        ways.append(raw.view(torch.float32).sum)
    if tensor.is_cpu:
        ways += [words.numpy().argmax, partial(np.maximum.reduce, words.numpy())]
    return ways


def _fastest(ways_by_batch: list[list[Read]], synchronize: Callable[[], None]) -> Sequence[Read]:
    """Time each way on the whole pool, so that the cache is as in the timed loop, and return the best."""
    ways = list(zip(*ways_by_batch, strict=True))
    repeats = -(-_FEWEST_READS // len(ways_by_batch))

    def seconds(reads: Sequence[Read]) -> float:
        synchronize()
        started = perf_counter()
        for read in reads:
            read()
        synchronize()
        return perf_counter() - started

    trials = [[seconds(reads) for reads in ways] for _ in range(max(repeats, 2))]
    return ways[int(np.min(trials, axis=0).argmin())]
