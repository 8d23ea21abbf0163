"""Compare the profiles' counts for the gate. Counts are exact, so they need no statistics."""

from collections.abc import Iterator, Sequence

from ..store import Profile, Run, SyncSite
from .judgement import Check, CheckOutcome

_Change = tuple[str, CheckOutcome, str]


def compare(base: Run, new: Run) -> list[Check]:
    """Return a check for each count of each contender that both runs profiled."""
    before = {profile.key: profile for profile in base.records.profiles}
    return [
        Check("counts", new.cases[now.case].metric.label, now.contender, now.case, *found)
        for now in new.records.profiles
        if (old := before.get(now.key))
        for found in _changes(old, now)
    ]


def missing(base: Run, new: Run) -> list[Check]:
    """Report passing contenders whose counts are absent on the new side or incomplete on the base."""
    taken = {profile.key for profile in new.records.profiles}
    passed = {(v.case, v.contender) for v in new.records.verdicts if v.status == "pass"}

    def why(old: Profile) -> str:
        if old.key not in taken:
            return "the base was profiled and the new side was not"
        # Unknown synchronisations are no gap, since the host reads are then compared instead.
        gaps = None in (old.host_reads_per_update, old.collectives_per_compute, old.state_bytes_per_row)
        return f"the base's counts are incomplete. {old.note}" if gaps and old.note else ""

    return [
        Check("counts", new.cases[old.case].metric.label, old.contender, old.case, "", "inconclusive", reason)
        for old in base.records.profiles
        if old.key in passed and (reason := why(old))
    ]


def _changes(old: Profile, new: Profile) -> Iterator[_Change]:
    why = new.note or "the profile does not say why"
    yield from _host_syncs(old, new, why)
    yield from _collectives(old, new, why)
    was, now = old.state_bytes_per_row, new.state_bytes_per_row
    if was and now:
        # A state that keeps its rows grows in steps that depend on its buffers, so sizes are not compared.
        was = now
    yield from _count("state bytes a row", was, now, why)


def _collectives(old: Profile, new: Profile, why: str) -> Iterator[_Change]:
    # An older run has a group at one rank whether or not it is needed, and a library then runs collectives.
    comparable = {old.process_group, new.process_group} != {None, False}
    for what, was, now in (
        ("collectives an update", old.collectives_per_update, new.collectives_per_update),
        ("collectives a compute", old.collectives_per_compute, new.collectives_per_compute),
    ):
        if comparable or was == now:
            yield from _count(what, was, now, why)
        else:
            yield from _count(
                what, was, None, "one rank had a process group in one run and none in the other"
            )


def _host_syncs(old: Profile, new: Profile, why: str) -> Iterator[_Change]:
    was, now = old.host_syncs_per_update, new.host_syncs_per_update
    if old.host_syncs_basis != new.host_syncs_basis and was is not None and now is not None:
        now, why = None, f"{old.host_syncs_basis} on the base and {new.host_syncs_basis} now"
    what = "host synchronisations an update"
    what = f"predicted {what}" if old.host_syncs_basis == "predicted" else what
    yield from _count(what, was, now, why, _added(old.sync_sites, new.sync_sites))
    if was is None or now is None:
        # Reads such as .item() are what would synchronise, and they can be counted on any device.
        reads = old.host_reads_per_update, new.host_reads_per_update
        yield from _count("host reads an update", *reads, why, _added(old.read_sites, new.read_sites))


def _count(what: str, was: float | None, now: float | None, why: str, sites: str = "") -> Iterator[_Change]:
    if was is None:
        return
    if now is None:
        yield what, "inconclusive", f"was {was:g} and cannot be compared now: {why}"
    elif now > was:
        yield what, "increased", f"from {was:g} to {now:g}{sites}"
    elif now < was:
        yield what, "decreased", f"from {was:g} to {now:g}"
    else:
        yield what, "same", ""


def _added(old: Sequence[SyncSite], new: Sequence[SyncSite]) -> str:
    """Name the lines whose count rose. They are matched by text, since paths and line numbers shift."""

    def count(sites: Sequence[SyncSite], source: str) -> float:
        return sum(site.per_update for site in sites if site.source == source)

    added = [site for site in new if count(new, site.source) > count(old, site.source)]
    return "".join(dict.fromkeys(f"; at {site.where}: {site.source or site.operation}" for site in added))
