"""The events that a rank writes to its log. What may be large is in other files, which a `Blob` refers to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, NamedTuple

FOLDER_VARIABLE = "METRICBENCH_AUDIT"
"""Names the folder of the logs in the script's environment."""
BUDGET = "budget"
"""A file in that folder with the number of bytes that all ranks together may still write."""
EVENTS, EVENTS_CUT_OFF = "events", "events-cut-off"
"""The file of a rank's events, and its name once a write to it has failed."""
OUTSIDE = "outside."
"""With a process's id, names the file of what that process reports while it has no log."""
IN_A_RANK = "METRICBENCH_AUDIT_IN_RANK"
"""Tells the processes that a rank starts that they are not ranks, unless they join a process group."""
STANDING = "standing."
"""Starts the name of the file in which a rank says where it stands, anew every `TICK_SECONDS`."""
TICK_SECONDS = 0.5
CUTS = "cuts"
"""A file in that folder, in one run of `--rerun`, with a `Cut` for the origin of each evaluation loader."""
CATALOGUE_PLUGIN = "catalogue.py"
"""The plug-in in a saved recording that adds the catalogue's implementations to its metrics."""

Stack = tuple[tuple[str, int], ...]
"""The files and lines of the script's own frames, the innermost first."""


def place_of(stack: Stack) -> str:
    return next((f"{PurePath(file).name}:{line}" for file, line in stack), "a library")


class Origin(NamedTuple):
    """Identifies a metric or a pass by where it was made, which is the same on every rank."""

    kind: str
    """The class of the metric, or of the pass's dataset."""
    stack: Stack
    ordinal: int
    """How many of this kind were made there before it."""

    @property
    def is_function(self) -> bool:
        """Whether it stands for the calls of a metric that is a function, such as `f1_score()`."""
        return self.kind.endswith("()")


class Blob(NamedTuple):
    file: str
    offset: int
    size: int


@dataclass(frozen=True)
class LogOpened:
    rank: int
    world_size: int
    job: str
    """Equal for the ranks of one job. Jobs that run one after the other may share it."""
    time: float
    import_path: list[str]


@dataclass(frozen=True)
class Built:
    """A source as it was before its first update."""

    metric: Origin
    snapshot: Blob
    device: str
    """The type of accelerator that the process had set up, or else that of the CPU."""
    gpu: str
    """The card that its first batch was on, if any."""
    folder: str
    """The working folder at that time, from which the metric's relative paths start."""


@dataclass(frozen=True)
class Updated:
    metric: Origin
    at: int
    """Its place among this rank's calls."""
    batch: Blob
    """A tuple of the positional arguments, followed by the values of `keywords`."""
    keywords: tuple[str, ...]
    during: Origin | None
    """The pass that had last delivered a batch."""
    step: int
    """How many batches that pass had delivered."""


@dataclass(frozen=True)
class WasReset:
    metric: Origin
    at: int
    part: int
    """0 for the source itself, and otherwise one of the metrics within it."""


@dataclass(frozen=True)
class Computed:
    metric: Origin
    at: int
    part: int
    label: str
    """The class of the object that computed."""
    sources: tuple[tuple[Origin, int], ...]
    """The sources and parts that hold its state. There is none if this rank has made no update."""
    view: Blob
    """The object that computed, pickled with references in place of those."""
    value: Blob


@dataclass(frozen=True)
class Returned:
    """What `forward()` or a function gave for the one batch of an update."""

    metric: Origin
    at: int
    """The place of that update."""
    value: Blob


@dataclass(frozen=True)
class CollectiveCalled:
    """The script has exchanged data with other ranks right after a `compute()`, as when it merges by hand."""

    at: int


@dataclass(frozen=True)
class Printed:
    at: int
    text: str
    """A line that holds a number."""
    above: str
    """The last earlier line with words and no decimals, which may be the head of a table."""
    stack: Stack


@dataclass(frozen=True)
class Logged:
    at: int
    library: str
    values: dict[str, float]
    stage: Literal["training", "evaluation"] | None
    """The stage whose final results they are, if the library knows that."""
    stack: Stack


@dataclass(frozen=True)
class OutputCut:
    """The process has printed more than is kept."""

    at: int


@dataclass(frozen=True)
class Stopped:
    """The recording of a metric has ended early. With no metric, it is that of the passes."""

    metric: Origin | None
    reason: str


