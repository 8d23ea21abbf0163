"""Chooses the CUDA function, called an entry, that takes a batch, and its threads and shared memory."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..metrics.base import Kernel
from .structs import FLOATS

# These match cu/device.cuh.
THREADS, WARP, PACK_BYTES = 256, 32, 16
WARPS = THREADS // WARP
MAX_SUMS = 5
"""The most partial results that a statistic of pairs keeps."""

SHORT_ROW_BYTES = 128
LONG_ROW_BYTES = 16 << 10
SHARED_BYTES = 48 << 10
"""Every GPU gives a block this much shared memory without being asked."""
HISTOGRAM_BYTES = SHARED_BYTES - THREADS * SHORT_ROW_BYTES

# Autocast gives predictions in half precision beside targets in single.
_PACKED_PAIRS = [
    *((one, one) for one in FLOATS),
    (torch.float16, torch.float32),
    (torch.bfloat16, torch.float32),
]


class LaunchPlan(NamedTuple):
    entry: str
    blocks: int
    """This many blocks have work. Fewer may be launched, in any multiple of `strips`."""
    shared_bytes: int = 0
    lanes: int = 1
    strips: int = 1


def entries(kernel: Kernel) -> list[str]:
    """List every instance of a C++ template that `plan` may choose for this kernel."""
    name = kernel.name
    if kernel.family == "pairs":
        packed = [f"sum_packed_pairs<{name}, {FLOATS[a]}, {FLOATS[b]}>" for a, b in _PACKED_PAIRS]
        return [f"sum_any_pairs<{name}>", *packed]
    if kernel.family == "classes":
        scans = [
            f"{shape}<{name}, {one}>"
            for shape in ("count_short_rows", "count_rows")
            for one in FLOATS.values()
        ]
        return scans if name == "TopKHits" else [f"count_labels<{name}>", *scans]
    return [
        f"sum_probabilities<{one}, {pack}>"
        for dtype, one in FLOATS.items()
        for pack in (1, PACK_BYTES // dtype.itemsize)
    ]


def symbol(entry: str) -> str:
    """Return an entry's name in the module, which is also what a profiler shows."""
    return entry.replace("<", "_").replace(", ", "_").removesuffix(">")


def declarations(chosen: Sequence[str]) -> str:
    return "".join(f"KERNEL({symbol(entry)}, {entry})\n" for entry in chosen)


def plan(kernel: Kernel, tensors: Sequence[Tensor]) -> LaunchPlan:
    """Plan the launch for prepared inputs of a row or more. Of an address, only its alignment matters."""
    if kernel.family == "pairs":
        return _plan_pairs(kernel.name, *tensors)
    if kernel.family == "classes":
        return _plan_classes(kernel.name, tensors[0])
    return _plan_probabilities(*tensors)


def histogram_bytes(counters: int, rows: int, blocks: int) -> int:
    """Size a block's counters in shared memory: 0 if they do not fit, or its rows do not repay clearing."""
    size = _divide_up(4 * counters, PACK_BYTES) * PACK_BYTES
    rows_each = _divide_up(rows, blocks)
    # The counters have 32 bits, and the histogram itself may leave room for only an eighth of the blocks.
    return size if size <= HISTOGRAM_BYTES and counters // 8 <= rows_each < 2**28 else 0


def _plan_pairs(name: str, first: Tensor, second: Tensor) -> LaunchPlan:
    shared_bytes = 8 * (WARPS * MAX_SUMS + 1)
    if (first.dtype, second.dtype) in _PACKED_PAIRS and _packs(first) and _packs(second):
        entry = f"sum_packed_pairs<{name}, {FLOATS[first.dtype]}, {FLOATS[second.dtype]}>"
        blocks = _divide_up(len(first) * first.itemsize, 4 * THREADS * PACK_BYTES)
        return LaunchPlan(entry, blocks, shared_bytes)
    return LaunchPlan(f"sum_any_pairs<{name}>", _divide_up(len(first), 4 * THREADS), shared_bytes)


def _plan_classes(name: str, scores: Tensor) -> LaunchPlan:
    if scores.ndim == 1:
        return LaunchPlan(f"count_labels<{name}>", _divide_up(len(scores), 2 * THREADS))
    rows, classes = scores.shape
    row_bytes, arguments = classes * scores.itemsize, f"<{name}, {FLOATS[scores.dtype]}>"
    if row_bytes <= SHORT_ROW_BYTES and _packs(scores) and scores.stride(0) == classes:
        return LaunchPlan(f"count_short_rows{arguments}", _divide_up(rows, THREADS), THREADS * row_bytes)
    if scores.stride(0) == 1:
        lanes = 2  # The scores are transposed, so neighbours in memory are in neighbouring rows.
    elif row_bytes >= LONG_ROW_BYTES:
        lanes = THREADS
    else:
        # Use as many lanes as still have four packs (loads of PACK_BYTES) each to load at once.
        lanes = min(WARP, 1 << max(1, (row_bytes // (4 * PACK_BYTES)).bit_length() - 1))
    return LaunchPlan(f"count_rows{arguments}", _divide_up(rows, THREADS // lanes), 16 * WARPS, lanes)


def _plan_probabilities(probabilities: Tensor) -> LaunchPlan:
    rows, classes = probabilities.shape
    pack = PACK_BYTES // probabilities.itemsize
    if not _packs(probabilities) or classes % pack or probabilities.stride(0) % pack:
        pack = 1
    lanes = min(THREADS, classes // pack)
    strips = _divide_up(classes // pack, lanes)
    # Each block ends with an atomic addition a class, so a thread takes several rows.
    blocks = strips * _divide_up(rows, 8 * (THREADS // lanes))
    entry = f"sum_probabilities<{FLOATS[probabilities.dtype]}, {pack}>"
    return LaunchPlan(entry, blocks, 8 * (WARPS + THREADS * pack), lanes, strips)


def _packs(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1 and tensor.data_ptr() % PACK_BYTES == 0


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
