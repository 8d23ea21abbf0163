"""Define the counts of what an implementation does in an update and a compute. None means unknown."""

from typing import Literal

from .record import Record


class SyncSite(Record):
    where: str
    """The file and line of a call that waits for the device or reads a tensor."""
    source: str = ""
    """The text of that line."""
    operation: str
    per_update: float


class Profile(Record):
    case: str
    contender: str
    host_syncs_per_update: float | None = None
    host_syncs_basis: Literal["measured", "predicted", "unknown"] = "unknown"
    sync_sites: list[SyncSite] = []
    host_reads_per_update: float | None = None
    """The calls such as `.item()` on the case's device. They are known even if synchronisations are not."""
    read_sites: list[SyncSite] = []
    operators_per_update: float | None = None
    kernel_launches_per_update: float | None = None
    compilations_per_update: float | None = None
    """The graphs that XLA compiles for an update after the first steps. The next four are XLA's too."""
    executions_per_update: float | None = None
    host_copies_per_update: float | None = None
    recompiled_for_new_shapes: int | None = None
    """The updates that compiled again, and whose batch had a shape that no earlier one had."""
    recompiled_for_known_shapes: int | None = None
    """The other updates that compiled again. A shape or an operation changes inside them."""
    collectives_per_update: float | None = None
    collectives_per_compute: int | None = None
    collectives: dict[str, int] = {}
    """The collectives of one compute, by kind."""
    bytes_per_compute: int | None = None
    state_bytes: int | None = None
    state_bytes_per_row: float | None = None
    """How much the state grows with each row; 0 for a state of fixed size."""
    peak_memory_bytes: int | None = None
    first_input_bytes: int | None = None
    """The size of the first argument, such as the scores, in all the updates that led to that peak."""
    epoch_state_bytes: int | None = None
    """The state after all of a case's rows. Only a sweep of rows, or a metric that may keep them, has it."""
    compute_peak_bytes: int | None = None
    """That state, plus the most that the `compute()` after those rows had allocated at any moment."""
    device_idle_share: float | None = None
    process_group: bool | None = None
    """Whether the ranks had a process group. In runs that lack this field they had, needed or not."""
    traces: list[str] = []
    """The path of each rank's trace, relative to the run's folder."""
    note: str = ""
    """The reason why a count is unknown."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.case, self.contender
