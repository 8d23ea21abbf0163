"""Which launches time a set of cases, and who is blamed when one fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..launch import Launcher
from ..store import Case, Contender, Records, Timings, Verdict
from ..store.verdict import SHARED_LAUNCH
from .case_runner import Bench
from .isolation import Examiner, Ranks
from .outcome import BenchFailed


@dataclass
class Standing:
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

    def keep(self, bench: Bench) -> None:
        self.timings += bench.timings()
        self.launches += 1
        for contender in self.admitted:
            earlier, verdict = self.verdicts[contender.label], bench.verdict(contender.label)
            error = max(earlier.error or 0.0, verdict.error or 0.0)
            self.verdicts[contender.label] = verdict.model_copy(update={"error": error})

    def restart(self, records: Records) -> None:
        """Take new verdicts. Times taken in the company of a faulty contender are suspect, so all go."""
        self.verdicts |= {verdict.contender: verdict for verdict in records.verdicts}
        self.files |= records.files
        self.timings, self.launches = [], 0

    def abandon(self, failure: BenchFailed) -> None:
        for contender in self.admitted:
            self.restart(failure.records(self.case, contender))


def time_cases(launcher: Launcher, cases: Sequence[Case], on_progress: Callable[[str], None]) -> Records:
    """A verdict for each implementation in each case, and timings for those that passed."""
    examiner = Examiner(launcher)
    standings = admit_all(examiner, cases, on_progress).values()
    while pending := [standing for standing in standings if standing.pending]:
        furthest_behind = max(pending, key=lambda standing: standing.case.launches - standing.launches)
        on_progress(f"timing, launch {furthest_behind.launches + 1} of {furthest_behind.case.launches}")
        _launch(launcher, examiner, pending)
    records = Records()
    for standing in standings:
        records.extend(standing.records())
    return records


def admit_all(
    examiner: Examiner, cases: Sequence[Case], on_progress: Callable[[str], None]
) -> dict[str, Standing]:
    """Verify each implementation alone on the data of each case that lists it."""
    standings = {case.id: Standing(case) for case in cases}
    entries = (contender for case in cases for contender in case.contenders if contender.role == "metric")
    for contender in dict.fromkeys(entries):
        on_progress(f"verifying {contender.label}")
        for case_id, records in examiner.examine(cases, contender).items():
            standings[case_id].restart(records)
    for case_id, failure in examiner.broken.items():
        standings[case_id].abandon(failure)
    return standings


def _launch(launcher: Launcher, examiner: Examiner, standings: Sequence[Standing]) -> None:
    earlier: list[Standing] = []
    with Ranks(launcher) as ranks:
        for standing in standings:
            case = standing.case
            contenders = standing.admitted + [entry for entry in case.contenders if entry.role != "metric"]
            try:
                bench = Bench(ranks.group(case), case, contenders, standing.launches, examiner.known[case.id])
                for _ in range(case.rounds):
                    bench.round()
            except BenchFailed as failure:
                ranks.close()
                investigate(examiner, standing, failure, earlier)
                earlier = []
            else:
                standing.keep(bench)
                earlier.append(standing)


def investigate(
    examiner: Examiner, standing: Standing, failure: BenchFailed, earlier: Sequence[Standing] = ()
) -> None:
    """Settle a failure in a shared launch, whose ranks had run the `earlier` cases before this one.

    Always leaves fewer contenders, so that timing again comes to an end.
    """
    if _expel_culprit(examiner, [standing], failure):
        return
    if examiner.workload_fails(standing.case, failure.passes):
        standing.abandon(examiner.broken[standing.case.id])
    # A fault can build up over the cases, as a leak does.
    elif not earlier or not _expel_culprit(examiner, [*earlier, standing], failure):
        standing.abandon(_of_nobody(failure))


def _expel_culprit(examiner: Examiner, standings: Sequence[Standing], failure: BenchFailed) -> bool:
    """Rerun the last case's contenders alone, first the one whose turn it was, until one of them fails."""
    rounds = max(standing.case.rounds for standing in standings)
    for suspect in sorted(standings[-1].admitted, key=lambda contender: contender.label != failure.label):
        entered = {standing.case.id: standing for standing in standings if suspect in standing.admitted}
        found = examiner.examine([standing.case for standing in entered.values()], suspect, rounds)
        faults = {key: records for key, records in found.items() if records.verdicts[0].status != "pass"}
        for case_id, records in faults.items():
            if case_id in examiner.broken:
                entered[case_id].abandon(examiner.broken[case_id])
            else:
                entered[case_id].restart(records)
        if faults:
            return True
    return False


def _of_nobody(failure: BenchFailed) -> BenchFailed:
    """The one whose turn it was may be a victim, and the others are not cleared: nobody can be ranked."""
    moment = f"the turn of {failure.label}" if failure.label else "its set-up"
    reason = (
        f"no implementation fails alone, but their shared launch did, in {moment} ({failure}). One of them "
        "disturbs another or fails only now and then; run fewer together to find out which"
    )
    return replace(failure, status="error", reason=reason, evidence={"cause": SHARED_LAUNCH})
