"""What the implementations do in an update and a compute."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...store import Profile
from .. import units
from ..wording import listed
from .model import Cell, TextTable

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "operators_per_update": ("ops an update", units.amount),
    "kernel_launches_per_update": ("kernels an update", units.amount),
    "collectives_per_update": ("collectives an update", units.amount),
    "collectives_per_compute": ("collectives a compute", units.amount),
    "bytes_per_compute": ("bytes a compute", units.size),
    "state_bytes": ("state", units.size),
    "state_bytes_per_row": ("growth a row", lambda count: units.size(count) if count else "none"),
    "peak_memory_bytes": ("peak memory", units.size),
    "device_idle_share": ("device idle", units.percent),
}
_USUALLY_ZERO = ("collectives_per_update", "state_bytes_per_row")


@dataclass(frozen=True)
class SiteText:
    """A line at which updates wait for the device, or read a tensor."""

    summary: str
    where: str
    source: str


def counts(title: str, profiles: Sequence[Profile]) -> TextTable:
    """A row for each contender; of several profiles, the largest of each count."""
    by_name = defaultdict(list)
    for profile in profiles:
        by_name[profile.contender].append(profile)
    bases = {profile.host_syncs_basis for profile in profiles} - {"unknown"}
    columns = {"implementation": [Cell(name) for name in by_name]}
    heading = f"host syncs an update ({listed(sorted(bases))})" if bases else "host syncs an update"
    columns[heading] = [_largest(own, "host_syncs_per_update", units.amount) for own in by_name.values()]
    fixed = all(profile.state_bytes_per_row == 0 for profile in profiles if profile.state_bytes is not None)
    for field, (heading, formatter) in _COLUMNS.items():
        cells = [_largest(own, field, formatter) for own in by_name.values()]
        if any(cell.order if field in _USUALLY_ZERO else cell.order is not None for cell in cells):
            columns["state (fixed)" if field == "state_bytes" and fixed else heading] = cells
    reasons = defaultdict(list)
    for profile in profiles:
        if profile.note:
            reasons[profile.note].append(profile.contender)
    notes = [f"{listed(names)}: {reason}" for reason, names in reasons.items()]
    return TextTable(title, list(columns), list(zip(*columns.values(), strict=True)), notes)


def sites(profiles: Sequence[Profile]) -> list[SiteText]:
    """Each line once. Where the synchronisations are unknown, the reads that would cause them."""
    found: dict[tuple[str, str, str, str], dict[str, float]] = defaultdict(dict)
    for profile in profiles:
        known = profile.host_syncs_per_update is not None
        kind = f"{profile.host_syncs_basis} sync" if known else "host read"
        for site in profile.sync_sites if known else profile.read_sites:
            rates = found[site.where, site.source, site.operation, kind]
            rates[profile.contender] = max(site.per_update, rates.get(profile.contender, 0))
    return [
        SiteText(
            f"{listed(names)}: {units.amount(rate)} {kind}{'s' * (rate != 1)} an update ({operation})",
            *line,
        )
        for (*line, operation, kind), rates in found.items()
        for rate in dict.fromkeys(rates.values())
        if (names := [name for name, own in rates.items() if own == rate])
    ]


def _largest(profiles: Sequence[Profile], field: str, formatter: Callable[[float], str]) -> Cell:
    known = [value for profile in profiles if (value := getattr(profile, field)) is not None]
    if not known:
        return Cell("unknown" if field == "host_syncs_per_update" else units.UNKNOWN, tone="quiet")
    waits = field == "host_syncs_per_update" and max(known) > 0
    return Cell(formatter(max(known)), max(known), "warn" if waits else "")
