"""What an implementation does in an update and a compute, as counts. None always means unknown."""

from typing import Literal

from .record import Record


class SyncSite(Record):
    where: str
    """File and line."""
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
    """Calls such as `.item()` on the case's own device: known even where synchronisations are not."""
    read_sites: list[SyncSite] = []
    operators_per_update: float | None = None
    kernel_launches_per_update: float | None = None
    collectives_per_update: float | None = None
    collectives_per_compute: int | None = None
    collectives: dict[str, int] = {}
    """The collectives of one compute, by kind."""
    bytes_per_compute: int | None = None
    state_bytes: int | None = None
    state_bytes_per_row: float | None = None
    """0 for a state of fixed size."""
    peak_memory_bytes: int | None = None
    device_idle_share: float | None = None
    traces: list[str] = []
    """One a rank, relative to the run's folder."""
    note: str = ""
    """Why something is unknown."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.case, self.contender
