"""Chooses the CUDA function, called an entry, that takes a batch, and its threads and shared memory."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..metrics.base import Kernel
from ..metrics.similarity import TAPS
from .entries import LABELS, PACK_BYTES, PACKED_PAIRS, PACKED_SCORES, SQUARED_ERRORS, entry
from .structs import TYPES, BatchStruct, ColumnStruct

# These match cu/device.cuh.
THREADS, WARP = 256, 32
WARPS = THREADS // WARP
MAX_SUMS = 6
"""The most partial results that a block merges."""
SCRATCH_BYTES = 8 * (WARPS * MAX_SUMS + 1)

SHORT_ROW_BYTES = 128
LONG_ROW_BYTES = 16 << 10
SHARED_BYTES = 48 << 10
"""Every GPU gives a block this much shared memory without being asked."""
HISTOGRAM_BYTES = SHARED_BYTES - THREADS * SHORT_ROW_BYTES
MAX_COPIES = 8
WINDOW_BYTES = 36 << 10
"""Holds `WindowMemory` of cu/windows.cuh."""

_DTYPES = {code: dtype for dtype, code in TYPES.items()}


class LaunchPlan(NamedTuple):
    entry: str
    blocks: int
    """This many blocks have work. Fewer may be launched, in any multiple of `strips`."""
    shared_bytes: int = SCRATCH_BYTES
    lanes: int = 1
    strips: int = 1


def plan(kernel: Kernel, batch: BatchStruct) -> LaunchPlan:
    """Plan the launch for a batch of a row or more. Of an address, only its alignment matters."""
    if kernel.family == "pairs":
        return _plan_pairs(kernel.name, batch)
    if kernel.family == "binary":
        return _plan_binary(kernel.name, batch)
    if kernel.family == "probabilities":
        return _plan_probabilities(batch)
    if kernel.family == "windows":
        return _plan_windows(kernel.name, batch)
    if not batch.has_scores:
        return LaunchPlan(entry("count_labels", kernel.name), _divide_up(batch.rows, 2 * THREADS))
    return _plan_scans(kernel.name, batch)


def make_each_value_a_row(batch: BatchStruct) -> None:
    """Turn the columns of two (N, L) matrices into the innermost dimension of their rows."""
    columns, rows, width = (batch.first, batch.second), batch.rows, batch.classes
    merged = rows == 1 or all(one.strides[0] == width * one.class_stride for one in columns)
    batch.rows = rows * width
    batch.dims, batch.sizes[:2] = (1, (rows * width, 0)) if merged else (2, (width, rows))
    for one in columns:
        one.strides[:2] = one.class_stride, one.strides[0]
    batch.has_scores = batch.first.class_stride = batch.second.class_stride = 0


def histogram_copy_bytes(kernel: Kernel, own_states: Sequence[Tensor]) -> int:
    """Size one copy of a block's counters and sums in shared memory: 0 for a kernel that keeps none there."""
    if kernel.family in ("pairs", "probabilities", "windows") or kernel.name in ("BinaryCounts", "LogLoss"):
        return 0
    size = sum(state.numel() * (8 if state.is_floating_point() else 4) for state in own_states)
    return _divide_up(size, PACK_BYTES) * PACK_BYTES


