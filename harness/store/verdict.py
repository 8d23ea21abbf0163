"""Define the verdict: whether an implementation was right in one scenario or case, and what was seen."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from .case import OracleName
from .record import Record

Status = Literal["pass", "wrong", "hang", "crash", "error", "skipped"]
FAILURES = ("wrong", "hang", "crash", "error")

WORKLOAD, SHARED_LAUNCH, REFERENCE = "workload", "shared-launch", "reference"
SHARED_CAUSES = {WORKLOAD: "the workload", SHARED_LAUNCH: "the shared launch", REFERENCE: "the reference"}
"""The causes of failure for which no single implementation is at fault, each with its name in reports."""

JudgedBy = Literal["recording", "rerun"]
NOT_JUDGED = "not-judged"
"""Stands beside the causes in an audit's `--allow`."""

THE_BASE = "the base"
"""Stands in `Verdict.disagrees_with` for the same contender on the other side of a check."""

PREDICTED = "predicted without a GPU"
"""Opens the reason of a verdict for which a fake CUDA device stood in."""

MOST_ELEMENTS = 32
"""A larger array is stored abridged, as a text."""
_LONGEST_TEXT = 500


class RankState(Record):
    """What one rank was doing when its job failed."""

    rank: int
    state: Literal["returned", "raised", "died", "blocked", "running"]
    """`blocked` means waiting in a collective; `running` means that it had not ended for another reason."""
    note: str = ""
    """The step that the rank had last announced, such as `compute()`."""
    collective: str | None = None
    stack: str = ""
    """The Python stack, or the traceback if it raised."""
    exception: str | None = None
    exception_types: tuple[str, ...] = Field((), exclude=True)
    """The classes of the exception and of its causes, with their bases. They are not stored."""
    signal: str | None = None
    exit_code: int | None = None
    log: str = ""
    """The last part of the rank's output."""


class Verdict(Record):
    metric: str
    impl: str
    sync: str | None = None
    contender: str
    world_size: int
    scenario: str
    """The scenario's name or, for a timed case, the workload's."""
    case: str | None = None
    """The timed case, or None for a scenario."""
    status: Status
    reason: str = ""
    """The reason for the status, in one line. Only a pass has none."""
    oracle: OracleName = "reference"
    """What the value was compared with. `one-process` shows consistency, and not a definition."""
    random: bool = False
    """Whether the whole result is random, so that no value was compared."""
    left_out: list[str] = []
    """The result's entries that were not compared: they change between runs, or are not numbers or text."""
    disagrees_with: list[str] = []
    """In a timed case with no reference: the contenders, or the base of a check, whose value is another."""
    allowed: bool = False
    """Whether this is a failure that `allow_failures`, or an audit's `--allow`, lists."""
    error: float | None = None
    """The largest relative error over all ranks and computes, recorded for a pass too."""
    rank_values: list[Any] = []
    expected: Any = None
    elements: dict[str, Any] = {}
    """In a timed case: the elements of the value's abridged arrays that differ most from another value's."""
    expected_elements: dict[str, Any] = {}
    """The same elements of the reference's value."""
    other_definition: str | None = None
    """In a timed case: the definition that a wrong value follows, such as `border="reflect"`."""
    definition: str | None = None
    """In a timed case that accepts several definitions: the one that the value was compared with."""
    distributed: bool | None = None
    """Whether the fault vanishes in one process on the same rows; None if that was not tried."""
    first_rank: int | None = None
    ranks: list[RankState] = []
    reproducer: str | None = None
    """The path of a script that reproduces the failure, relative to the run's folder."""
    cause: str | None = None
    """A key that is equal for those failures of an implementation that have the same cause."""
    inherited: str | None = None
    """The library's base class that the fault comes from, if it is not the implementation's own."""
    remedy: str | None = None
    unpadded: Any = None
    """The true value without the rows that sampler padding repeats, if there was padding."""
    padding_error: float | None = None
    """The relative distance of `expected` from `unpadded`."""
    repeated_rows: int | None = None
    """How many of a workload's rows are a sampler's padding or copies of other rows, if that is known."""
    compute: int | None = None
    """In an audit: which of the metric's results this is, counted from 1."""
    merge_checked: bool = False
    """In an audit: whether a value that is not judged does agree with one process on the rows that it got."""

    other_causes: list[str] = []
    """In an audit: the further faults of a value that has several."""
    line: str | None = None
    """In an audit, for a number that the script reported: the line that it printed, or what it logged."""
    judged_by: JudgedBy | None = None
    """What such a number was judged by. After a rerun, `expected` is another run's value."""
    computed_by: str | None = None
    """The metric whose `compute()` gave such a number, if one did."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.metric, self.contender, self.world_size, self.scenario, self.case, self.compute

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


def left_unjudged(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """List the reported numbers that an audit did not judge or, if none was reported, the computed values."""
    deciding = [one for one in verdicts if one.line] or verdicts
    return [one for one in deciding if one.status == "skipped"]


def plain(value: Any) -> Any:
    """Convert a computed value to JSON's numbers, lists and dictionaries, or a large one to a short text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if value.size > MOST_ELEMENTS:
            start = np.array2string(np.ravel(value), threshold=6, precision=6, separator=", ")
            return f"{start} of shape {value.shape}"
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, int | float) else str(value)[:_LONGEST_TEXT]


def is_abridged(part: Any) -> bool:
    """Tell whether `plain` has made this text of a large array, or may have cut it short."""
    if not isinstance(part, str):
        return False
    return len(part) >= _LONGEST_TEXT or bool(re.fullmatch(r"(?s)\[.*\] of shape \([\d, ]+\)", part))


def element_name(path: Sequence[Any], index: Sequence[int]) -> str:
    """Name a part of a value by its keys and its index, as in `scores/f1[2]`. A lone number has no name."""
    return "/".join(map(str, path)) + (str(list(index)) if index else "")
