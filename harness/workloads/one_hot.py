"""Feeds saved predicted labels as one-hot scores, when the scores of all rows are too large to hold."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from .workload import Workload


class OneHotBatches(Workload):
    """Writes each batch's scores as it is needed, into memory that the metric no longer refers to."""

    reuses_buffers = True

    def __init__(self, labels: list[tuple[Tensor, Tensor]], classes: int, padded_rows: int) -> None:
        self.labels = labels
        """The predicted and the true classes of each batch. No batch is longer than the first."""
        self.padded_rows = padded_rows
        self._classes = classes
        self._buffers: list[_Buffer] = []

    def stream(self) -> Iterator[tuple[Tensor, Tensor]]:
        for predicted, target in self.labels:
            yield self._free_buffer().write(predicted), target.detach()

    def _free_buffer(self) -> "_Buffer":
        free = next((buffer for buffer in self._buffers if not buffer.in_use), None)
        if free is None:
            self._buffers.append(free := _Buffer(self.labels[0][0], self._classes))
        return free


class _Buffer:
    """Holds the scores of one batch. Moving the ones is far quicker than filling new memory with zeros."""

    def __init__(self, longest: Tensor, classes: int) -> None:
        self._scores = torch.zeros(len(longest), classes, dtype=torch.float32, device=longest.device)
        self._ones = longest[:0, None]
        self._handed_out: StorageWeakRef | None = None

    @property
    def in_use(self) -> bool:
        """Whether any tensor or array still refers to the scores, as one that a metric has kept does."""
        return self._handed_out is not None and not self._handed_out.expired()

    def write(self, predicted: Tensor) -> Tensor:
        self._scores.scatter_(1, self._ones, 0.0)
        self._ones = predicted[:, None]
        self._scores.scatter_(1, self._ones, 1.0)
        # A slice is a storage of its own over the same memory, and lives only as long as its tensors do.
        storage = self._scores.untyped_storage()[:]
        self._handed_out = StorageWeakRef(storage)
        return self._scores.new_empty(0).set_(storage).view_as(self._scores)[: len(predicted)]
