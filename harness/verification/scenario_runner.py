"""Playing the scenarios, many in the same ranks, without blaming one for what another left behind."""

from collections.abc import Sequence
from dataclasses import replace

from ..catalog import DEFINITIONS
from ..store.verdict import REFERENCE, Status
from .conditions import conditions
from .outcome import Outcome
from .program import Program
from .program_runner import ProgramRunner
from .referee import Referee

LEFTOVERS = "back-to-back"
"""The scenario that takes a failure which does not show in ranks of its own."""
_PLAIN = ("even", "no-group", "compute-twice", "update-after-compute", "reset")


class ScenarioRunner:
    def __init__(self, runner: ProgramRunner, referee: Referee) -> None:
        self._runner = runner
        self._referee = referee
        self.outcomes: dict[tuple[str, int], Outcome] = {}
        """By scenario and world size."""
        self._without_reference = False

    @property
    def failed(self) -> set[str]:
        return {name for (name, _), outcome in self.outcomes.items() if outcome.failed}

    def run(self, name: str, programs: Sequence[Program]) -> None:
        """A scenario fails with its first program that fails, and is skipped only if all of them are."""
        if self._without_reference:
            return
        outcomes = []
        for program in filter(None, map(self._referee.brief, programs)):
            outcomes.append(self._try(name, program))
            if outcomes[-1].failed:
                break
        if outcomes:
            worst = max(outcomes, key=lambda one: (one.failed, one.status == "pass", one.error or 0.0))
            self._record(name, worst)
        elif programs and self._referee.definition.name not in DEFINITIONS:
            # Hard rows may be outside a user's metric. Plain ones cannot be: then nothing would be checked.
            self._without_reference = name in _PLAIN
            reason = f"there is no right value to compare with: {self._referee.objection}"
            status: Status = "error" if self._without_reference else "skipped"
            self._record(name, Outcome(status, programs[0], REFERENCE, reason))

    def _record(self, name: str, outcome: Outcome) -> None:
        key = name, outcome.program.world_size
        if key not in self.outcomes or not self.outcomes[key].failed:
            self.outcomes[key] = outcome

    def _try(self, name: str, program: Program) -> Outcome:
        even = self.outcomes.get(("even", program.world_size))
        if even and even.status == "hang":
            return Outcome("skipped", program, reason="not tried, since even shards hang already")
        # Where a failure is likely, starting afresh saves meeting it twice.
        likely = self.failed & {name, "even", *conditions(program, self._referee.definition.inputs)}
        history = list(self._runner.history)
        outcome = first = self._runner.play(program, fresh=bool(likely) or program.heavy)
        if first.failed and not first.fresh:
            outcome = self._runner.play(program, fresh=True)
            if not outcome.failed:
                self._explain(name, first, history, program)
        if outcome.failed:
            self._runner.close()
        return outcome

    def _explain(self, name: str, first: Outcome, history: list[Program], program: Program) -> None:
        """`program` passes alone, but failed after `history`. That is a fault too, though not its own."""
        known = self.outcomes.get((LEFTOVERS, program.world_size))
        if known and known.failed:
            return
        for before in (history[-1:], history) if len(history) > 1 else (history,):
            steps = [step for one in (*before, program) for step in one.steps]
            outcome = self._runner.play(program.with_steps(steps), fresh=True)
            self._runner.close()
            if outcome.failed:
                reason = f"{name} fails only after another instance has run in the process: {outcome.reason}"
                self._record(LEFTOVERS, replace(outcome, reason=reason))
                return
        # A starved machine can look like a deadlock, but it cannot make a value wrong.
        if first.status != "hang":
            reason = f"{name} failed once, and not when it was played again: {first.reason}"
            self._record(LEFTOVERS, replace(first, reason=reason))
