"""Whether an implementation was right in one scenario or timed case, and what was seen if not."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from .record import Record

Status = Literal["pass", "wrong", "hang", "crash", "error", "skipped"]
FAILURES = ("wrong", "hang", "crash", "error")

# The causes of a failure for which no single implementation is at fault.
WORKLOAD, SHARED_LAUNCH, REFERENCE = "workload", "shared-launch", "reference"

_MOST_ELEMENTS = 32


class RankState(Record):
    """Where one rank stood when its job failed."""

    rank: int
    state: Literal["returned", "raised", "died", "blocked", "running"]
    """`blocked` is waiting in a collective; `running` is anything else that had not ended."""
    note: str = ""
    """The step that the rank had last announced, such as `compute()`."""
    collective: str | None = None
    stack: str = ""
    """The Python stack, or the traceback if it raised."""
    exception: str | None = None
    exception_types: tuple[str, ...] = Field((), exclude=True)
    """The classes of the exception and of its causes, with their bases. Not stored."""
    signal: str | None = None
    exit_code: int | None = None
    log: str = ""
    """The end of its output."""


class Verdict(Record):
    metric: str
    impl: str
    sync: str | None = None
    contender: str
    world_size: int
    scenario: str
    """For a timed case, the workload."""
    case: str | None = None
    """The timed case, or None for a scenario."""
    status: Status
    reason: str = ""
    """One line; empty only for a pass."""
    allowed: bool = False
    """A failure that `allow_failures` lists."""
    error: float | None = None
    """The largest relative error over all ranks and computes, recorded for a pass too."""
    rank_values: list[Any] = []
    expected: Any = None
    distributed: bool | None = None
    """Whether the fault vanishes in one process on the same rows; None if that was not tried."""
    first_rank: int | None = None
    ranks: list[RankState] = []
    reproducer: str | None = None
    """Relative to the run's folder."""
    cause: str | None = None
    """Equal for the failures of an implementation that have one cause."""
    unpadded: Any = None
    """With sampler padding: the true value, on the dataset without the repeated rows."""
    padding_error: float | None = None
    """The relative distance of `expected` from `unpadded`."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.metric, self.contender, self.world_size, self.scenario, self.case

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


def plain(value: Any) -> Any:
    """A computed value as JSON: numbers, lists and dictionaries, or a short text if it is large."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _MOST_ELEMENTS:
            start = np.array2string(np.ravel(value), threshold=6, precision=6, separator=", ")
            return f"{start} of shape {value.shape}"
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, int | float) else str(value)[:500]
