"""Measures how many bytes a metric holds, and whether that number grows."""

import ctypes
import gc
from array import array
from collections.abc import Iterable
from logging import Logger
from numbers import Number
from threading import Thread
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType

import numpy as np
import torch

from ..plugins.contract import Context

_NUMBER_BYTES = 8
"""Every Python number counts as this many bytes, so that a counter that gains a digit has not grown."""
_NOT_STATE = (type, ModuleType, CodeType, FrameType, Logger, Thread, Context, ctypes.CDLL, bool)
"""The search skips these types: they are not metric state, or they refer to the rest of the process."""


def state_bytes(metric: object, *, texts: bool = False) -> int:
    """Add up the bytes of all tensors, arrays and numbers reachable from `metric`, counting each once.

    With `texts`, the characters of strings count too, though most strings are names and not state.
    """
    total = 0
    seen: dict[int, object] = {}  # Holds the objects alive, so that no id is reused.
    pending = [metric]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, _NOT_STATE) or (isinstance(item, str) and not texts):
            continue
        if type(item) in (float, int) or isinstance(item, Number):
            total += _NUMBER_BYTES
            continue
        seen[id(item)] = item
        size, parts = _size_and_parts(item)
        total += size
        pending += parts
    return total


def growth(quarter: int, half: int, whole: int) -> int:
    """Return the bytes that a state gained in the second half of a series of updates.

    The arguments are its sizes after a quarter, a half and all of them. A bounded state is full by half-way,
    and one that shrank before then is a buffer that gets emptied, so neither counts as growing.
    """
    return max(whole - half, 0) if half >= quarter else 0


def _size_and_parts(item: object) -> tuple[int, Iterable[object]]:
    """Return an object's own bytes, and the objects that it refers to."""
    if isinstance(item, torch.Tensor):
        if item.is_sparse:
            return 0, [item._indices(), item._values()]
        # A view keeps the whole of its storage alive.
        return 0, [item.untyped_storage() if item.layout == torch.strided else item.values()]
    if isinstance(item, str):
        return len(item), []
    if isinstance(item, torch.UntypedStorage):
        return item.nbytes(), []
    if isinstance(item, np.ndarray):
        if item.base is not None:
            return 0, [item.base]
        return item.nbytes, item.flat if item.dtype == object else []
    if isinstance(item, bytes | bytearray | array | ctypes.Array | ctypes.Structure):
        return memoryview(item).nbytes, []
    if isinstance(item, FunctionType):
        return 0, item.__closure__ or []
    if isinstance(item, BuiltinFunctionType):
        return 0, [item.__self__]
    return 0, gc.get_referents(item)
