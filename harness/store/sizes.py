"""Find how much data each case of a run was timed on, from its samples or else from its settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from .case import Case
from .epochs import EpochSize
from .shapes import InputShape, merge_shapes
from .timings import Timings

DRAWN_TO_ORDER = (
    "metric-only",
    "eval-loop",
    "train-loop",
    "ignite-engine",
    "segmentation-loop",
    "language-loop",
)
"""The workloads whose data has exactly the sizes that the settings ask for. A user's workload may not."""


@dataclass(frozen=True)
class CaseSize:
    shapes: Sequence[InputShape] = ()
    """The shapes that the metric was seen to get. Runs of format 1 have none, nor has an untimed case."""
    epoch: EpochSize | None = None
    epochs: int = 1
    """The epochs in a round."""

    @property
    def total_rows(self) -> int | None:
        return self.epoch.rows if self.epoch else None


def case_size(case: Case, timings: Sequence[Timings] = ()) -> CaseSize:
    """Describe the case's data. `timings` are its own, and are believed over its settings."""
    shapes = merge_shapes(shape for one in timings for shape in one.input_shapes)
    updates = max((one.updates for one in timings), default=0)
    if counted := [one.epoch for one in timings if one.epoch]:
        epoch = EpochSize.of_repeats(counted)
    elif case.workload in DRAWN_TO_ORDER and case.batches and case.batch_size:
        rows = case.total_rows or case.world_size * case.batches * case.batch_size
        epoch = EpochSize(batches=(case.batches, case.batches), rows=rows)
    elif updates:  # Version 0.1 stored only the number of updates on the busiest rank.
        epoch = EpochSize(batches=(updates if case.world_size == 1 else 0, updates))
    else:
        return CaseSize(shapes)
    return CaseSize(shapes, epoch, max(1, updates // max(1, epoch.batches[1])))
