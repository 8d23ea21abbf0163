"""Which launches time a set of cases, and who is blamed when one fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..launch import Launcher
from ..store import Case, Contender, Records, Timings, Verdict
from ..store.verdict import SHARED_LAUNCH
from .case_runner import CaseRunner
from .isolation import Precheck, Ranks
from .outcome import CaseFailed


@dataclass
class CaseState:
    """Where one case stands."""

    case: Case
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    timings: list[Timings] = field(default_factory=list)
    launches: int = 0

    @property
    def admitted(self) -> list[Contender]:
        passed = {label for label, verdict in self.verdicts.items() if verdict.status == "pass"}
        return [contender for contender in self.case.contenders if contender.label in passed]

    @property
    def pending(self) -> bool:
        return bool(self.admitted) and self.launches < self.case.launches

    def records(self) -> Records:
        return Records(list(self.verdicts.values()), self.timings, files=self.files)

    def keep(self, runner: CaseRunner) -> None:
        self.timings += runner.timings()
        self.launches += 1
        for contender in self.admitted:
            earlier, verdict = self.verdicts[contender.label], runner.verdict(contender.label)
            error = max(earlier.error or 0.0, verdict.error or 0.0)
            self.verdicts[contender.label] = verdict.model_copy(update={"error": error})

    def restart(self, records: Records) -> None:
        """Take new verdicts. Times taken in the company of a faulty contender are suspect, so all go."""
        self.verdicts |= {verdict.contender: verdict for verdict in records.verdicts}
        self.files |= records.files
        self.timings, self.launches = [], 0

    def abandon(self, failure: CaseFailed) -> None:
        for contender in self.admitted:
            self.restart(failure.records(self.case, contender))


def time_cases(launcher: Launcher, cases: Sequence[Case], on_progress: Callable[[str], None]) -> Records:
    """A verdict for each implementation in each case, and timings for those that passed."""
    precheck = Precheck(launcher)
    states = admit_all(precheck, cases, on_progress).values()
    while pending := [state for state in states if state.pending]:
        furthest_behind = max(pending, key=lambda state: state.case.launches - state.launches)
        on_progress(f"timing, launch {furthest_behind.launches + 1} of {furthest_behind.case.launches}")
        _launch(launcher, precheck, pending)
    records = Records()
    for state in states:
        records.extend(state.records())
    return records


def admit_all(
    precheck: Precheck, cases: Sequence[Case], on_progress: Callable[[str], None]
) -> dict[str, CaseState]:
    """Verify each implementation alone on the data of each case that lists it."""
    states = {case.id: CaseState(case) for case in cases}
    entries = (contender for case in cases for contender in case.contenders if contender.role == "metric")
    for contender in dict.fromkeys(entries):
        on_progress(f"verifying {contender.label}")
        for case_id, records in precheck.examine(cases, contender).items():
            states[case_id].restart(records)
    for case_id, failure in precheck.broken.items():
        states[case_id].abandon(failure)
    return states


def _launch(launcher: Launcher, precheck: Precheck, states: Sequence[CaseState]) -> None:
    earlier: list[CaseState] = []
    with Ranks(launcher) as ranks:
        for state in states:
            case = state.case
            contenders = state.admitted + [entry for entry in case.contenders if entry.role != "metric"]
            try:
                runner = CaseRunner(
                    ranks.group(case), case, contenders, state.launches, precheck.known[case.id]
                )
                for _ in range(case.rounds):
                    runner.round()
            except CaseFailed as failure:
                ranks.close()
                investigate(precheck, state, failure, earlier)
                earlier = []
            else:
                state.keep(runner)
                earlier.append(state)


def investigate(
    precheck: Precheck, state: CaseState, failure: CaseFailed, earlier: Sequence[CaseState] = ()
) -> None:
    """Settle a failure in a shared launch, whose ranks had run the `earlier` cases before this one.

    Always leaves fewer contenders, so that timing again comes to an end.
    """
    if _expel_culprit(precheck, [state], failure):
        return
    if precheck.workload_fails(state.case, failure.passes):
        state.abandon(precheck.broken[state.case.id])
    # A fault can build up over the cases, as a leak does.
    elif not earlier or not _expel_culprit(precheck, [*earlier, state], failure):
        state.abandon(_of_nobody(failure))


def _expel_culprit(precheck: Precheck, states: Sequence[CaseState], failure: CaseFailed) -> bool:
    """Rerun the last case's contenders alone, first the one whose turn it was, until one of them fails."""
    rounds = max(state.case.rounds for state in states)
    for suspect in sorted(states[-1].admitted, key=lambda contender: contender.label != failure.label):
        entered = {state.case.id: state for state in states if suspect in state.admitted}
        found = precheck.examine([state.case for state in entered.values()], suspect, rounds)
        faults = {key: records for key, records in found.items() if records.verdicts[0].status != "pass"}
        for case_id, records in faults.items():
            if case_id in precheck.broken:
                entered[case_id].abandon(precheck.broken[case_id])
            else:
                entered[case_id].restart(records)
        if faults:
            return True
    return False


def _of_nobody(failure: CaseFailed) -> CaseFailed:
    """The one whose turn it was may be a victim, and the others are not cleared: nobody can be ranked."""
    moment = f"the turn of {failure.label}" if failure.label else "its set-up"
    reason = (
        f"no implementation fails alone, but their shared launch did, in {moment} ({failure}). One of them "
        "disturbs another or fails only now and then; run fewer together to find out which"
    )
    return replace(failure, status="error", reason=reason, evidence={"cause": SHARED_LAUNCH})
