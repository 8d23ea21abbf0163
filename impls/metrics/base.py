"""The base class of statistics, and the kinds of state that they declare."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState, State
from ..state.storage import Storage
from .inputs import by_position, column, count_true, not_ignored, same_rows

Average = Literal["macro", "micro", "weighted", "none"]
MergeStates = Callable[[Storage], MergedState]
"""Merges some states over the ranks, which must all call it."""


class SparseCounts(NamedTuple):
    """Amounts to add at places of a flattened state, where a dense increment would be nearly all zeros."""

    places: Tensor
    amounts: Tensor


class Kernel(NamedTuple):
    """Names a statistic in the C++ of kernels/, which takes its states in the order that Python declares."""

    name: str
    family: Literal["classes", "pairs", "probabilities", "binary", "windows"]
    """What it reads: class scores and labels, two sets of values, probabilities, 0/1 labels, or images."""
    shapes: Literal["columns", "matrices", "same", "classes", "tokens", "images"] = "columns"
    """Its inputs are (N,), (N, C), of any one shape, (N, C, ...) or (N, ...), (..., V), or (N, C, H, W)."""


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
    computed_by = ""
    """The library that does its work, if that is not torch."""
    result_keys: Sequence[str] = ()
    """The keys of its result, if it keeps rows and the result is a dictionary of numbers."""

    measure: Callable[..., tuple[Any, ...]]
    """Take checked inputs of at least one row, and return an increment for each declared state, in order.

    It stays on the inputs' device and never waits for it: no `.item()`, `bincount` or boolean index.
    """
    summarise: Callable[..., MergedState] | None = None
    """A statistic that keeps rows may define this, so that ranks need not send them. It takes each ragged
    state's chunks, the other states, and a `MergeStates`, and returns the states that the formula reads."""
    shape_input = staticmethod(column)
    """Take an input's name and tensor, and return the tensor in the shape that `measure` reads."""

    def __init__(self, states: Mapping[str, State]) -> None:
        self.measured = tuple(states)
        self.states = {**states, "rows": count()}

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        """Return the inputs, detached and in the shapes that `measure` reads, or raise `UsageError`."""
        return same_rows(self.columns, inputs, self.shape_input)

    def is_empty(self, first: Any) -> bool:
        """Tell from the first of the checked inputs whether there is nothing to measure."""
        return not first.numel()

    def count_rows(self, *inputs: Tensor) -> int | Tensor:
        """Return what checked inputs add to the state `rows`."""
        return inputs[0].shape[0]

    def in_order(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Turn the positional and keyword arguments of `update()` into positional ones."""
        rest = self.columns[len(inputs) :]
        if named.keys() != set(rest):
            raise UsageError(
                f"update() takes ({', '.join(self.columns)}), "
                f"but got {len(inputs)} by position and {list(named)} by keyword"
            )
        return (*inputs, *(named[name] for name in rest))


class ListStatistic(Statistic):
    """A statistic whose inputs are lists with one item a row. Its increments may also be Python numbers."""

    def check(self, *inputs: Any) -> tuple[Any, ...]:
        first, *others = lists = tuple(map(self.check_rows, self.columns, by_position(self.columns, inputs)))
        for name, rows in zip(self.columns[1:], others, strict=True):
            if len(rows) != len(first):
                raise UsageError(
                    f"update(): {self.columns[0]} has {len(first)} rows but {name} has {len(rows)}. "
                    "Give both the same number of rows."
                )
        return lists

    def check_rows(self, name: str, rows: Any) -> list[Any]:
        """Return an input as a list, or raise `UsageError`. A subclass checks the items too."""
        if not isinstance(rows, list | tuple):
            raise UsageError(
                f"update(): {name} must be a list with one item for each row, not a {type(rows).__name__}."
            )
        return rows if isinstance(rows, list) else list(rows)

    def is_empty(self, first: Any) -> bool:
        return not first

    def count_rows(self, *inputs: Any) -> int:
        return len(inputs[0])


class Labelled(Statistic):
    """A statistic of predictions and labels, in which every label is a row unless it is `ignore_index`.

    Bad labels are counted, for `compute()` to report.
    """

    def __init__(self, states: Mapping[str, State], ignore_index: int | None) -> None:
        super().__init__({**states, "bad_labels": count()})
        self.ignore_index = ignore_index

    def count_rows(self, *inputs: Tensor) -> int | Tensor:
        kept = not_ignored(inputs[1], self.ignore_index)
        return inputs[1].numel() if kept is None else count_true(kept)


def count(*shape: int) -> State:
    return State(torch.zeros((), dtype=torch.int64).expand(shape))


def total(*shape: int) -> State:
    return State(torch.zeros(shape, dtype=torch.float64))


def retained(dtype: torch.dtype | None = None) -> State:
    """Declare a state that keeps rows, for a metric that no sum can stand for."""
    return State([], dtype=dtype, reduce="concat")
