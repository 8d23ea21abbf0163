"""Timing the two sides in turns, with more launches for whatever stays inconclusive.

Each launch starts a fresh group of ranks for each side. The supervisor waits for every turn, so one side
sleeps while the other works, and both meet the same moods of the machine.
"""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from ..analysis import slowdowns
from ..analysis.slowdowns import launches_at
from ..launch import Group, JobFailed
from ..report.units import counted
from ..store import Case, Contender, Records, Run
from ..study import Setup
from ..study.plan import shown_path
from ..timing import CaseFailed, CaseRunner
from ..timing.isolation import Precheck, Ranks
from ..timing.loop import admit_all, investigate
from . import affinity

T = TypeVar("T")

# Rounds cost less than launches, so a quick contender gets more than the config's, to fill this time.
_PAIRED_SECONDS = 0.2
_MOST_ROUNDS = 100


class Side:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.precheck = Precheck(setup.launcher)
        self.states = admit_all(self.precheck, setup.plan.cases, lambda text: None)
        self.sources: dict[str, str] = {}

    def admitted(self, case: str) -> dict[str, Contender]:
        return {one.label: one for one in self.states[case].admitted} if case in self.states else {}

    def records(self) -> Records:
        records = Records()
        for state in self.states.values():
            records.extend(state.records())
        return records

    def so_far(self) -> Run:
        return Run(Path(), self.setup.manifest, self.records())


def take_turns(base: Setup, new: Setup, bias: float, tell: Callable[[str], None]) -> tuple[Side, Side]:
    tell("verifying the timed cases")
    sides = Side(base), Side(new)
    match, gate = _Match(sides), new.request.config.gate
    for look in range(slowdowns.LOOKS):
        # A look that the budget cuts short takes the place of the whole one, and is the last.
        while behind := match.behind(look):
            launch = min(match.launches[case.id] for case in behind) + 1
            cases = counted(len(behind), "inconclusive case" if look else "case")
            tell(f"timing in turns: launch {launch}, for {cases}")
            match.launch(behind)
        match.deadline = min(match.deadline, time.monotonic() + gate.budget_seconds)
        checks = slowdowns.paired(sides[0].so_far(), sides[1].so_far(), gate.threshold, bias=bias)
        undecided = slowdowns.undecided(checks)
        match.settled = {(check.where, check.contender) for check in checks} - undecided
    return sides


class _Match:
    def __init__(self, sides: tuple[Side, Side]) -> None:
        self.launches: Counter[str] = Counter()
        self.settled: set[tuple[str, str]] = set()
        """The cases and contenders that need no more launches."""
        self.deadline = math.inf
        self._sides = sides

    def behind(self, look: int) -> list[Case]:
        """The cases that need another launch before this look, with those that can share ranks together."""
        cases = [
            case
            for case in self._sides[1].setup.plan.cases
            if self._labels(case)
            and self._affordable(case)
            and self.launches[case.id] < launches_at(look, case.launches)
        ]
        return sorted(cases, key=lambda case: (case.world_size, case.threads))

    def launch(self, cases: Sequence[Case]) -> None:
        with ExitStack() as stack:
            ranks = {side: stack.enter_context(Ranks(side.setup.launcher)) for side in self._sides}
            for case in filter(self._affordable, cases):
                self._time(case, self._labels(case), ranks)

    def _affordable(self, case: Case) -> bool:
        """The budget is for further launches. A case that had to start again still gets its first ones."""
        return time.monotonic() < self.deadline or self.launches[case.id] < launches_at(0, case.launches)

    def _labels(self, case: Case) -> list[str]:
        base, new = (side.admitted(case.id) for side in self._sides)
        return [label for label in new if label in base and (case.id, label) not in self.settled]

    def _time(self, case: Case, labels: list[str], ranks: dict[Side, Ranks]) -> None:
        launch = self.launches[case.id]
        order = self._sides[:: -1 if launch % 2 else 1]
        groups = {side: ranks[side].group(case) for side in order}
        runners = {}
        try:
            for side in order:
                _call(groups[side], affinity.pin_to_cores, affinity.cores_for(case, launch))
                own = [side.admitted(case.id)[label] for label in labels]
                its_case = side.states[case.id].case
                runners[side] = CaseRunner(groups[side], its_case, own, launch, side.precheck.known[case.id])
                if launch == 0:
                    hashes = _call(groups[side], affinity.loaded)
                    side.sources |= {shown_path(file): digest for file, digest in hashes.items()}
            for label in random.Random(f"{case.seed} {case.id} {launch}").sample(labels, len(labels)):
                rounds, started = 0, time.monotonic()
                while _wants_more(case, rounds, started):
                    # Strictly in turn: a side that went twice running would find its caches warm.
                    for side in order:
                        runners[side].round([label])
                    rounds += 1
        except CaseFailed as failure:
            self._start_again(case, side, failure, ranks)
            return
        for side, runner in runners.items():
            side.states[case.id].timings += runner.timings()
        self.launches[case.id] += 1

    def _start_again(self, case: Case, side: Side, failure: CaseFailed, ranks: dict[Side, Ranks]) -> None:
        for each in self._sides:
            ranks[each].close()
            each.states[case.id].timings = []
        self.launches[case.id] = 0
        self.settled = {pair for pair in self.settled if pair[0] != case.id}
        investigate(side.precheck, side.states[case.id], failure)


def _wants_more(case: Case, rounds: int, started: float) -> bool:
    return rounds < case.rounds or (rounds < _MOST_ROUNDS and time.monotonic() < started + _PAIRED_SECONDS)


def _call(group: Group, function: Callable[..., T], *args: object) -> T:
    """What rank 0 returns. A failure is settled like one in a turn."""
    try:
        return group.call(function, *args)[0]
    except JobFailed as failed:
        raise CaseFailed(failed.failure.status, failed.failure.reason, None, 0) from None
