"""Holds one state in Python numbers. There is a class for each way in which a batch adds to a state."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..metrics.base import SparseCounts
from ..state.declaration import Merge
from ..state.storage import RaggedState, check_row_shape


class PythonState(Protocol):
    def add(self, increment: Any, /) -> None: ...

    def publish(self) -> None:
        """Write the value to the state's tensor."""


class ScalarSum:
    def __init__(self, view: Tensor) -> None:
        self.view = view
        self.value: Any = view.tolist()

    def add(self, increment: Tensor) -> None:
        self.value += increment.item()

    def publish(self) -> None:
        self.view.fill_(self.value)


class ScalarMax(ScalarSum):
    def add(self, increment: Tensor) -> None:
        candidate = increment.item()
        # A NaN stays for good, since nothing compares greater.
        if candidate > self.value or candidate != candidate:
            self.value = candidate


class VectorSum(ScalarSum):
    def add(self, increment: Tensor) -> None:
        self.value = [held + more for held, more in zip(self.value, increment.tolist(), strict=True)]

    def publish(self) -> None:
        self.view.copy_(self.view.new_tensor(self.value))


class MergedVector(VectorSum):
    def __init__(self, view: Tensor, merge: Merge) -> None:
        super().__init__(view)
        self.merge = merge

    def add(self, increment: Tensor) -> None:
        self.value = self.merge(self.view.new_tensor(self.value), increment.cpu()).tolist()


class CountDict:
    """Keeps only the counts that a batch has touched: a confusion matrix of 1000 classes has a million."""

    def __init__(self, view: Tensor) -> None:
        self.view = view
        self.value: dict[int, int] = {}

    def add(self, increment: SparseCounts) -> None:
        counts = self.value
        for place, amount in zip(increment.places.tolist(), increment.amounts.tolist(), strict=True):
            counts[place] = counts.get(place, 0) + amount

    def publish(self) -> None:
        self.view.view(-1).numpy()[list(self.value)] = list(self.value.values())


class RowList:
    def __init__(self, ragged: RaggedState) -> None:
        self.ragged = ragged
        self.value: list[Any] = []
        # The dtype starts as bool, which promotes to any other.
        self.dtype, self.shape = torch.bool, torch.Size()

    def check(self, rows: Tensor) -> None:
        self.ragged.check(rows)
        if self.value:
            check_row_shape(self.ragged.name, rows, self.shape)

    def add(self, rows: Tensor) -> None:
        self.value += rows.tolist()
        self.dtype, self.shape = torch.promote_types(self.dtype, rows.dtype), rows.shape[1:]

    def keep(self, places: Iterable[int]) -> None:
        self.value = [self.value[place] for place in places]

    def tensor(self) -> Tensor:
        # NumPy reads a long list several times as fast as torch does.
        return torch.from_numpy(np.array(self.value)).to(self.dtype).view(len(self.value), *self.shape)

    def publish(self) -> None:
        self.ragged.replace(self.tensor())
