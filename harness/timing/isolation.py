"""Running one contender in processes of its own, where whatever goes wrong is its doing or the workload's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from ..launch import Group, Launcher
from ..store import Case, Contender, Records
from ..store.verdict import WORKLOAD
from ..workloads.specs import VARIED_BATCHES
from .case_runner import WARM_UP_ROUNDS, CaseRunner
from .outcome import CaseFailed
from .referee import Answers

_NO_METRIC = Contender(label="no-metric", impl="no-metric", role="no-metric")


class Ranks:
    """A group that starts when first needed, and afresh after `close`. A GPU pays seconds for each start."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._group: Group | None = None
        self._shape = (0, 0)

    def group(self, case: Case) -> Group:
        if self._group is None or self._shape != (case.world_size, case.threads):
            self.close()
            self._group = self._launcher.start(case.world_size, threads=case.threads)
            self._shape = (case.world_size, case.threads)
        return self._group

    def close(self) -> None:
        if self._group is not None:
            self._group.close()
            self._group = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Precheck:
    """Tries contenders alone, and remembers what that has shown of each case."""

    def __init__(self, launcher: Launcher) -> None:
        self.known: dict[str, Answers] = defaultdict(dict)
        self.broken: dict[str, CaseFailed] = {}
        """The cases whose workload fails with no metric in it."""
        self._launcher = launcher
        self._sound_for: dict[str, int] = defaultdict(int)

    def examine(self, cases: Sequence[Case], contender: Contender, rounds: int = 0) -> dict[str, Records]:
        """The verdict in each case that lists the contender, after the warm-up and `rounds` rounds."""
        with Ranks(self._launcher) as ranks:
            entered = (case for case in cases if contender in case.contenders)
            return {case.id: self._examine(ranks, case, contender, rounds) for case in entered}

    def workload_fails(self, case: Case, passes: int) -> bool:
        """Whether fresh ranks fail to make that many passes, and find their right answers, with no metric."""
        passes = max(passes, WARM_UP_ROUNDS)
        if case.id not in self.broken and passes > self._sound_for[case.id]:
            try:
                with Ranks(self._launcher) as ranks:
                    self._run(ranks, case, _NO_METRIC, passes - WARM_UP_ROUNDS)
                self._sound_for[case.id] = passes
            except CaseFailed as failure:
                self.broken[case.id] = _of_the_workload(failure)
        return case.id in self.broken

    def _examine(self, ranks: Ranks, case: Case, contender: Contender, rounds: int) -> Records:
        if case.id in self.broken:
            return self.broken[case.id].records(case, contender)
        try:
            verdict = self._run(ranks, case, contender, rounds).verdict(contender.label)
            self._vary(ranks, case, contender)
            return Records(verdicts=[verdict])
        except CaseFailed as failure:
            if failure.status != "skipped":
                ranks.close()
            if failure.status not in ("skipped", "wrong") and self.workload_fails(case, failure.passes):
                return self.broken[case.id].records(case, contender)
            return failure.records(case, contender)

    def _vary(self, ranks: Ranks, case: Case, contender: Contender) -> None:
        """One batch repeated has the same mean however many updates are dropped, and dropping is fast."""
        if case.distinct_batches != 1 or (case.batches or 1) == 1:
            return
        varied = case.model_copy(update={"batches": VARIED_BATCHES, "distinct_batches": VARIED_BATCHES})
        try:
            self._run(ranks, varied, contender, 0)
        except CaseFailed as failure:
            if failure.status == "wrong":
                failure.reason += f" (on {VARIED_BATCHES} distinct batches of the case's size)"
            raise

    def _run(self, ranks: Ranks, case: Case, contender: Contender, rounds: int) -> CaseRunner:
        runner = CaseRunner(ranks.group(case), case, [contender], 0, self.known[case.id])
        for _ in range(rounds):
            runner.round()
        return runner


def admit(launcher: Launcher, cases: Sequence[Case], contender: Contender, rounds: int = 0) -> Records:
    """Verify a contender alone on each case's data. After a failure in company, pass the case's `rounds`."""
    records = Records()
    for found in Precheck(launcher).examine(cases, contender, rounds).values():
        records.extend(found)
    return records


def _of_the_workload(failure: CaseFailed) -> CaseFailed:
    if failure.status == "skipped":
        return failure
    reason = f"not the implementation's fault, as the workload fails with no metric too: {failure.reason}"
    return replace(failure, status="error", reason=reason, evidence=failure.evidence | {"cause": WORKLOAD})
