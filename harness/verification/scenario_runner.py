"""Runs many scenarios in the same ranks, without blaming one for what another has left behind."""

import pickle
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from ..catalog import Expectation
from ..oracle.expectations import Refused
from ..store.verdict import REFERENCE, Status
from .conditions import conditions
from .expected import Expecter
from .outcome import NOT_APPLICABLE, Outcome
from .program import Program
from .program_runner import ProgramRunner

_AFTER_ANOTHER = "back-to-back"
"""The scenario that is blamed for a failure which does not show in fresh ranks."""
_LARGE_BYTES = 4 << 20
_PLAIN = ("even", "no-group", "compute-twice", "update-after-compute", "reset")


class ScenarioRunner:
    def __init__(self, runner: ProgramRunner, expecter: Expecter) -> None:
        self._runner = runner
        self._expecter = expecter
        self.outcomes: dict[tuple[str, int], Outcome] = {}
        """The outcome for each scenario and world size. Only `whole` gives its program's steps for sure."""
        self._compressed: dict[tuple[str, int], bytes] = {}

    def whole(self, key: tuple[str, int]) -> Outcome:
        """Return a failure with the steps of its program."""
        packed = self._compressed.get(key)
        return pickle.loads(zlib.decompress(packed)) if packed else self.outcomes[key]

    @property
    def failed(self) -> set[str]:
        return {name for (name, _), outcome in self.outcomes.items() if outcome.failed}

    def take_over(self, others: Iterable[Self]) -> None:
        """Add the outcomes at other world sizes. A reference that gives no value is reported once."""
        for other in others:
            self.outcomes |= other.outcomes
            self._compressed |= other._compressed
        if last := min(self._sizes_without_reference, default=None):
            self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if key[1] <= last}

    @property
    def _sizes_without_reference(self) -> list[int]:
        return [size for (_, size), one in self.outcomes.items() if one.failed and one.kind == REFERENCE]

    def run(self, name: str, programs: Iterable[Program]) -> None:
        """Run a scenario. It fails with its first program that fails, and is skipped only if all are."""
        if self._sizes_without_reference:
            return
        outcomes = []
        for drawn in programs:
            program, undefined = self._expecter.attach(drawn)
            found = [self._run_program(name, program)] if program else self._unjudged(name, drawn, undefined)
            outcomes += [one if one.failed else _without_steps(one) for one in found]
            if outcomes and outcomes[-1].failed:
                break
        if outcomes := [one for one in outcomes if one.kind != NOT_APPLICABLE]:
            worst = max(outcomes, key=lambda one: (one.failed, one.status == "pass", one.error or 0.0))
            self._record(name, worst)

    def _unjudged(self, name: str, program: Program, undefined: Expectation | None) -> list[Outcome]:
        """Return the outcome, if there is to be one, of a program that has no value to compare with."""
        if undefined is None or (self._expecter.definition.catalogued and not program.own):
            return []
        if isinstance(undefined, Refused):
            return [Outcome("skipped", program, reason=f"not tried: {undefined.undefined}")]
        # Hard rows may be outside a user's metric. Plain ones cannot be: then nothing would be checked.
        status: Status = "error" if name in _PLAIN else "skipped"
        reason = f"there is no right value to compare with: {undefined.undefined}"
        return [Outcome(status, program, REFERENCE, reason)]

    def _record(self, name: str, outcome: Outcome) -> None:
        key = name, outcome.program.world_size
        if key in self.outcomes and self.outcomes[key].failed:
            return
        # Rows of many classes would fill the memory. They are nearly constant, so they compress well.
        if outcome.program.drawn_bytes > _LARGE_BYTES:
            self._compressed[key] = zlib.compress(pickle.dumps(outcome), 1)
            outcome = _without_steps(outcome)
        self.outcomes[key] = outcome

    def _run_program(self, name: str, program: Program) -> Outcome:
        """Run a program. A failure counts only once it has shown in fresh ranks."""
        even = self.outcomes.get(("even", program.world_size))
        if even and even.status == "hang":
            return Outcome("skipped", program, reason="not tried, since even shards hang already")
        # Where a failure is likely, starting in fresh ranks saves running the program twice.
        likely = self.failed & {name, "even", *conditions(program, self._expecter.definition.kind)}
        if program.nccl_rules and "empty-rank" in likely:
            return Outcome("skipped", program, reason="not tried, since an empty rank fails already")
        history = self._runner.history
        outcome = first = self._runner.run(program, fresh=bool(likely) or program.heavy)
        if first.failed and not first.fresh:
            outcome = self._runner.run(program, fresh=True)
            if not outcome.failed:
                self._explain(name, first, history, program)
        if outcome.failed:
            self._runner.pool.discard()
        return outcome

    def _explain(self, name: str, first: Outcome, history: list[Program], program: Program) -> None:
        """Record the fault of a `program` that passes in fresh ranks, but failed after `history`."""
        known = self.outcomes.get((_AFTER_ANOTHER, program.world_size))
        if known and known.failed:
            return
        for before in (history[-1:], history) if len(history) > 1 else (history,):
            steps = [step for one in (*before, program) for step in one.steps]
            together = replace(program.with_steps(steps), own=any(one.own for one in (*before, program)))
            outcome = self._runner.run(together, fresh=True)
            self._runner.pool.discard()
            if outcome.failed:
                reason = f"{name} fails only after another instance has run in the process: {outcome.reason}"
                self._record(_AFTER_ANOTHER, replace(outcome, reason=reason))
                return
        # An overloaded machine can look like a deadlock, but it cannot make a value wrong.
        if first.status != "hang":
            reason = f"{name} failed once, and not when it was run again: {first.reason}"
            self._record(_AFTER_ANOTHER, replace(first, reason=reason))


def _without_steps(outcome: Outcome) -> Outcome:
    return replace(outcome, program=outcome.program.with_steps(()))