@dataclass(frozen=True)
class Unrecorded:
    """Something that no replay repeats may have changed a metric's value."""

    metric: Origin
    what: str


@dataclass(frozen=True)
class TimeSpent:
    """A metric's calls so far, and the time that recording has taken from this rank for all metrics."""

    metric: Origin
    shown_at: Stack
    """Where it was built, or else first used, as when it came to the rank in a pickle."""
    updates: int
    update_seconds: float
    computes: int
    compute_seconds: float
    recording_seconds: float


Loop = Literal["none", "inside", "last-batch", "left"]


class Standing(NamedTuple):
    rank: int
    world_size: int
    job: str
    seconds: float = 0.0
    """For how long the rank has not moved."""
    collective: str = ""
    """The collective that it waits in."""
    lines: Sequence[str] = ()
    """Where it is in the script, the innermost frame first."""
    loop: Loop = "none"
    """Where it is in the loop over the DataLoader that has last given it a batch."""
    batches: int = 0
    during: str = ""
    """Names that loop's pass, alike on all ranks."""
    exited: bool = False

    def has_waited(self, seconds: float) -> bool:
        return bool(self.collective) and self.seconds >= seconds


_WEIGHT_ROUNDING = 1e-5

Purpose = Literal["training", "evaluation", "sanity-check"]
PassSign = Literal["training", "sanity-check", "random"]
"""What a loop was seen to do: train, run within a sanity check, or draw random numbers."""
Batching = Literal["size", "sampler", "dataset"]
"""What makes a loader's batches: torch's BatchSampler, another batch sampler, or the dataset itself."""


class Cut(NamedTuple):
    """How a rerun is to cut the batches of one loader."""

    size: int
    batches: int
    """How many batches that makes of the rows which the loader delivered as given."""
    dropped: tuple[int, ...] = ()
    """The indices that a script's own batch sampler seems to have dropped with its last batch."""
    left_out: tuple[int, ...] = ()
    """All the indices that it has left out."""
    size_as_given: int = 0


class Fingerprint(NamedTuple):
    """Stands for a tensor of weights. A checksum would change with rounding, as with other threads."""

    projection: float
    """The sum of its elements, each times a fixed factor between -1 and 1."""
    norm: float

    def matches(self, other: "Fingerprint") -> bool:
        return abs(self.projection - other.projection) <= _WEIGHT_ROUNDING * self.norm


@dataclass(frozen=True)
class Model:
    """An outermost module with weights, as it was after a loop's first call of it."""

    kind: str
    weights: dict[str, Fingerprint] | None
    """Each parameter and batch-norm statistic, or None if the rank holds only a shard."""
    training: bool
    with_gradients: bool
    half: str
    """The half-precision type of its weights or of autocast, if there is one."""
    on_accelerator: bool
    layer_in_training_mode: str
    """The class of a dropout or batch-norm layer that is in training mode, if there is one."""


@dataclass(frozen=True)
class ModelCalled:
    origin: Origin
    model: Model


@dataclass(frozen=True)
class ModelReturned:
    """What a model gave for one of the first batches of a pass, in a job of several ranks."""

    origin: Origin
    model: int
    """Its place among the pass's models."""
    keys: Blob
    """A list with the `row_keys` of each tensor."""


@dataclass(frozen=True)
class PassMarked:
    origin: Origin
    sign: PassSign


@dataclass(frozen=True)
class PassStarted:
    origin: Origin
    size: int | None
    """The length of the dataset beneath any `Subset`, or None if its rows have no indices."""
    subsets: Blob
    """The indices of each `Subset`, the outermost first."""
    batches: int | None
    """The DataLoader's length, if the script has asked for it."""
    selects: bool
    """Whether the sampler may be meant to leave rows out, as a list of indices is."""
    drop_last: bool
    loader: Origin
    """Where the DataLoader was made."""
    batching: Batching
    workers: int
    stream: bool
    """Whether the dataset is an IterableDataset."""


@dataclass(frozen=True)
class BatchRead:
    origin: Origin
    rows: Blob
    """The sampler's indices, or None; and a few values from each row of the batch (`inputs.samples`)."""
    count: int
    """The number of rows."""
    worker: int | None


@dataclass(frozen=True)
class PassEnded:
    origin: Origin