def histogram_copies(copy_bytes: int, rows: int, blocks: int) -> int:
    """Count the copies that a block keeps: 0 if none fits, or its rows do not repay clearing one."""
    counters, rows_each = copy_bytes // 4, _divide_up(rows, blocks)
    # The counters have 32 bits, and the histogram itself may leave room for only an eighth of the blocks.
    if not (0 < copy_bytes <= HISTOGRAM_BYTES and counters // 8 <= rows_each < 2**28):
        return 0
    return _power_of_two(min(MAX_COPIES, HISTOGRAM_BYTES // copy_bytes, rows_each // counters))


def _plan_pairs(name: str, batch: BatchStruct) -> LaunchPlan:
    types = _dtype(batch.first), _dtype(batch.second)
    pack = PACK_BYTES // types[0].itemsize
    if _has_packs(batch, pack):
        blocks = _divide_up(batch.rows, 4 * THREADS * pack)
        if types in PACKED_PAIRS:
            return LaunchPlan(entry("sum_packed_pairs", name, *types), blocks)
        if name in SQUARED_ERRORS and types == (torch.uint8, torch.uint8):
            return LaunchPlan(entry("sum_squared_bytes", name), blocks)
    return LaunchPlan(entry("sum_any_pairs", name), _divide_up(batch.rows, 4 * THREADS))


def _plan_binary(name: str, batch: BatchStruct) -> LaunchPlan:
    types = _dtype(batch.first), _dtype(batch.second)
    pack = 4 if max(one.itemsize for one in types) > 2 else 8
    # Each block ends with an atomic addition a counter, so a thread takes several rows.
    if name != "EdgeBins" and types in PACKED_SCORES and _has_packs(batch, pack):
        return LaunchPlan(entry("count_packed_scores", name, *types), _divide_up(batch.rows, 16 * THREADS))
    return LaunchPlan(entry("count_any_scores", name), _divide_up(batch.rows, 4 * THREADS))


def _plan_scans(name: str, batch: BatchStruct) -> LaunchPlan:
    scores, rows, classes, dtype = batch.first, batch.rows, batch.classes, _dtype(batch.first)
    row_bytes, pack = classes * dtype.itemsize, PACK_BYTES // dtype.itemsize
    # Where a row's scores are far apart, one thread takes them all, unless rows are long and few.
    whole_rows = scores.class_stride != 1 and (classes <= 256 or rows >= 2**16)
    if name != "LogLoss":
        has_gaps = (batch.dims, scores.class_stride, scores.strides[0]) != (1, 1, classes)
        if row_bytes <= SHORT_ROW_BYTES and not has_gaps and scores.data % PACK_BYTES == 0:
            blocks = _divide_up(rows, THREADS)
            return LaunchPlan(entry("count_short_rows", name, dtype), blocks, THREADS * row_bytes)
        if whole_rows and _dtype(batch.second) in LABELS and rows % pack == 0 and _has_packs(batch, pack):
            return LaunchPlan(entry("count_planes", name, dtype), _divide_up(rows, THREADS * pack))
    if whole_rows:
        lanes = 1
    elif row_bytes >= LONG_ROW_BYTES:
        lanes = THREADS
    else:
        # Use as many lanes as still have four packs each to load at once.
        lanes = _power_of_two(min(WARP, max(2, row_bytes // (4 * PACK_BYTES))))
    return LaunchPlan(entry("count_rows", name, dtype), _divide_up(rows, THREADS // lanes), lanes=lanes)


def _plan_probabilities(batch: BatchStruct) -> LaunchPlan:
    values, classes, dtype = batch.first, batch.classes, _dtype(batch.first)
    pack = PACK_BYTES // dtype.itemsize
    row_stride = values.strides[0] if batch.rows > 1 else 0
    if values.class_stride != 1 or values.data % PACK_BYTES or classes % pack or row_stride % pack:
        pack = 1
    lanes = min(THREADS, classes // pack)
    strips = _divide_up(classes // pack, lanes)
    # Each block ends with an atomic addition a class, so a thread takes several rows.
    blocks = strips * _divide_up(batch.rows, 8 * (THREADS // lanes))
    shared_bytes = 8 * (WARPS + THREADS * pack)
    return LaunchPlan(entry("sum_probabilities", dtype, pack), blocks, shared_bytes, lanes, strips)


def _plan_windows(name: str, batch: BatchStruct) -> LaunchPlan:
    width, height, channels, images = batch.sizes[:4]
    across, down = (_divide_up(size + 2 * batch.margin - (TAPS - 1), WARP) for size in (width, height))
    return LaunchPlan(entry("sum_windows", name), images * channels * down * across, WINDOW_BYTES)


def _has_packs(batch: BatchStruct, pack: int) -> bool:
    """Tell whether both columns load `pack` rows at a time. Only a lone line may have rows left over."""
    for column in (batch.first, batch.second):
        size = _dtype(column).itemsize
        steps = (column.class_stride, *column.strides[1 : batch.dims])
        offsets = (column.data, *(size * step for step in steps))
        if column.strides[0] != 1 or any(offset % min(PACK_BYTES, pack * size) for offset in offsets):
            return False
    return bool(batch.dims == 1 or batch.sizes[0] % pack == 0)


def _dtype(column: ColumnStruct) -> torch.dtype:
    return _DTYPES[column.type]


def _power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, and at least 1."""
    return 1 << max(0, most.bit_length() - 1)


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)
