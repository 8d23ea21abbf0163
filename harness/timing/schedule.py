"""Which launches time a set of cases, and who is blamed when one fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..launch import Launcher
from ..store import Case, Contender, Records, Timings, Verdict
from .alone import Examiner, Ranks
from .bench import Bench
from .outcome import BenchFailed


@dataclass
class _Standing:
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

    def keep(self, bench: Bench) -> None:
        self.timings += bench.timings()
        self.launches += 1
        for contender in self.admitted:
            earlier, verdict = self.verdicts[contender.label], bench.verdict(contender.label)
            error = max(earlier.error or 0.0, verdict.error or 0.0)
            self.verdicts[contender.label] = verdict.model_copy(update={"error": error})

    def expel(self, records: Records) -> None:
        """Times taken in the company of a faulty contender are suspect, so the case starts again."""
        self.verdicts |= {verdict.contender: verdict for verdict in records.verdicts}
        self.files |= records.files
        self.timings, self.launches = [], 0

    def abandon(self, failure: BenchFailed) -> None:
        for contender in self.admitted:
            self.expel(failure.records(self.case, contender))


def time_cases(launcher: Launcher, cases: Sequence[Case], on_progress: Callable[[str], None]) -> Records:
    """A verdict for each implementation in each case, and timings for those that passed."""
    examiner = Examiner(launcher)
    standings = {case.id: _Standing(case) for case in cases}
    records = Records()
    for contender in dict.fromkeys(
        entry for case in cases for entry in case.contenders if entry.role == "metric"
    ):
        on_progress(f"verifying {contender.label}")
        found = examiner.examine(cases, contender)
        records.files |= found.files
        for verdict in found.verdicts:
            standings[str(verdict.case)].verdicts[contender.label] = verdict
    for case_id, failure in examiner.broken.items():
        standings[case_id].abandon(failure)

    while pending := [standing for standing in standings.values() if standing.pending]:
        furthest_behind = max(pending, key=lambda standing: standing.case.launches - standing.launches)
        on_progress(f"timing, launch {furthest_behind.launches + 1} of {furthest_behind.case.launches}")
        _launch(launcher, examiner, pending)

    for standing in standings.values():
        records.extend(Records(list(standing.verdicts.values()), standing.timings, files=standing.files))
    return records


def _launch(launcher: Launcher, examiner: Examiner, standings: Sequence[_Standing]) -> None:
    together: list[_Standing] = []
    with Ranks(launcher) as ranks:
        for standing in standings:
            together.append(standing)
            case = standing.case
            contenders = standing.admitted + [entry for entry in case.contenders if entry.role != "metric"]
            try:
                bench = Bench(ranks.group(case), case, contenders, standing.launches, examiner.known[case.id])
                for _ in range(case.rounds):
                    bench.round()
            except BenchFailed as failure:
                ranks.close()
                _investigate(examiner, together, failure)
                together = []
            else:
                standing.keep(bench)


def _investigate(examiner: Examiner, together: Sequence[_Standing], failure: BenchFailed) -> None:
    """`together` are the cases that the failed ranks had run, the last of them the one that failed.

    Always leaves fewer contenders, so that timing again comes to an end.
    """
    standing = together[-1]
    if _expel_culprit(examiner, [standing], failure):
        return
    if examiner.workload_fails(standing.case, failure.passes):
        standing.abandon(examiner.broken[standing.case.id])
    # A fault can build up over the cases, as a leak does.
    elif len(together) == 1 or not _expel_culprit(examiner, together, failure):
        standing.abandon(_of_nobody(failure))


def _expel_culprit(examiner: Examiner, standings: Sequence[_Standing], failure: BenchFailed) -> bool:
    """Rerun the last case's contenders alone, first the one whose turn it was, until one of them fails."""
    rounds = max(standing.case.rounds for standing in standings)
    for suspect in sorted(standings[-1].admitted, key=lambda contender: contender.label != failure.label):
        entered = {standing.case.id: standing for standing in standings if suspect in standing.admitted}
        found = examiner.examine([standing.case for standing in entered.values()], suspect, rounds)
        faults = [verdict for verdict in found.verdicts if verdict.status != "pass"]
        for verdict in faults:
            standing = entered[str(verdict.case)]
            if standing.case.id in examiner.broken:
                standing.abandon(examiner.broken[standing.case.id])
            else:
                standing.expel(Records([verdict], files=found.files))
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
    return replace(failure, status="error", reason=reason, evidence={"cause": "shared-launch"})
