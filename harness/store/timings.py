"""Define the record of raw timing samples."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from .epochs import EpochSize
from .record import Record
from .shapes import InputShape

Spans = list[Annotated[float, Field(ge=0, allow_inf_nan=False)]]

THE_WORKLOAD = "the workload"


class GpuState(Record):
    """What NVML showed of one rank's card after the rounds of a launch. None means that it did not tell."""

    rank: int
    sm_mhz: tuple[int, int] | None = None
    """The lowest and the highest clock of its multiprocessors."""
    memory_mhz: tuple[int, int] | None = None
    throttled_by: list[str] = []
    other_processes: int | None = None
    """The most processes, beyond metricbench's own, that had a context on it."""


class Timings(Record):
    """The rounds of one contender in one launch. Times are the slowest rank's, in seconds."""

    case: str
    contender: str
    launch: int
    updates: int
    """The number of updates in one round."""
    input_bytes: int | None = None
    """The mean size of one update's inputs on one rank."""
    input_shapes: list[InputShape] = []
    """What the updates were given, on all ranks. Older runs did not record it."""
    epoch: EpochSize | None = None
    """How much the metric was given before each `compute()`. Version 0.1 did not record it."""
    positions: list[int]
    """The contender's place in each round's order."""
    update: Spans
    """For each round, the time of all its updates together."""
    compute: Spans
    """For each round, the time of `compute()`. It is empty for a contender that computes nothing."""
    device_update: Spans = []
    """The same times, measured by CUDA events."""
    device_compute: Spans = []
    reset: Spans = []
    """The time of the `reset()` before each round, which counts towards no phase."""
    process_group: bool = True
    """Whether the ranks had a process group. In runs that lack this field, a single rank had one too."""
    group_needed_by: list[str] = []
    """Why a single rank had one: the contenders that fail without it, or `THE_WORKLOAD`."""
    includes_copies: bool = True
    """Whether a loop's `update` includes the harness's copying of the inputs. In older runs it does."""
    gpus: list[GpuState] = []

    @model_validator(mode="after")
    def _check_rounds(self) -> Self:
        optional = filter(None, (self.compute, self.device_update, self.device_compute, self.reset))
        if any(len(times) != len(self.positions) for times in (self.update, *optional)):
            raise ValueError("its lists hold different numbers of rounds")
        return self

    @property
    def key(self) -> tuple[object, ...]:
        return self.case, self.contender, self.launch
