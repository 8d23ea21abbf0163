"""The base class of statistics, and the kinds of state that they declare."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import State
from .inputs import column, not_ignored, same_rows

Average = Literal["macro", "micro", "weighted", "none"]


class SparseCounts(NamedTuple):
    """Amounts to add at places of a flattened state, where a dense increment would be nearly all zeros."""

    places: Tensor
    amounts: Tensor


class Kernel(NamedTuple):
    """Names a statistic in the C++ of kernels/, which takes its states in the order that Python declares."""

    name: str
    family: Literal["classes", "pairs", "probabilities", "binary"]
    """What it reads: class scores and labels, two sets of values, probabilities, or 0/1 labels."""
    shapes: Literal["columns", "matrices", "same", "classes", "tokens"] = "columns"
    """Its inputs are each (N,), each (N, C), of any one shape, (N, C, ...) or (N, ...), or (..., V)."""


class Statistic:
    """Subclasses declare their states and say what a batch adds to each. `rows` is added for all."""

    columns: tuple[str, ...] = ("preds", "target")
    """The names of the inputs of `update()`."""
    num_classes: int
    """Only a statistic of labels or probabilities sets this."""
    kernel: Kernel
    """Only a statistic that has a fused kernel sets this."""
    sparse: tuple[str, ...] = ()
    """The states to which a batch adds `SparseCounts`."""
    constants: tuple[Tensor, ...] = ()
    """Tensors that the kernel only reads. It finds them after the states."""

    measure: Callable[..., tuple[Any, ...]]
    """Take checked inputs of at least one row, and return an increment for each declared state, in order.

    It stays on the inputs' device and never waits for it: no `.item()`, `bincount` or boolean index.
    """
    shape_input = staticmethod(column)
    """Take an input's name and tensor, and return the tensor in the shape that `measure` reads."""

    def __init__(self, states: Mapping[str, State]) -> None:
        self.measured = tuple(states)
        self.states = {**states, "rows": count()}

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        """Return the inputs, detached and in the shapes that `measure` reads, or raise `UsageError`."""
        return same_rows(self.columns, inputs, self.shape_input)

    def count_rows(self, *inputs: Tensor) -> int | Tensor:
        """Return what checked inputs add to the state `rows`."""
        return inputs[0].shape[0]

    def in_order(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Turn the positional and keyword arguments of `update()` into positional ones."""
        rest = self.columns[len(inputs) :]
        if named.keys() != set(rest):
            raise UsageError(
                f"update() takes ({', '.join(self.columns)}); got {len(inputs)} inputs and {list(named)}"
            )
        return (*inputs, *(named[name] for name in rest))


class Labelled(Statistic):
    """A statistic of predictions and labels, in which every label is a row unless it is `ignore_index`.

    Bad labels are counted, for `compute()` to report.
    """

    def __init__(self, states: Mapping[str, State], ignore_index: int | None) -> None:
        super().__init__({**states, "bad_labels": count()})
        self.ignore_index = ignore_index

    def count_rows(self, *inputs: Tensor) -> int | Tensor:
        kept = not_ignored(inputs[1], self.ignore_index)
        return inputs[1].numel() if kept is None else torch.count_nonzero(kept)


def count(*shape: int) -> State:
    return State(torch.zeros((), dtype=torch.int64).expand(shape))


def total(*shape: int) -> State:
    return State(torch.zeros(shape, dtype=torch.float64))


def retained(dtype: torch.dtype | None = None) -> State:
    """Declare a state that keeps rows, for a metric that no sum can stand for."""
    return State([], dtype=dtype, reduce="concat")
