"""The verdicts and timings that each side has so far, and who is to blame when a shared launch fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..launch import Group, Launcher
from ..store import Case, Contender, Records, Timings, Verdict
from ..store.timings import THE_WORKLOAD
from ..store.verdict import SHARED_LAUNCH
from ..workloads.specs import always_in_group
from .case_runner import CaseRunner
from .consistency import Value, with_disagreements
from .isolation import GroupNeeds, Precheck
from .outcome import CaseFailed


@dataclass
class CaseState:
    """What one side has found in one case so far."""

    case: Case
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    timings: list[Timings] = field(default_factory=list)
    launches: int = 0
    settled: set[str] = field(default_factory=set)
    """The contenders that the stopping rule needs no more launches of."""

    @property
    def passing(self) -> list[Contender]:
        passed = {label for label, verdict in self.verdicts.items() if verdict.status == "pass"}
        return [contender for contender in self.case.contenders if contender.label in passed]

    def add_launch(self, runner: CaseRunner) -> None:
        timings = runner.timings()
        self.timings += timings
        self.launches += 1
        for label in self.verdicts.keys() & {one.contender for one in timings}:
            earlier, verdict = self.verdicts[label], runner.verdict(label)
            error = max(earlier.error or 0.0, verdict.error or 0.0)
            self.verdicts[label] = verdict.model_copy(update={"error": None if verdict.random else error})

    def restart(self, records: Records) -> None:
        """Take new verdicts, and drop all times, since a faulty contender may have disturbed the others."""
        self.verdicts |= {verdict.contender: verdict for verdict in records.verdicts}
        self.files |= records.files
        self.timings, self.launches, self.settled = [], 0, set()

    def abandon(self, failure: CaseFailed) -> None:
        for contender in self.passing:
            self.restart(failure.records(self.case, contender))


class Side:
    """One version of the code under test, with its state in each case."""

    def __init__(
        self,
        launcher: Launcher,
        cases: Sequence[Case],
        on_progress: Callable[[str], None],
        needs: GroupNeeds | None = None,
    ) -> None:
        """Verify each implementation alone, on the data of each case that lists it.

        Sides that are timed in turns share `needs`, so that both have a process group or neither has.
        """
        self.launcher = launcher
        self.states = {case.id: CaseState(case) for case in cases}
        self._precheck = Precheck(launcher, needs)
        metrics = (one for case in cases for one in case.contenders if one.role == "metric")
        for contender in dict.fromkeys(metrics):
            on_progress(f"verifying {contender.label}")
            for case_id, records in self._precheck.verify(cases, contender).items():
                self.states[case_id].restart(records)
        for case_id, failure in self._precheck.broken.items():
            self.states[case_id].abandon(failure)

    def in_group(self, case: Case) -> bool:
        return self._precheck.in_group(case)

    def start(self, group: Group, case_id: str, labels: Sequence[str]) -> CaseRunner:
        """Build and warm up these contenders and the case's baselines, for the case's next launch."""
        state = self.states[case_id]
        contenders = [one for one in state.case.contenders if one.label in labels or one.role != "metric"]
        return self._precheck.start(group, state.case, contenders, state.launches)

    def values(self, case_id: str) -> dict[str, Value]:
        """Return the value of each passing contender, in a case that has no reference to settle it."""
        check = self._precheck.consistency.get(case_id)
        passing = [one.label for one in self.states[case_id].passing] if check else []
        return {label: check.values[label] for label in passing if check and label in check.values}

    def records(self, base: "Side | None" = None) -> Records:
        """Return all results, and mark each value that is not another contender's, or its own on `base`."""
        records = Records()
        for case_id, state in self.states.items():
            values = self.values(case_id)
            on_base = base.values(case_id) if base and values else {}
            verdicts = with_disagreements(state.verdicts, values, on_base)
            needs = self._precheck.needs[case_id]
            if state.case.world_size == 1 and always_in_group(state.case):
                needs = [THE_WORKLOAD]
            timings = [one.model_copy(update={"group_needed_by": list(needs)}) for one in state.timings]
            records.extend(Records(verdicts, timings, files=state.files))
        return records

    def blame(self, case_ids: Sequence[str], failure: CaseFailed) -> None:
        """Give verdicts for a failure in the last of these cases, which the same ranks ran one after another.

        At least one contender stops passing, or the case gains a process group, so timing again must end.
        """
        *earlier, state = (self.states[case_id] for case_id in case_ids)
        in_group = self.in_group(state.case)
        found = self._find_culprit([state], failure)
        if self.in_group(state.case) != in_group:  # Somebody first calls a collective after the warm-up.
            state.restart(Records())
            return
        if found:
            return
        if self._precheck.workload_fails(state.case, failure.passes):
            state.abandon(self._precheck.broken[state.case.id])
        # A fault can build up over the cases, as a leak does.
        elif not earlier or not self._find_culprit([*earlier, state], failure):
            state.abandon(_without_culprit(failure))

    def _find_culprit(self, states: Sequence[CaseState], failure: CaseFailed) -> bool:
        """Rerun the last case's contenders alone, first the one whose turn it was, until one fails."""
        rounds, broken = max(state.case.rounds for state in states), self._precheck.broken
        for suspect in sorted(states[-1].passing, key=lambda contender: contender.label != failure.label):
            cases = [state.case for state in states if suspect in state.passing]
            found = self._precheck.verify(cases, suspect, rounds)
            faults = {key: records for key, records in found.items() if records.verdicts[0].status != "pass"}
            for case_id, records in faults.items():
                if case_id in broken:
                    self.states[case_id].abandon(broken[case_id])
                else:
                    self.states[case_id].restart(records)
            if faults:
                return True
        return False


def _without_culprit(failure: CaseFailed) -> CaseFailed:
    """Reword a failure that no contender shows alone. Any of them may be its cause, so none can be ranked."""
    moment = f"the turn of {failure.label}" if failure.label else "its set-up"
    reason = (
        f"no implementation fails alone, but the launch that they shared failed in {moment} ({failure}). "
        "Either one of them disturbs another, or one fails only now and then. Run fewer together to find it"
    )
    return replace(failure, status="error", reason=reason, evidence={"cause": SHARED_LAUNCH})
