"""Times the base and the working tree turn and turn about, with more launches while a case is inconclusive.

Each launch starts a fresh group of ranks for each side. The supervisor waits for every turn, so one side
sleeps while the other works, and the machine's slow and fast periods fall on both alike.
"""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..analysis.looks import launches_at
from ..launch import Group, JobFailed, Rank
from ..store import Case, Run, Verdict
from ..study import Setup
from ..study.capacity import with_spares
from ..study.inventory import code_under_test, hash_files
from ..study.plan import shown_path
from ..timing import CaseFailed, CaseRunner
from ..timing.isolation import GroupNeeds
from ..timing.loop import time_sides
from ..timing.sides import Side
from ..timing.stopping import StoppingRule
from . import affinity, rules, slowdowns
from .slowdowns import Caution

# Rounds cost less than launches, so a quick contender gets more than the config's, to fill this time.
_PAIRED_SECONDS = 0.2
_MOST_ROUNDS = 100


class PairedSide(Side):
    """A side that runs on the same cores as the other, and records which files its ranks have loaded."""

    def __init__(self, setup: Setup, scenarios: Sequence[Verdict], needs: GroupNeeds) -> None:
        super().__init__(setup.launcher, setup.plan.cases, lambda text: None, needs)
        self.setup = setup
        self.sources: dict[str, str] = {}
        self._scenarios = scenarios

    def so_far(self, base: Side) -> Run:
        """Return what this side has found up to now, in the scenarios and in the timed cases."""
        records = self.records(base)
        records.verdicts += self._scenarios
        return Run(Path(), self.setup.manifest, records)

    def start(self, group: Group, case_id: str, labels: Sequence[str]) -> CaseRunner:
        state = self.states[case_id]
        try:
            group.call(affinity.pin_to_cores, affinity.cores_for(state.case, state.launches))
            runner = super().start(group, case_id, labels)
            hashes = {} if state.launches else group.call(_hash_loaded_code)[0]
        except JobFailed as failed:
            raise CaseFailed(failed.failure.status, failed.failure.reason, None, 0) from None
        self.sources |= {shown_path(file): digest for file, digest in hashes.items()}
        return runner


class UntilConclusive(StoppingRule):
    """Adds launches where it cannot yet tell whether the new side is slower. All cases share one budget."""

    sides: tuple[PairedSide, PairedSide]

    def __init__(
        self, base: PairedSide, new: PairedSide, caution: Caution, tell: Callable[[str], None]
    ) -> None:
        super().__init__((base, new), tell)
        self._gate = new.setup.request.config.gate
        self._caution = caution
        self.after_case()

    def labels(self, case: Case) -> list[str]:
        """Leave out what is broken, in whichever case or scenario: the check fails however fast it is."""
        return [label for label in super().labels(case) if (case.metric.label, label) not in self._broken]

    def rounds(self, case: Case) -> Iterator[list[str]]:
        """Give one contender all its rounds, and then the next."""
        labels, seed = self.labels(case), f"{case.seed} {case.id} {self.states[case.id].launches}"
        for label in random.Random(seed).sample(labels, len(labels)):
            rounds, enough = 0, time.monotonic() + _PAIRED_SECONDS
            while rounds < case.rounds or (rounds < _MOST_ROUNDS and time.monotonic() < enough):
                yield [label]
                rounds += 1

    def first_launches(self, case: Case) -> int:
        return launches_at(0, case.launches)

    def seconds_left(self, case: Case) -> float:
        return self._gate.budget_seconds - sum(self.further_seconds.values())

    def look(self) -> None:
        checks = slowdowns.paired(*self._runs(), self._gate.threshold, self._caution)
        settled = {(check.where, check.contender) for check in checks} - slowdowns.undecided(checks)
        for case_id, state in self.states.items():
            state.settled = {label for where, label in settled if where == case_id}

    def after_case(self) -> None:
        self._broken = rules.broken(*self._runs())

    def _runs(self) -> tuple[Run, Run]:
        base, new = self.sides
        return base.so_far(base), new.so_far(base)


def time_in_pairs(
    setups: Sequence[Setup],
    scenarios: Sequence[Sequence[Verdict]],
    caution: Caution,
    tell: Callable[[str], None],
) -> Sequence[PairedSide]:
    """Time the base and the new side. `scenarios` has the verdicts that each has had in the scenarios."""
    tell("verifying the timed cases")
    needs: GroupNeeds = defaultdict(list)
    with with_spares(setups) as prepared:
        base, new = (PairedSide(*side, needs) for side in zip(prepared, scenarios, strict=True))
        time_sides(UntilConclusive(base, new, caution, tell))
    return base, new


def _hash_loaded_code(rank: Rank) -> dict[str, str]:
    """Hash the code that rank 0 has run, including what was imported only on first use."""
    return hash_files(code_under_test()) if rank.index == 0 else {}
