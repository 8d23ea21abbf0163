"""Define what `metricbench history` stores: `history.json`, and the record of each comparison behind it."""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from ..errors import UsageError, file_error
from .manifest import Manifest
from .record import Record
from .run import first_problem
from .writer import replace_file

HISTORY = "history.json"
HISTORY_VERSION = 1

CommitState = Literal["start", "timed", "not timed", "skipped", "not measured", "unusable"]
R = TypeVar("R", bound=Record)


class Ratio(Record):
    """A later commit's time divided by an earlier one's, in the form that `gate.json` gives it."""

    value: float
    interval: tuple[float, float] | None = None


class Place(NamedTuple):
    """Names one of the gate's checks, which has the same name in every comparison."""

    rule: str
    metric: str
    contender: str
    where: str
    what: str

    @property
    def subject(self) -> tuple[str, str]:
        return self.metric, self.contender


class Result(Record):
    """What one of the gate's checks has shown."""

    rule: str
    metric: str
    contender: str
    where: str
    what: str
    outcome: str
    detail: str = ""
    ratio: Ratio | None = None

    @property
    def place(self) -> Place:
        return Place(self.rule, self.metric, self.contender, self.where, self.what)


class Observation(Result):
    """A result, with what the search needs in order to set it beside another commit's."""

    state: str | None = None
    """For a verdict or a count: how it differs from the base's. Empty if it does not, and None if unknown."""
    log_ratio: tuple[float, float, float] | None = None
    """For a time: the mean logarithm of the ratio, its standard error and its degrees of freedom."""
    threshold: float = 0.0
    passes: bool = False
    """Whether this is a timed case in which the later commit passes, so that it could be timed."""


class Comparison(Record):
    """One `check` of a commit against an earlier one."""

    base: str
    commit: str
    full: bool
    """If not, it is a quick one, whose inconclusive timings got no further launches."""
    brief: bool = False
    """Whether its inconclusive timings got only a share of the gate's time budget."""
    only: list[tuple[str, str]] = []
    """For a retiming, the cases and contenders that it timed. It ran no scenario and took no counts."""
    checks: int = 1
    """The number of checks among which its chance of a false alarm was divided."""
    problem: str = ""
    """Why the commit could not be compared, if so."""
    used: list[str] = []
    """The files of the repository that either side used."""
    observations: list[Observation] = []
    passed: bool = False
    notes: list[str] = []

    @property
    def name(self) -> str:
        return comparison_name(self.base, self.commit, full=self.full, retiming=bool(self.only))


class CommitResult(Record):
    commit: str
    date: datetime
    title: str
    state: CommitState
    ratio: Ratio | None = None
    """The ratio of the history's main timing to the start's."""
    reason: str = ""
    """Why it has no ratio."""
    timings: list[Result] = []
    """Each of its timings against the start's, with a 95% interval of its own."""


class Change(Record):
    """A difference between two commits, in one implementation of one metric."""

    commit: str
    base: str
    metric: str
    contender: str
    outcome: str
    ratio: Ratio | None = None
    """For a change of time, the ratio of the check that changed most."""
    suspects: list[str] = []
    """`commit`, after those since `base` that changed a used file. The change lies in these."""
    checks: list[Result] = []
    """The checks that show it, the largest change first."""
    folder: str = ""
    """Where the runs of the comparison are, relative to `history.json`."""


class CommitHistory(Record):
    format_version: int = HISTORY_VERSION
    state: Literal["running", "finished", "interrupted"]
    base: str
    commit: str
    """With `base`, the range that was last asked for. `passed` is about these two."""
    passed: bool | None = None
    caveat: str = ""
    """Why `passed` is None, or why a pass proves little."""
    steps: list[Change] = []
    drifts: list[Change] = []
    unsettled: list[Change] = []
    """What would be a step if its timing had not stayed inconclusive."""
    notes: list[str] = []
    timing: Result | None = None
    """The main timing, with its ratio at the last commit that has one."""
    commits: list[CommitResult]
    setup: Manifest
    """The config, the machine and the start's cases, which `--resume` requires to be as they were."""


def comparison_name(base: str, commit: str, *, full: bool, retiming: bool) -> str:
    kind = "-retimed" if retiming else "" if full else "-quick"
    return f"checks/{base[:12]}-{commit[:12]}{kind}"


def save(record: Record, file: Path) -> None:
    replace_file(file, json.dumps(record.as_stored().model_dump(mode="json"), indent=1) + "\n")


def load_history(folder: Path) -> CommitHistory:
    return read(folder / HISTORY, CommitHistory)


def read(file: Path, kind: type[R]) -> R:
    try:
        content = json.loads(file.read_bytes())
        version = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(version, int) or version <= HISTORY_VERSION:
            return kind.model_validate(content)
    except OSError as error:
        raise file_error(file, "cannot be read", error) from None
    except ValueError as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{file}: is damaged: {problem}") from None
    raise UsageError(
        f"{file}: was written by a newer metricbench (format {version}). Upgrade metricbench to open it."
    )
