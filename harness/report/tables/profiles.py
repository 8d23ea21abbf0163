"""Build the table of profile counts, and list the lines at which updates wait for the device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...analysis.grouping import group_by
from ...store import Profile
from .. import units
from ..wording import listed
from .model import Cell, TextTable

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "operators_per_update": ("operators per update", units.amount),
    "kernel_launches_per_update": ("kernels per update", units.amount),
    "compilations_per_update": ("compilations per update", units.amount),
    "executions_per_update": ("executions per update", units.amount),
    "host_copies_per_update": ("copies to the host per update", units.amount),
    "collectives_per_update": ("collectives per update", units.amount),
    "collectives_per_compute": ("collectives per compute", units.amount),
    "bytes_per_compute": ("bytes sent per compute", units.size),
    "state_bytes": ("state", units.size),
    "state_bytes_per_row": ("growth per row", lambda count: units.size(count) if count else "none"),
    "peak_memory_bytes": ("peak memory", units.size),
    "epoch_state_bytes": ("state after all rows", units.size),
    "compute_peak_bytes": ("peak in compute() after all rows", units.size),
    "device_idle_share": ("device idle", units.percent),
}
_USUALLY_ZERO = ("collectives_per_update", "state_bytes_per_row")
_BETTER_ZERO = ("host_syncs_per_update", "compilations_per_update", "host_copies_per_update")


@dataclass(frozen=True)
class SiteText:
    """A source line at which updates wait for the device or read a tensor, with a summary of who does so."""

    summary: str
    where: str
    source: str


def counts(title: str, profiles: Sequence[Profile]) -> TextTable:
    """Build a table with a row for each contender. Of several profiles it shows each count's maximum."""
    by_name = group_by(profiles, lambda profile: profile.contender)
    bases = {profile.host_syncs_basis for profile in profiles} - {"unknown"}
    columns = {"implementation": [Cell(name) for name in by_name]}
    heading = f"host syncs per update ({listed(sorted(bases))})" if bases else "host syncs per update"
    columns[heading] = [_largest(alike, "host_syncs_per_update", units.amount) for alike in by_name.values()]
    fixed = all(profile.state_bytes_per_row == 0 for profile in profiles if profile.state_bytes is not None)
    for field, (heading, formatter) in _COLUMNS.items():
        cells = [_largest(alike, field, formatter) for alike in by_name.values()]
        if any(cell.order if field in _USUALLY_ZERO else cell.order is not None for cell in cells):
            columns["state (fixed size)" if field == "state_bytes" and fixed else heading] = cells
    by_note = group_by(profiles, lambda profile: profile.note)
    notes = [f"{listed(one.contender for one in some)}: {note}" for note, some in by_note.items() if note]
    if any(profile.epoch_state_bytes is not None for profile in profiles):
        notes.append('The columns that do not say "after all rows" come from a few updates only.')
    return TextTable(title, list(columns), list(zip(*columns.values(), strict=True)), notes)


def sites(profiles: Sequence[Profile]) -> list[SiteText]:
    """List the lines that synchronise or, where synchronisations are unknown, those that read a tensor."""
    found: dict[tuple[str, str, str, str], dict[str, float]] = defaultdict(dict)
    for profile in profiles:
        known = profile.host_syncs_per_update is not None
        kind = f"{profile.host_syncs_basis} sync" if known else "host read"
        for site in profile.sync_sites if known else profile.read_sites:
            rates = found[site.where, site.source, site.operation, kind]
            rates[profile.contender] = max(site.per_update, rates.get(profile.contender, 0))
    texts = []
    for (where, source, operation, kind), rates in found.items():
        for rate, names in group_by(rates, rates.__getitem__).items():
            noun = kind if rate == 1 else f"{kind}s"
            summary = f"{listed(names)}: {units.amount(rate)} {noun} per update"
            texts.append(SiteText(f"{summary} ({operation})", where, source))
    return texts


def _largest(profiles: Sequence[Profile], field: str, formatter: Callable[[float], str]) -> Cell:
    known = [value for profile in profiles if (value := getattr(profile, field)) is not None]
    if not known:
        return Cell("unknown" if field == "host_syncs_per_update" else units.UNKNOWN, tone="quiet")
    return Cell(formatter(max(known)), max(known), "warn" if field in _BETTER_ZERO and max(known) else "")
