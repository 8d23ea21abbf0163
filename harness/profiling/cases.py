"""The supervisor's side: which probes each contender gets, and one record from all ranks' readings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

from ..launch import Group, JobFailed, Launcher, Rank
from ..store import Case, Contender, Profile, Records, file_name
from . import probes
from .probes import Reading

Probe = Callable[[Rank], Reading]

_SUBJECTS: dict[Probe, str] = {
    probes.host_syncs: "calls that read from the device",
    probes.collectives: "collectives",
    probes.state: "state",
    probes.traced_pass: "trace",
    probes.operators_and_memory: "operators and memory",
    probes.predicted_syncs: "host synchronisations",
}


def profile_cases(
    launcher: Launcher, cases: Sequence[Case], passed: Collection[tuple[str, str]], *, traces: bool
) -> Records:
    """Profile the contenders that `passed`, by case id and label, each in ranks that no other has used.

    Without a GPU, an implementation that needs one gets its predicted synchronisations alone. Whatever goes
    wrong in a rank leaves values unknown, with a note.
    """
    chosen = _choose_probes(launcher.device, traces)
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
        with closing(_Session(launcher, contender)) as session:
            for case, its_probes in jobs:
                records.extend(session.profile(case, its_probes, traces))
    return records


def _choose_probes(device: str, traces: bool) -> list[Probe]:
    on_gpu = device == "cuda"
    # A GPU's idle share is read from the trace, whether or not that is kept.
    left_out: dict[Probe, bool] = {probes.predicted_syncs: on_gpu, probes.traced_pass: not (traces or on_gpu)}
    return [probe for probe in _SUBJECTS if not left_out.get(probe)]


def _gpu_only(
    launcher: Launcher, cases: Iterable[Case], passed: Collection[tuple[str, str]]
) -> set[tuple[str, str]]:
    labels = {(case.id, one.label) for case in cases for one in case.contenders if one.role == "metric"}
    if launcher.device == "cpu" and not labels <= set(passed):
        with suppress(JobFailed):
            return launcher.run(1, probes.gpu_only, distributed=False)[0]
    return set()


class _Session:
    """One contender's ranks, started afresh after a failure."""

    def __init__(self, launcher: Launcher, contender: Contender) -> None:
        self._launcher = launcher
        self._contender = contender
        self._group: Group | None = None
        self._case: Case | None = None
        """What the group is set up for."""
        self._unusable: dict[str, str] = {}
        """Why a case's workload could not be set up, which is not tried twice."""

    def profile(self, case: Case, wanted: Iterable[Probe], keep_traces: bool) -> Records:
        label = self._contender.label
        fields: Reading = {}
        files: dict[str, bytes] = {}
        unknown: dict[str, list[str]] = defaultdict(list)
        for probe in wanted:
            readings = self._read(case, probe)
            if notes := [reading["note"] for reading in readings if "note" in reading]:
                unknown[notes[0]].append(_SUBJECTS[probe])
                # Ranks that stopped at different points may have left a collective half done.
                if len(notes) < len(readings):
                    self.close()
                continue
            for rank, reading in enumerate(readings):
                if (trace := reading.pop("trace", None)) and keep_traces:
                    files[f"traces/{case.id}/{file_name(label)}/rank-{rank}.json.gz"] = trace
            fields |= _largest(readings)
        if self._launcher.device == "cpu":
            self.close()  # See `operators_and_memory`.
        note = " ".join(f"Unknown ({', '.join(what)}): {why.rstrip('.')}." for why, what in unknown.items())
        profile = Profile(case=case.id, contender=label, traces=list(files), note=note, **fields)
        return Records(profiles=[profile], files=files)

    def _read(self, case: Case, probe: Probe) -> list[Reading]:
        if case.id in self._unusable:
            return [{"note": self._unusable[case.id]}]
        try:
            if self._group is None:
                self._group = self._launcher.start(case.world_size, threads=case.threads)
            if self._case is not case:
                self._group.call(probes.set_up, case, self._contender)
                self._case = case
            return self._group.call(probe)
        except JobFailed as failed:
            if self._case is not case:
                self._unusable[case.id] = failed.failure.reason
            self.close()
            return [{"note": failed.failure.reason}]

    def close(self) -> None:
        if self._group is not None:
            self._group.close()
        self._group = self._case = None


def _largest(readings: Sequence[Reading]) -> Reading:
    """Each number is the largest over the ranks. Details come from the rank whose first one is largest."""
    given = [reading for reading in readings if reading]
    merged: dict[str, Any] = dict(max(given, key=lambda one: next(iter(one.values())) or 0, default={}))
    for name in merged:
        if numbers := [one[name] for one in given if isinstance(one[name], int | float)]:
            merged[name] = max(numbers)
    return merged
