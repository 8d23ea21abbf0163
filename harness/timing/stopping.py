"""The stopping rule, which adds launches to the cases that are undecided until a budget is spent."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic

from ..analysis.looks import LOOKS, launches_at
from ..analysis.ranking import Undecided, rank_cases
from ..store import Case
from .sides import CaseState, Side

_HOPE = 2
"""The launches that a question needs are a guess, so it is given up at this many times those in reach."""
_LARGE_RATIO = 1.25
"""Away from first place, a question is worth further launches only if it could hide a ratio this large."""


class StoppingRule:
    """Decides how many launches and rounds each case gets.

    At each of the looks that `analysis.looks` schedules, it settles the cases that need no more. This class
    asks `run`'s question, which contender is faster, and the gate's subclass whether a side is slower.
    """

    def __init__(self, sides: Sequence[Side], on_progress: Callable[[str], None]) -> None:
        self.sides = sides
        self.states = sides[-1].states
        """The last side's states. All sides have had equally many launches of a case."""
        self.on_progress = on_progress
        self.further_seconds: dict[str, float] = defaultdict(float)
        """The time that each case has spent on launches after its first look."""
        self._launch_seconds: dict[str, float] = {}

    def labels(self, case: Case) -> list[str]:
        """List the contenders that pass in the case on every side, and are not yet settled."""
        if any(case.id not in side.states for side in self.sides):
            return []
        *others, last = ([one.label for one in side.states[case.id].passing] for side in self.sides)
        wanted = set(last).intersection(*others) - self.states[case.id].settled
        return [label for label in last if label in wanted]

    def launches(self) -> Iterator[Iterable[Case]]:
        """Yield the cases of each further launch. They share its ranks as far as their sizes allow."""
        for look in range(LOOKS):
            timed = False
            while behind := [one for one in self.states.values() if self._is_behind(one, look)]:
                self.on_progress(self._describe(behind, look))
                yield self._one_by_one(behind)
                timed = True
            # If the budget ended between two looks, this tests the launches so far, and the rest do nothing.
            if timed:
                self.look()

    def rounds(self, case: Case) -> Iterable[list[str] | None]:
        """Yield the contenders of each further round of a launch. None means all, in a random order."""
        return [None] * case.rounds

    def first_launches(self, case: Case) -> int:
        """Count the launches before the first look, which no budget limits."""
        return launches_at(0, case.launches) if case.budget_seconds else case.launches

    def seconds_left(self, case: Case) -> float:
        return case.budget_seconds - self.further_seconds[case.id]

    def look(self) -> None:
        """Settle each case that has no open question which matters, and which its budget could decide."""
        cases = [one.case for one in self.states.values() if self.labels(one.case)]
        if not (cases := [case for case in cases if self.seconds_left(case) > 0]):
            return
        for ranking in rank_cases(cases, self.sides[-1].records()):
            case, state = ranking.case, self.states[ranking.case.id]
            within_reach = state.launches + self.seconds_left(case) / self._launch_seconds[case.id]
            if not any(_is_worth_launches(one, within_reach) for one in ranking.undecided):
                state.settled = set(self.labels(case))

    def after_case(self) -> None:
        """Take note of what the launch of one case has shown, before the next case starts."""

    def _is_behind(self, state: CaseState, look: int) -> bool:
        due = launches_at(look, state.case.launches)
        return bool(self.labels(state.case)) and state.launches < due and self._may_launch(state)

    def _may_launch(self, state: CaseState) -> bool:
        return state.launches < self.first_launches(state.case) or self.seconds_left(state.case) > 0

    def _one_by_one(self, states: Iterable[CaseState]) -> Iterator[Case]:
        """Yield the cases of one launch, so ordered that they share ranks, and note how long each takes."""
        for state in sorted(states, key=lambda one: (one.case.world_size, one.case.threads)):
            if self._may_launch(state):
                case, further, start = (
                    state.case,
                    state.launches >= self.first_launches(state.case),
                    monotonic(),
                )
                yield case
                self._launch_seconds[case.id] = seconds = monotonic() - start
                self.further_seconds[case.id] += seconds if further else 0.0
                self.after_case()

    def _describe(self, behind: Sequence[CaseState], look: int) -> str:
        launch = min(state.launches for state in behind) + 1
        if look:
            cases = "1 case" if len(behind) == 1 else f"{len(behind)} cases"
            return f"timing, further launch {launch}, to decide {cases}"
        return f"timing, launch {launch} of {max(self.first_launches(state.case) for state in behind)}"


def _is_worth_launches(question: Undecided, within_reach: float) -> bool:
    low, high = question.lead.interval or (0.0, math.inf)
    matters = question.for_first_place or high > _LARGE_RATIO or low < 1 / _LARGE_RATIO
    return matters and (question.needed or math.inf) <= _HOPE * within_reach
