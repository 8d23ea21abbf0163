"""Finds out whether a failure is distributed, which others share its cause, and its smallest form."""

import time
from dataclasses import dataclass, field, replace

from ..libraries import LIBRARIES, KnownFault
from .conditions import conditions
from .expected import Expecter
from .outcome import WRONG_VALUES, Outcome
from .program import Build, Program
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
        framework: str,
    ) -> None:
        self._runner = runner
        self._expecter = expecter
        self._framework = framework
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

    def inherited(self, outcome: Outcome, distributed: bool, shipped: bool) -> KnownFault | None:
        """Return the known fault of a library's base class whose remedy makes this program pass.

        A `shipped` contender may be the library itself. Only a fault of this back end is named for it.
        """
        faults = _known_faults(outcome, conditions(outcome.program), distributed, self._framework)
        for fault in (one for one in faults if one.backend or not shipped):
            steps = [
                replace(one, remedy=fault.apply) if isinstance(one, Build) else one
                for one in outcome.program.steps
            ]
            mended = (
                not fault.apply
                or self._runner.run(outcome.program.with_steps(steps), fresh=True).status == "pass"
            )
            self._runner.pool.discard()
            if mended:
                return fault
        return None

    def cause(
        self,
        metric: str,
        scenario: str,
        outcome: Outcome,
        distributed: bool | None,
        inherited: KnownFault | None,
    ) -> Cause:
        """Return the earlier cause that explains this failure, or else a new one."""
        held = {"even", scenario, *conditions(outcome.program)}
        finite = outcome.error is not None
        for cause in self._causes:
            # What gives NaN or infinity does not explain a value that is merely off in another scenario.
            if outcome.kind in WRONG_VALUES and finite and not cause.finite and cause.scenario != scenario:
                continue
            # A fault in one process is there in many as well, whatever else may fail in the merging.
            alike = cause.symptom == outcome.symptom and not (cause.distributed and distributed is False)
            if (
                alike
                and cause.inherited == inherited
                and (outcome.kind not in _AMBIGUOUS or cause.scenario in held)
            ):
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


def _known_faults(
    outcome: Outcome, conditions: set[str], distributed: bool, framework: str
) -> list[KnownFault]:
    """List the faults that could explain a failure whose program holds these conditions."""
    stacks = "".join(rank.stack for rank in outcome.failure.ranks) if outcome.failure else ""
    stopped = outcome.status in ("hang", "crash")
    return [
        fault
        for library in LIBRARIES
        for fault in library.faults
        if (fault.backend == framework if fault.backend else fault.conditions & conditions)
        if fault.distributed == distributed
        if (fault.apply or (stopped and fault.frame in stacks))
    ]
