"""Tells a fault that a metric inherits from its library's base class from a fault of its own.

A failure counts as one of a library's known faults only if three further runs of its program show that:

1. The fault's *control*, a minimal sound subclass of the base class, fails at the same step.
2. The control passes once the fault's remedy is applied to it.
3. The metric passes too once the remedy is applied to it, to the end of the program.

If only the third is missing, the metric has a fault of its own, which the inherited one was hiding. The
failure with the remedy applied is then the one to report.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ..inputs.batch import Rows
from ..judge.expectation import Either, Expectation
from ..libraries import LIBRARIES, KnownFault
from .conditions import conditions
from .outcome import Outcome
from .program import Build, Compute, ComputeScope, Program, Step, Update

_BATCH_TOTAL = 1.0004
"""What a control's batch adds up to. Both half-precision types round that by more than the tolerance."""


class Inheritance:
    """Examines the failures of one implementation."""

    def __init__(self, run: Callable[[Program], Outcome], framework: str, shipped: bool) -> None:
        """`run` runs a program in fresh ranks.

        A `shipped` implementation may be the library itself. Only a fault of this back end is named for it.
        """
        self._run = run
        faults = [fault for library in LIBRARIES for fault in library.faults]
        self._of_backend = [fault for fault in faults if fault.backend == framework]
        self._of_bases = [] if shipped else [fault for fault in faults if not fault.backend]

    def examine(self, program: Program, outcome: Outcome) -> tuple[Outcome, Program]:
        """Return the failure to report for `program`, and the program with the remedies that it needs.

        The failure is either `outcome`, marked as inherited or not, or the one that `outcome` was hiding.
        """
        if program.setting == "nccl-rules":
            return outcome, program
        for fault in self._of_backend if program.world_size > 1 else ():
            if self._run(outcome.program.with_remedies([fault])).status == "pass":
                return replace(outcome, inherited=fault), program
        latest, mended, inherited = outcome, program, None
        while latest.failed and (found := next(self._faults_behind(latest, mended), None)):
            fault, latest = found
            mended, inherited = mended.with_remedies([fault]), inherited or fault
        return (latest, program) if latest.failed else (replace(outcome, inherited=inherited), mended)

    def _faults_behind(self, outcome: Outcome, program: Program) -> Iterator[tuple[KnownFault, Outcome]]:
        """Yield each fault that its control shows here too, with the metric's outcome under its remedy."""
        held = conditions(outcome.program)
        for fault in self._of_bases:
            if fault in program.remedies or not fault.conditions & held:
                continue
            # This comes first since it is quick, and is skipped for a metric that cannot have the fault.
            mended = self._run(program.with_remedies([fault]))
            if mended.status != "skipped" and self._control_shows(fault, outcome.program):
                yield fault, mended

    def _control_shows(self, fault: KnownFault, program: Program) -> bool:
        control = _for_control(fault, program).with_remedies(self._of_backend)
        plain = self._run(control)
        at_same_step = plain.failed and len(plain.program.steps) == len(program.steps)
        return at_same_step and self._run(control.with_remedies([fault])).status == "pass"


def _for_control(fault: KnownFault, program: Program) -> Program:
    """Make the same program for the fault's control: every batch keeps its rank and its number of rows."""
    scopes = {scope.position: scope for scope in program.scopes()}

    def convert(position: int, step: Step) -> Step:
        match step:
            case Build():
                return replace(step, control=fault.control, offered=())
            case Update():
                count = len(step.rows)
                values = torch.full((count,), _total(step) / max(count, 1))
                rows = Rows.of((values, torch.ones(count, dtype=torch.int64)))
                return replace(step, rows=rows, dtype=None, mode=step.mode if step.raises else "as_given")
            case Compute():
                by_rank = _expected(scopes[position])
                return replace(step, expected=tuple(map(by_rank.get, range(program.world_size))))
        return step

    return program.with_steps(convert(position, step) for position, step in enumerate(program.steps))


def _total(update: Update) -> float:
    """A batch that raises adds up to less, or counting it would make up for losing another."""
    return _BATCH_TOTAL / 2 if update.raises else _BATCH_TOTAL


def _expected(scope: ComputeScope) -> dict[int, Expectation]:
    def total(updates: Sequence[Update]) -> Expectation:
        return Expectation(np.float64(sum(_total(one) * one.times for one in updates if len(one.rows))))

    return {
        rank: Either.of(total(scope.counted(group)), total(scope.at_most(group)))
        for group in scope.groups
        for rank in group
    }
