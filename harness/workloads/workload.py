"""What every workload does on a rank, and the hooks through which a pass is observed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

from torch import Tensor

from ..inputs.batch import Batch, map_leaves
from ..plugins.contract import Metric

Phase = Literal["update", "compute"]


class Observer:
    """Observes a pass. Each epoch is: follow, start and stop of `update`, the same of `compute`, finish."""

    def follow(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Stands between the workload and the metric."""
        return batches

    def start(self, phase: Phase) -> None:
        pass

    def stop(self, phase: Phase) -> None:
        pass

    def finish(self, value: Any) -> None:
        """`value` is what `compute()` gave; without a metric it is None, and there was no such phase."""


class Workload(ABC):
    """One rank's share of a case. All ranks call each method together, since a pass may hold collectives."""

    padded_rows = 0
    """How many of an epoch's last rows on this rank are the sampler's padding."""
    reuses_buffers = False
    """Whether making a batch may overwrite an earlier one."""

    @abstractmethod
    def stream(self) -> Iterable[Batch]:
        """The arguments of each `update()` of an epoch. The work of making them is done while iterating."""

    def rewind(self) -> None:  # noqa: B027 - most workloads have nothing to put back
        """Put back whatever a pass changes, so that the next one does the same work. Never timed."""

    def data_only(self) -> "Workload":
        """The same flow of data without the model."""
        return self

    def run(self, metric: Metric | None, observer: Observer) -> None:
        """One real pass: reset, the updates, compute. Call `rewind` first."""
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
        for batch in batches:
            update(*batch)
        observer.stop("update")
        observer.start("compute")
        value = metric.compute()
        observer.stop("compute")
        observer.finish(value)

    def batches(self) -> list[Batch]:
        """Copies of one epoch's inputs, on the device, made without any metric."""
        self.rewind()
        return [copy_batch(batch) for batch in self.stream()]


def copy_batch(batch: Batch) -> Batch:
    return tuple(map(_copy, batch))


def _copy(part: Any) -> Any:
    # Tensors come first because this runs in timed loops, where walking a tree costs more than the copy.
    return part.detach().clone() if isinstance(part, Tensor) else map_leaves(_copy, part)


def detach(part: Any) -> Any:
    return part.detach() if isinstance(part, Tensor) else map_leaves(detach, part)
