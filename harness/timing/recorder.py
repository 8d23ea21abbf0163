"""Copies the batches that a metric is given, for the reference, and notices if the originals change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..inputs.batch import Batch, arguments, count_bytes, count_rows, leaves
from ..inputs.tensors import identical
from ..store.epochs import EpochSize
from ..store.shapes import InputShape
from ..workloads.fixed import FixedBatches
from ..workloads.one_hot import OneHotBatches
from ..workloads.workload import Workload, copy_batch, detach_batch
from .pauses import PauseClock, pause_clock
from .shapes import Seen, as_ranges, first_input

Note = Callable[[str], None]


class InputRecorder(ABC):
    inputs: list[Batch]
    """Copies of the last epoch's batches, as they were before the metric saw them."""

    @abstractmethod
    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Begin an epoch."""

    @abstractmethod
    def spare(self) -> Batch | None:
        """Return a batch for an update whose result is thrown away."""

    @abstractmethod
    def changed(self) -> tuple[int, int] | None:
        """Return the index of the first batch that differs from its copy, and that of the argument."""

    def take_seconds(self) -> float:
        """Return the time spent on copying while the batches were iterated, since the last call."""
        return 0.0

    def input_bytes(self) -> int:
        """Count the bytes that the metric was given in the last epoch."""
        return count_bytes(self.inputs)

    def input_shapes(self) -> list[InputShape]:
        """Describe the batches that the metric was given in the last epoch."""
        return as_ranges(map(first_input, self.inputs))

    def epoch_size(self) -> EpochSize:
        """Count the batches and the rows that the metric was given in the last epoch."""
        rows = list(map(count_rows, self.inputs))
        return EpochSize(
            batches=(len(rows), len(rows)), rows=None if None in rows else sum(filter(None, rows))
        )

    def updates_done(self) -> None:  # noqa: B027 - only reused buffers need it
        """Do untimed work after the updates and before the compute."""


class FixedRecorder(InputRecorder):
    """Copies a fixed workload's batches once, so that the timed loop runs over the workload's own list."""

    def __init__(self, workload: FixedBatches) -> None:
        self._schedule = workload.schedule
        self._pool = workload.pool
        self._first_uses: dict[int, int] = {}
        for position, index in enumerate(workload.order):
            self._first_uses.setdefault(index, position)
        copies = {index: copy_batch(workload.pool[index]) for index in self._first_uses}
        self.inputs = [copies[index] for index in workload.order]

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        return batches

    def spare(self) -> Batch | None:
        return detach_batch(self._pool[next(iter(self._first_uses))]) if self._first_uses else None

    def changed(self) -> tuple[int, int] | None:
        positions = list(self._first_uses.values())
        change = _first_change(
            [self._schedule[at] for at in positions], [self.inputs[at] for at in positions]
        )
        return change and (positions[change[0]], change[1])


class LiveRecorder(InputRecorder):
    """Copies each batch as it is made, and measures how long that takes."""

    def __init__(self, note: Note, clock: PauseClock | None = None) -> None:
        self._note = note
        self._clock = clock or PauseClock()
        self._given: list[Batch] = []
        self.inputs = []

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        self._given, self.inputs = [], []
        return self._record(batches)

    def _record(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        note, pause, resume = self._note, self._clock.pause, self._clock.resume
        note("the workload")
        for batch in batches:
            pause()
            self.inputs.append(tuple(map(Tensor.clone, arguments(batch))))
            self._given.append(batch)
            note("update()")
            resume()
            yield batch
            note("the workload")

    def take_seconds(self) -> float:
        return self._clock.take()

    def spare(self) -> Batch | None:
        return copy_batch(self.inputs[0]) if self.inputs else None

    def changed(self) -> tuple[int, int] | None:
        return _first_change(self._given, self.inputs)


class ReusedRecorder(LiveRecorder):
    """Records a workload that may overwrite a batch to make the next, which must not count as a change.

    A second copy, taken as `update()` returns, shows what the update did; comparing there and then would
    stall a GPU. A third, taken once the workload has stopped writing, shows what `compute()` did.
    """

    def __init__(self, note: Note, clock: PauseClock | None = None) -> None:
        super().__init__(note, clock)
        self._after_update: list[Batch] = []
        self._before_compute: list[Batch] = []

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        self._after_update, self._before_compute = [], []
        return super().follow(batches)

    def _record(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        pause, resume = self._clock.pause, self._clock.resume
        self._note("the workload")
        for batch in batches:
            pause()
            self.inputs.append(copy_batch(batch))
            self._note("update()")
            resume()
            yield batch
            pause()
            self._after_update.append(copy_batch(batch))
            # Detached, or each step's autograd graph would stay alive to the end of the pass.
            self._given.append(detach_batch(batch))
            self._note("the workload")
            resume()

    def updates_done(self) -> None:
        self._before_compute = [copy_batch(batch) for batch in self._given]

    def changed(self) -> tuple[int, int] | None:
        return _first_change(self._after_update, self.inputs) or _first_change(
            self._given, self._before_compute
        )


class LabelRecorder(InputRecorder):
    """Keeps the predicted labels in place of their one-hot scores, which it checks after each update.

    Writing and checking the scores is the harness's work, and is taken out of the span.
    """

    def __init__(self, workload: OneHotBatches, note: Note, clock: PauseClock) -> None:
        self._workload, self._note, self._clock = workload, note, clock
        self._intact: list[Tensor] = []
        self._bytes = 0
        self._seen: set[Seen | None] = set()
        self.inputs = [copy_batch(batch) for batch in workload.labels]

    def follow(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        self._clock.pause()
        self._intact, self._bytes = [], 0
        for index, batch in enumerate(batches):
            self._note("update()")
            self._clock.resume()
            yield batch
            self._clock.pause()
            self._intact.append(_is_one_hot(arguments(batch)[0], self._workload.labels[index][0]))
            self._seen.add(first_input(batch))
            self._bytes += count_bytes(batch)
        self._clock.resume()

    def take_seconds(self) -> float:
        return self._clock.take()

    def input_bytes(self) -> int:
        return self._bytes

    def input_shapes(self) -> list[InputShape]:
        return as_ranges(self._seen)

    def spare(self) -> Batch | None:
        return next(self._workload.stream(), None)

    def changed(self) -> tuple[int, int] | None:
        scores = next(((index, 0) for index, intact in enumerate(self._intact) if not intact), None)
        return scores or _first_change(self._workload.labels, self.inputs)


def _is_one_hot(scores: Tensor, labels: Tensor) -> Tensor:
    """Answer with a tensor, since reading the answer now would stall a GPU."""
    if scores.ndim != 2 or len(scores) != len(labels):
        return torch.tensor(False)
    bits = scores.detach().view(torch.int32)
    filled = int(np.count_nonzero(bits.numpy())) if bits.is_cpu else torch.count_nonzero(bits)
    return (scores.detach().gather(1, labels[:, None]) == 1).all() & (filled == len(labels))


def recorder_for(workload: Workload, note: Note, device: torch.device) -> InputRecorder:
    if isinstance(workload, FixedBatches):
        return FixedRecorder(workload)
    clock = pause_clock(device)
    if isinstance(workload, OneHotBatches):
        return LabelRecorder(workload, note, clock)
    return ReusedRecorder(note, clock) if workload.reuses_buffers else LiveRecorder(note, clock)


def _first_change(batches: Sequence[Batch], copies: Sequence[Batch]) -> tuple[int, int] | None:
    for index, (batch, copy) in enumerate(zip(batches, copies, strict=False)):
        for argument, parts in enumerate(zip(arguments(batch), arguments(copy), strict=True)):
            now, before = map(leaves, parts)
            if len(now) != len(before) or not all(map(identical, now, before)):
                return index, argument
    return None
