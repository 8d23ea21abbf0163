"""Finds out whether a failure is distributed, which others share its cause, and its smallest form."""

import time
from dataclasses import dataclass, field

from ..libraries import KnownFault
from .conditions import conditions
from .expected import Expecter
from .outcome import WRONG_VALUES, Outcome
from .program import Program
from .runners import ProgramRunner
from .shrinking import shrink

_AMBIGUOUS = (*WRONG_VALUES, "form", "hang", "crash")
"""The kinds of failure that many causes have in common. Any other symptom names its cause."""
_NEVER_GAINED = {"empty-rank", "one-rank-updates"}
"""The conditions that shrinking must not bring in, even if their own scenarios have not failed."""
_CLEAR_ERROR = 0.01


@dataclass
class Cause:
    name: str
    scenario: str
    """The first scenario that showed it."""
    symptom: str
    distributed: bool | None
    finite: bool
    """Whether the error was a number."""
    seconds_left: float
    """The time that is left for shrinking its failures."""
    reproducers: dict[str, str] = field(default_factory=dict)
    """The path of the reproducer for each scenario."""
    inherited: KnownFault | None = None


class Diagnosis:
    def __init__(
        self,
        runner: ProgramRunner,
        expecter: Expecter,
        failed: set[str],
        shrink_seconds: float,
    ) -> None:
        self._runner = runner
        self._expecter = expecter
        # Where even shards fail, every condition does, and none of them is the reason.
        self._failing_conditions = _NEVER_GAINED | (set() if "even" in failed else failed)
        self._shrink_seconds = shrink_seconds
        self._causes: list[Cause] = []

    def in_one_process(self, outcome: Outcome) -> Outcome | None:
        """Run the same batches on a single rank. Return None if that can say nothing."""
        if outcome.program.setting == "nccl-rules":
            return None
        if outcome.program.world_size == 1:
            return outcome
        program, _ = self._expecter.attach(outcome.program.in_one_process())
        if program is None:
            return None
        alone = self._runner.run(program)
        if alone.failed and not alone.fresh:
            alone = self._runner.run(program, fresh=True)
        if alone.failed:
            self._runner.pool.discard()
        return None if alone.status == "skipped" else alone

    def cause(
        self,
        metric: str,
        scenario: str,
        outcome: Outcome,
        distributed: bool | None,
    ) -> Cause:
        """Return the earlier cause that explains this failure, or else a new one."""
        held = {"even", scenario, *conditions(outcome.program)}
        finite, inherited = outcome.error is not None, outcome.inherited
        for cause in self._causes:
            if inherited and cause.inherited == inherited:
                return cause
            # What gives NaN or infinity does not explain a value that is merely off in another scenario.
            if outcome.kind in WRONG_VALUES and finite and not cause.finite and cause.scenario != scenario:
                continue
            # A fault in one process is there in many as well, whatever else may fail in the merging.
            alike = cause.symptom == outcome.symptom and not (cause.distributed and distributed is False)
            alike &= not (inherited or cause.inherited)
            if alike and (outcome.kind not in _AMBIGUOUS or cause.scenario in held):
                return cause
        # A line of code is the same in every metric that goes through it, so such a cause can span metrics.
        where = outcome.site or metric
        name = (
            f"{scenario}: {outcome.kind} in {where}"
            if outcome.kind in _AMBIGUOUS
            else f"{outcome.kind} in {where}"
        )
        name = inherited.name if inherited else name
        self._causes.append(
            Cause(name, scenario, outcome.symptom, distributed, finite, self._shrink_seconds, {}, inherited)
        )
        return self._causes[-1]

    def smallest(self, outcome: Outcome, cause: Cause) -> Outcome:
        """Shrink the failure in the time that its cause has left, and confirm it in fresh ranks."""
        if outcome.program.heavy or cause.seconds_left <= 0:
            return outcome
        deadline = time.monotonic() + cause.seconds_left
        small = shrink(outcome, lambda program: self._attempt(outcome, program, fresh=False), deadline)
        if not small.fresh and not self._attempt(outcome, small.program, fresh=True):
            small = shrink(outcome, lambda program: self._attempt(outcome, program, fresh=True), deadline)
        self._runner.pool.discard()
        cause.seconds_left = deadline - time.monotonic()
        return small

    def _attempt(self, original: Outcome, candidate: Program, *, fresh: bool) -> Outcome | None:
        if (conditions(candidate) - conditions(original.program)) & self._failing_conditions:
            return None
        program, _ = self._expecter.attach(candidate)
        if program is None:
            return None
        outcome = self._runner.run(program, fresh=fresh)
        return outcome if outcome.symptom == original.symptom and _as_clear(outcome, original) else None


def _as_clear(outcome: Outcome, original: Outcome) -> bool:
    """Tell whether the error is still large. Shrinking would else end just outside the tolerance."""
    if outcome.kind not in WRONG_VALUES or outcome.error is None:
        return True
    return outcome.error >= min(_CLEAR_ERROR, _CLEAR_ERROR if original.error is None else original.error / 2)
