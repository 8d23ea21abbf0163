"""Declares one value of a metric's state."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from metricbench import UsageError

Merge = Callable[[Tensor, Tensor], Tensor]
Reduction = Literal["sum", "mean", "max", "min", "concat", "gather"] | Merge

ELEMENTWISE = ("sum", "mean", "max", "min")
"""The reductions that an all-reduce can do."""
REDUCTIONS = (*ELEMENTWISE, "concat", "gather")

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = (torch.bool, *_INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64)
"""The dtypes that a state may have. Ranks send each other a dtype as its index here."""


class State:
    """One value that a metric keeps: how it starts, its dtype, and how the ranks' copies become one.

    `initial` is a number, an array or a tensor, whose shape the state keeps; or `[]`, for a ragged state
    that grows by rows. Without a `dtype`, Python integers become int64 and Python floats float64, and rows
    keep the dtype that they come in. `reduce` is "sum", "mean" (over ranks), "max", "min", "concat",
    "gather" (unreduced), or an associative function of two values that the initial value does not change.
    """

    def __init__(self, initial: Any, *, dtype: torch.dtype | None = None, reduce: Reduction = "sum") -> None:
        if not callable(reduce) and reduce not in REDUCTIONS:
            raise UsageError(
                f"State: there is no reduction {reduce!r}. Give a function, or one of {REDUCTIONS}."
            )
        if dtype is not None and dtype not in DTYPES:
            raise UsageError(f"State: cannot hold dtype {dtype!r}. Choose from {DTYPES}.")
        self.reduce = reduce
        self.initial = None if isinstance(initial, list) and not initial else _initial(initial, dtype)
        """This is None for a ragged state."""
        self.dtype = dtype if self.initial is None else self.initial.dtype
        if self.initial is None and reduce in ELEMENTWISE:
            raise UsageError(
                f'State: a state that starts from [] keeps rows, and rows cannot be reduced by "{reduce}", '
                "since each rank has its own number of them. "
                'Give reduce="concat", or an initial value other than [].'
            )
        if self.initial is not None and reduce == "concat":
            raise UsageError(
                'State: with reduce="concat", the initial value would be mistaken for rows of data. '
                'Start from [], or give reduce="gather" to get one value for each rank.'
            )
        if reduce == "mean" and self.dtype is not None and not self.dtype.is_floating_point:
            raise UsageError(
                f"State: {self.dtype} cannot hold a mean. Start from 0.0, or give a float dtype."
            )
        if reduce == "sum" and self.dtype == torch.bool:
            raise UsageError('State: torch.bool cannot hold a sum. Start from 0, or give reduce="max".')


State.__module__ = "metricbench"  # Pickles then name it by its public name.


def as_tensor(value: Any) -> Tensor | None:
    """Convert a number, array or tensor to a detached tensor. Return None for anything else."""
    if isinstance(value, Tensor):
        return value.detach()
    try:
        # NumPy converts it, because torch would round a Python float to float32.
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError):
        return None


def _initial(initial: Any, dtype: torch.dtype | None) -> Tensor:
    given = as_tensor(initial)
    if given is None:
        raise UsageError(
            f"State: cannot start from {initial!r}. Give a number, an array, a tensor, "
            "or [] for a state that keeps rows."
        )
    tensor = given.to("cpu", dtype, copy=True)
    if tensor.dtype not in DTYPES:
        raise UsageError(f"State: cannot hold dtype {tensor.dtype}. Choose from {DTYPES}.")
    if not tensor.is_floating_point() and not torch.equal(tensor.to(given.dtype), given.cpu()):
        raise UsageError(f"State: {tensor.dtype} cannot hold {initial!r}. Give a value that fits it.")
    # The declaration lives as long as the metric, and must not double the memory of a large state.
    return tensor if tensor.any() else tensor.new_zeros(()).expand(tensor.shape)
