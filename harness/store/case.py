"""Describe what is measured: the cases that are timed, and the subjects that go through the scenarios."""

import re
import shlex
from hashlib import sha256
from typing import Any, Literal

from .record import Record

Role = Literal["metric", "no-metric", "data-only", "plain-read", "plain-sort"]
OracleName = Literal["reference", "one-process"]

YOURS = " (yours)"
"""Follows the name of a user's implementation or workload in records, if a shipped one has that name too."""


class MetricSpec(Record):
    name: str
    """The name of the metric's definition."""
    label: str
    """The name under which records and reports show it."""
    params: dict[str, Any] = {}
    """The parameters that the config gave, without defaults."""


class Contender(Record):
    """One entry in a case's comparison: an implementation with a sync strategy, or a baseline loop."""

    label: str
    """The implementation's name, with the strategy where several compete, and `YOURS`. Unique in a case."""
    impl: str
    sync: str | None = None
    tolerance: float | None = None
    """The relative error that an approximation has declared."""
    role: Role = "metric"
    """A role other than `metric` computes no value: it is timed for scale, but not verified or ranked."""
    replaces_shipped: bool = False
    """Whether it is a user's implementation that has the name of a shipped one."""
    variant_of: tuple[str, ...] = ()
    """The implementations whose code it runs on this device, in the order in which it tries them."""
    registered_in: str | None = None
    """For a user's implementation, the module to import in order to register it."""
    usage: str | None = None
    """The expression that builds it in a user's program, if it declares one."""

    @property
    def name(self) -> str:
        """The implementation's name, with `YOURS` if a shipped one has that name too."""
        return self.impl + YOURS if self.replaces_shipped else self.impl

    @property
    def names_sync(self) -> bool:
        """Whether the label names a sync strategy, since one was asked for."""
        return self.label.removesuffix(YOURS) != self.impl.removesuffix(YOURS)


class Subject(Record):
    """One implementation of one metric on one device, to be verified in the scenarios."""

    metric: MetricSpec
    contender: Contender
    device: str


class Case(Record):
    """A metric at one combination of the axes. An axis that does not apply to the case is None."""

    id: str
    """The id depends on the axes alone, so it names the same case in every run. It is a safe file name."""
    study: str = ""
    metric: MetricSpec
    device: str
    workload: str
    world_size: int
    threads: int = 1
    batch_size: int | None = None
    total_rows: int | None = None
    """The rows of an epoch on all ranks together, if they were asked for. `batches` follows from them."""
    row_name: str = "row"
    """What titles call one row, such as "image"."""
    item_name: str = ""
    """What `shape` counts in a row that is a sequence, such as "word"."""
    num_classes: int | None = None
    shape: str | None = None
    """The pixels or tokens in a row, such as "512x1024"."""
    classes_last: bool = False
    """Whether the classes follow those dimensions in the scores, as a vocabulary does."""
    dtype: str | None = None
    model: str | None = None
    autocast: bool | None = None
    loader: bool | None = None
    padding: bool | None = None
    batches: int | None = None
    distinct_batches: int | None = None
    """With `total_rows`, None means that all differ. A repeated batch would have more ties than real data."""
    cold_cache: bool | None = None
    forward: bool | None = None
    """Whether each batch goes through `forward()`, in place of `update()`."""
    predictions: str | None = None
    chosen_columns: str | None = None
    """The columns of `predictions` that the user named, quoted as in a shell: `preds=p 'target=my label'`."""
    file_rows: int | None = None
    """How many rows `predictions` holds. Older runs did not store that."""
    oracle: OracleName = "reference"
    contenders: tuple[Contender, ...]
    baseline: str | None = None
    """The baseline that was asked for. If it is missing or wrong, the first correct contender is used."""
    launches: int = 5
    budget_seconds: float = 0.0
    """The time that `run` may spend on further launches, while a comparison is undecided."""
    rounds: int = 10
    min_effect: float = 0.03
    seed: int = 0

    @property
    def params(self) -> dict[str, Any]:
        """The metric's parameters in this case."""
        classes = {} if self.num_classes is None else {"num_classes": self.num_classes}
        return {**self.metric.params, **classes}

    @property
    def columns(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in shlex.split(self.chosen_columns or ""))

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(map(int, self.shape.split("x"))) if self.shape else ()

    @property
    def pool_size(self) -> int:
        """The number of different batches that `metric-only` draws on a rank."""
        return self.distinct_batches or (self.batches if self.total_rows else None) or 1

    @property
    def axes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in AXES}


AXES = (
    "workload",
    "world_size",
    "threads",
    "batch_size",
    "total_rows",
    "num_classes",
    "shape",
    "dtype",
    "model",
    "autocast",
    "loader",
    "padding",
    "batches",
    "distinct_batches",
    "cold_cache",
    "forward",
    "predictions",
    "chosen_columns",
)


def file_name(text: str) -> str:
    """Return a name that is safe on any file system. Texts that differ, even in case, get different names."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,119}", text) and not text.endswith("."):
        return text
    readable = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:100]
    digest = sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{readable}-{digest}".lstrip("-")
