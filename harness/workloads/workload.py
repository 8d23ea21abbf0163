"""The base classes of workloads and of their observers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Literal

from torch import Tensor

from ..inputs.batch import Batch, call, map_arguments, map_leaves
from ..plugins.contract import Metric

Phase = Literal["update", "compute"]


class Observer:
    """Follows a pass. An epoch calls `follow`, then `start` and `stop` for each phase, then `finish`."""

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Return the batches for the metric. An observer may wrap them to see each as it is made."""
        return batches

    def start(self, phase: Phase) -> None:
        pass

    def stop(self, phase: Phase) -> None:
        pass

    def finish(self, value: Any) -> None:
        """Take what `compute()` gave. In a pass without a metric that is None, and no compute was started."""


class Workload(ABC):
    """One rank's share of a case. All ranks call each method together, since a pass may hold collectives."""

    padded_rows = 0
    """How many of an epoch's last rows on this rank are the sampler's padding."""
    reuses_buffers = False
    """Whether making a batch may overwrite an earlier one."""

    @abstractmethod
    def stream(self) -> Iterable[Batch]:
        """Yield the batches of one epoch. The work of making them is done while iterating."""

    def padding(self, epoch: Sequence[Batch]) -> int:
        """Count the last rows of the epoch that has just been made that are the sampler's padding."""
        return self.padded_rows

    def rewind(self) -> None:  # noqa: B027 - most workloads have nothing to put back
        """Put back whatever a pass changes, so that the next one does the same work. Never timed."""

    def data_only(self) -> "Workload":
        """Return a workload that loads the same data but runs no model."""
        return self

    def run(self, metric: Metric | None, observer: Observer) -> None:
        """Make one pass: reset, update with each batch, and compute. Call `rewind` first."""
        batches = observer.follow(self.stream())
        if metric is None:
            observer.start("update")
            for _ in batches:
                pass
            observer.stop("update")
            observer.finish(None)
            return
        metric.reset()
        update = metric.update
        observer.start("update")
        self.feed(update, batches)
        observer.stop("update")
        observer.start("compute")
        value = metric.compute()
        observer.stop("compute")
        observer.finish(value)

    def feed(self, update: Callable[..., object], batches: Iterable[Batch]) -> None:
        """Make the updates. This is the timed loop, so it looks for keywords only in a subclass."""
        for batch in batches:
            update(*batch)

    def batches(self) -> list[Batch]:
        """Return copies of one epoch's batches, on the device, without running any metric."""
        self.rewind()
        return [copy_batch(batch) for batch in self.stream()]


class KeywordFeeding(Workload):
    """A workload whose batches may be dictionaries of keyword arguments."""

    def feed(self, update: Callable[..., object], batches: Iterable[Batch]) -> None:
        for batch in batches:
            call(update, batch)


def copy_batch(batch: Batch) -> Batch:
    return map_arguments(_copy, batch)


def _copy(part: Any) -> Any:
    # Tensors come first because this runs in timed loops, where walking a tree costs more than the copy.
    if isinstance(part, Tensor):
        return part.detach().clone()
    return map_leaves(lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else copy(leaf), part)


def detach_batch(batch: Batch) -> Batch:
    """Return new tensor objects on the same memory, without an autograd graph."""
    return map_arguments(_detach, batch)


def _detach(part: Any) -> Any:
    if isinstance(part, Tensor):
        return part.detach()
    return map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, part)
