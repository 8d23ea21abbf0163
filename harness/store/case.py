"""What is measured: the cases that are timed and the subjects that go through the scenarios."""

import re
from hashlib import sha256
from typing import Any, Literal

from .record import Record

Role = Literal["metric", "no-metric", "data-only", "plain-read"]


class MetricSpec(Record):
    name: str
    """The definition."""
    label: str
    """What records call it."""
    params: dict[str, Any] = {}
    """As the config gave them, without defaults."""


class Contender(Record):
    """One entry in a case's comparison: an implementation with a sync strategy, or a baseline loop."""

    label: str
    """Unique within a case: the implementation's name, with the strategy where several compete."""
    impl: str
    sync: str | None = None
    role: Role = "metric"
    """Any other role computes no value: it is timed for scale, and neither verified nor ranked."""


class Subject(Record):
    """One implementation of one metric, as the scenarios see it."""

    metric: MetricSpec
    contender: Contender
    device: str


class Case(Record):
    """One point of the axes. An axis that does not apply to the metric or the workload is None."""

    id: str
    """Made from the axes alone, so that it names the same case in another run. Safe as a file name."""
    study: str = ""
    metric: MetricSpec
    device: str
    workload: str
    world_size: int
    threads: int = 1
    batch_size: int | None = None
    num_classes: int | None = None
    dtype: str | None = None
    model: str | None = None
    autocast: bool | None = None
    loader: bool | None = None
    padding: bool | None = None
    batches: int | None = None
    distinct_batches: int | None = None
    predictions: str | None = None
    contenders: tuple[Contender, ...]
    baseline: str | None = None
    """The implementation that was asked for; where it is missing or wrong, the first correct one serves."""
    launches: int = 5
    rounds: int = 10
    min_effect: float = 0.03
    seed: int = 0

    @property
    def params(self) -> dict[str, Any]:
        """The metric's parameters in this case."""
        classes = {} if self.num_classes is None else {"num_classes": self.num_classes}
        return {**self.metric.params, **classes}

    @property
    def axes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in AXES}


AXES = (
    "workload",
    "world_size",
    "threads",
    "batch_size",
    "num_classes",
    "dtype",
    "model",
    "autocast",
    "loader",
    "padding",
    "batches",
    "distinct_batches",
    "predictions",
)


def file_name(text: str) -> str:
    """A name that is safe on any file system. Texts that differ, if only in case, keep different names."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,119}", text) and not text.endswith("."):
        return text
    readable = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:100]
    digest = sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{readable}-{digest}".lstrip("-")
