"""Define `run.json`, which says what was asked for, on which machine, and how far the run got."""

from datetime import datetime
from typing import Any, Literal

from .case import Case
from .cost import MetricCost
from .record import Record

FORMAT_VERSION = 2
FOLDER_PLUGIN = "recorded_metrics.py"
"""The plug-in within an audit's recording, for which the folder's name may stand."""

State = Literal["running", "finished", "interrupted", "damaged"]


class Environment(Record):
    """The machine and its software. It holds only what is constant between runs, so that they compare."""

    device: str
    backend: str = "torch"
    """What the ranks merged through, as `--backend` names it."""
    cpu: str
    cores: int
    """The cores that the run may use on one node."""
    memory_bytes: int
    gpus: list[str] = []
    """The visible cards of one node."""
    nodes: int = 1
    system: str
    machine: str
    versions: dict[str, str]
    """The versions of Python, metricbench, torch, the metric libraries, and CUDA and NCCL if present."""


class Commit(Record):
    id: str
    branch: str = ""
    dirty: bool = False


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    kind: Literal["run", "verify", "audit"]
    name: str
    """The config's name."""
    command: list[str] = []
    """The command line that repeats the run."""
    config: dict[str, Any]
    """The config, with flags applied and defaults filled in."""
    seed: int
    started: datetime
    ended: datetime | None = None
    state: State = "running"
    """A run that was killed stays `running`. `load` calls a finished one `damaged` if a part is lost."""
    environment: Environment
    commit: Commit | None = None
    sources: dict[str, str] = {}
    """The SHA-256 of every plug-in, of the modules beside it, and of the shipped implementations."""
    cases: list[Case] = []
    """Every planned case, whether or not the run reached it."""
    unused: list[str] = []
    """The plug-ins' workloads and batches that nothing in the run was checked on."""
    costs: list[MetricCost] = []
    """What each metric of an audited script cost."""
    exit_code: int | None = None
    """What an audit exited with. Audits that did not yet judge reported numbers have none."""
    notes: list[str] = []
    """Sentences that a reader of the results should see."""
    tasks: dict[str, int] = {}
    """The journal as it was when the run last ended: the number of records of each finished task."""
