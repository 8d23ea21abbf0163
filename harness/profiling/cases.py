"""Chooses the probes for each contender, runs them on ranks, and merges the readings into one record."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..backends import Backend
from ..launch import JobFailed, Launcher, Rank, RankPool
from ..store import Case, Contender, Profile, Records, file_name
from ..workloads.specs import always_in_group
from . import probes
from .probes import Reading

Probe = Callable[[Rank], Reading]

_SUBJECTS: dict[Probe, str] = {
    probes.graphs: "compilations, executions and copies to the host",
    probes.host_syncs: "calls that read from the device",
    probes.collectives: "collectives",
    probes.state: "size of the state",
    probes.traced_pass: "trace",
    probes.operators_and_memory: "operators and peak memory",
    probes.epoch_memory: "memory after all rows",
    probes.predicted_syncs: "host synchronisations",
}


def profile_cases(
    launcher: Launcher, cases: Sequence[Case], passed: Collection[tuple[str, str]], *, traces: bool
) -> Records:
    """Profile the contenders that `passed`, by case id and label, each in ranks that no other has used.

    Without a GPU, an implementation that needs one gets its predicted synchronisations alone. Whatever goes
    wrong in a rank leaves values unknown, with a note.
    """
    chosen = _choose_probes(launcher.backend, traces)
    skipped = _gpu_only(launcher, cases, passed)
    work: dict[tuple[Contender, int, int], list[tuple[Case, list[Probe]]]] = defaultdict(list)
    for case in cases:
        for contender in case.contenders:
            ran = contender.role == "metric" and (case.id, contender.label) in passed
            if ran or (case.metric.name, contender.impl) in skipped:
                wanted: list[Probe] = chosen if ran else [probes.predicted_syncs]
                work[contender, case.world_size, case.threads].append((case, wanted))

    records = Records()
    for (contender, _, _), jobs in work.items():
        with RankPool() as pool:
            for case, its_probes in jobs:
                readings, in_group = _read_in_group_if_needed(pool, launcher, case, contender, its_probes)
                records.extend(_profile(case, contender.label, readings, traces, in_group))
                if (
                    launcher.backend.on_host
                    or launcher.backend.is_lazy
                    or any(readings.get(probes.epoch_memory, ()))
                ):
                    pool.discard()  # The ranks are slowed by tracemalloc, or hold this case's graphs.
    return records


def _choose_probes(backend: Backend, traces: bool) -> list[Probe]:
    applies: dict[Probe, bool] = {
        probes.graphs: backend.is_lazy,
        probes.predicted_syncs: backend.on_host,
        # A GPU's idle share is read from the trace, whether or not that is kept.
        probes.traced_pass: traces or backend.profiler_device is not None,
    }
    return [probe for probe in _SUBJECTS if applies.get(probe, True)]


def _gpu_only(
    launcher: Launcher, cases: Iterable[Case], passed: Collection[tuple[str, str]]
) -> set[tuple[str, str]]:
    labels = {(case.id, one.label) for case in cases for one in case.contenders if one.role == "metric"}
    if launcher.backend.on_host and not labels <= set(passed):
        with suppress(JobFailed):
            return launcher.run(1, probes.gpu_only, distributed=False)[0]
    return set()


def _read_in_group_if_needed(
    pool: RankPool, launcher: Launcher, case: Case, contender: Contender, wanted: Sequence[Probe]
) -> tuple[dict[Probe, list[Reading]], bool]:
    """Probe one rank without a process group, unless fewer probes fail in one. Say whether one was used."""
    if always_in_group(case):
        return _read(pool, launcher, case, contender, wanted, True), True
    alone = _read(pool, launcher, case, contender, wanted, False)
    if _failed(alone):
        grouped = _read(pool, launcher, case, contender, wanted, True)
        if _failed(grouped) < _failed(alone):
            return grouped, True
    return alone, False


def _failed(found: dict[Probe, list[Reading]]) -> int:
    """Count the probes that ended their ranks. One that returns a note of its own is not among them."""
    return sum("failed" in readings[0] for readings in found.values())


def _read(
    pool: RankPool,
    launcher: Launcher,
    case: Case,
    contender: Contender,
    wanted: Sequence[Probe],
    in_group: bool,
) -> dict[Probe, list[Reading]]:
    """Return every rank's reading from each probe. After a failure, the remaining probes get new ranks."""
    found: dict[Probe, list[Reading]] = {}
    while remaining := wanted[len(found) :]:
        try:
            with pool.lease(launcher, case.world_size, threads=case.threads, distributed=in_group) as group:
                affected = remaining  # A workload that cannot be set up is not tried twice.
                group.call(probes.set_up, case, contender)
                for probe in remaining:
                    affected = [probe]
                    found[probe] = group.call(probe)
                    # Ranks that stopped at different points may have left a collective half done.
                    if len({"note" in reading for reading in found[probe]}) > 1:
                        group.close()
                        break
        except JobFailed as failed:
            found |= {probe: [{"note": failed.failure.reason, "failed": True}] for probe in affected}
    return found


def _profile(
    case: Case, label: str, by_probe: dict[Probe, list[Reading]], keep_traces: bool, in_group: bool
) -> Records:
    fields: Reading = {}
    files: dict[str, bytes] = {}
    unknown: dict[str, list[str]] = defaultdict(list)
    for probe, readings in by_probe.items():
        if notes := [reading["note"] for reading in readings if "note" in reading]:
            unknown[notes[0]].append(_SUBJECTS[probe])
            continue
        for rank, reading in enumerate(readings):
            if (trace := reading.pop("trace", None)) and keep_traces:
                files[f"traces/{case.id}/{file_name(label)}/rank-{rank}.json.gz"] = trace
        fields |= _largest(readings)
    note = " ".join(
        f"Could not measure the {' or the '.join(what)}: {why.rstrip('.')}." for why, what in unknown.items()
    )
    profile = Profile(
        case=case.id, contender=label, traces=list(files), note=note, process_group=in_group, **fields
    )
    return Records(profiles=[profile], files=files)


def _largest(readings: Sequence[Reading]) -> Reading:
    """Take each number's largest value over the ranks, and the rest from the rank whose first is largest."""
    given = [reading for reading in readings if reading]
    merged: dict[str, Any] = dict(max(given, key=lambda one: next(iter(one.values())) or 0, default={}))
    for name in merged:
        if numbers := [one[name] for one in given if isinstance(one[name], int | float)]:
            merged[name] = max(numbers)
    return merged
