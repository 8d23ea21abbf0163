"""Verifies one contender in ranks of its own, where any failure is its own or the workload's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..backends import BACKENDS
from ..launch import Group, Launcher, RankPool
from ..store import Case, Contender, Records, Verdict
from ..store.timings import THE_WORKLOAD
from ..store.verdict import WORKLOAD
from ..workloads.specs import VARIED_BATCHES, always_in_group, varied
from .case_runner import WARM_UP_ROUNDS, CaseRunner
from .consistency import ConsistencyCheck
from .gathering import ExpectedCache
from .outcome import CaseFailed

_NO_METRIC = Contender(label="no-metric", impl="no-metric", role="no-metric")
_WRONG_DEVICE = {backend.requirement for backend in BACKENDS.values()}

GroupNeeds = defaultdict[str, list[str]]
"""For each case of one rank, who fails without a process group: contenders' labels, or `THE_WORKLOAD`."""


class Precheck:
    """Runs contenders alone, and remembers what that has shown of each case."""

    def __init__(self, launcher: Launcher, needs: GroupNeeds | None = None) -> None:
        self.needs: GroupNeeds = defaultdict(list) if needs is None else needs
        self.consistency: dict[str, ConsistencyCheck] = {}
        """For each case that has no reference."""
        self.broken: dict[str, CaseFailed] = {}
        """The cases whose workload fails with no metric in it."""
        self._launcher = launcher
        self._known: dict[str, ExpectedCache] = defaultdict(dict)
        self._sound_passes: dict[str, int] = defaultdict(int)

    def in_group(self, case: Case) -> bool:
        """Tell whether the case is timed in a process group, which a program on one device does not have."""
        return always_in_group(case) or bool(self.needs[case.id])

    def start(self, group: Group, case: Case, contenders: Sequence[Contender], launch: int) -> CaseRunner:
        """Build and warm up the contenders, with the expected values that the case has had so far."""
        if case.oracle == "one-process":
            self.consistency.setdefault(case.id, ConsistencyCheck(self._launcher, case))
        return CaseRunner(
            group, case, contenders, launch, self._known[case.id], self.consistency.get(case.id)
        )

    def verify(self, cases: Sequence[Case], contender: Contender, rounds: int = 0) -> dict[str, Records]:
        """Return the verdict in each case that lists the contender, after the warm-up and `rounds` rounds."""
        with RankPool() as pool:
            entered = (case for case in cases if contender in case.contenders)
            return {case.id: self._verify(pool, case, contender, rounds) for case in entered}

    def workload_fails(self, case: Case, passes: int) -> bool:
        """Tell whether the workload or the reference fails within that many passes, with no metric."""
        passes = max(passes, WARM_UP_ROUNDS)
        if case.id not in self.broken and passes > self._sound_passes[case.id]:
            try:
                with RankPool() as pool:
                    self._run_in_group_if_needed(pool, case, _NO_METRIC, passes - WARM_UP_ROUNDS)
                self._sound_passes[case.id] = passes
            except CaseFailed as failure:
                self.broken[case.id] = _blame_workload(failure)
        return case.id in self.broken

    def _verify(self, pool: RankPool, case: Case, contender: Contender, rounds: int) -> Records:
        if case.id in self.broken:
            return self.broken[case.id].records(case, contender)
        try:
            return Records(verdicts=[self._run_in_group_if_needed(pool, case, contender, rounds)])
        except CaseFailed as failure:
            if failure.status not in ("skipped", "wrong") and self.workload_fails(case, failure.passes):
                return self.broken[case.id].records(case, contender)
            return failure.records(case, contender)

    def _run_in_group_if_needed(
        self, pool: RankPool, case: Case, contender: Contender, rounds: int
    ) -> Verdict:
        """Run one rank without a process group. If it raises there and passes in one, record that need.

        A wrong value, a hang or a crash without a group is a failure like any other.
        """

        def run(who: Contender, *, in_group: bool) -> Verdict:
            verdict = self._run(pool, case, who, rounds, in_group)
            if who.role == "metric":
                self._run_on_distinct_batches(pool, case, who, in_group)
            return verdict

        def fails_without_group(who: Contender) -> bool:
            try:
                run(who, in_group=False)
            except CaseFailed:
                return True
            return False

        needs = self.needs[case.id]
        # Further rounds look for the cause of a failed launch, so they must run as that launch did.
        if always_in_group(case) or THE_WORKLOAD in needs or (rounds and needs):
            return run(contender, in_group=True)
        try:
            return run(contender, in_group=False)
        except CaseFailed as failure:
            if failure.status not in ("error", "skipped") or failure.reason in _WRONG_DEVICE:
                raise
            verdict = run(contender, in_group=True)
            if not fails_without_group(contender):
                raise  # It fails now and then, which has nothing to do with the group.
        name = THE_WORKLOAD if fails_without_group(_NO_METRIC) else contender.label
        if name not in needs:
            needs.append(name)
        return verdict

    def _run_on_distinct_batches(
        self, pool: RankPool, case: Case, contender: Contender, in_group: bool
    ) -> None:
        """Catch dropped updates, which are fast and leave the mean of one repeated batch unchanged."""
        if case.distinct_batches != 1 or (case.batches or 1) == 1:
            return
        smaller = varied(case)
        try:
            self._run(pool, smaller, contender, 0, in_group)
        except CaseFailed as failure:
            if failure.status == "wrong":
                same = (smaller.batch_size, smaller.shape) == (case.batch_size, case.shape)
                size = "the case's size" if same else "a smaller size"
                failure.reason += f" (on {VARIED_BATCHES} distinct batches of {size})"
            raise

    def _run(self, pool: RankPool, case: Case, contender: Contender, rounds: int, in_group: bool) -> Verdict:
        with pool.lease(self._launcher, case.world_size, threads=case.threads, distributed=in_group) as group:
            try:
                runner = self.start(group, case, [contender], 0)
                for _ in range(rounds):
                    runner.round()
                return runner.verdict(contender.label)
            except CaseFailed as failure:
                if failure.status != "skipped":
                    raise
                skipped = failure  # Raised outside the lease, since the ranks can go on to the next case.
        raise skipped


def _blame_workload(failure: CaseFailed) -> CaseFailed:
    if failure.status == "skipped":
        return failure
    reason = (
        f"this is not the implementation's fault: the workload fails with no metric too. {failure.reason}"
    )
    return replace(failure, status="error", reason=reason, evidence=failure.evidence | {"cause": WORKLOAD})
