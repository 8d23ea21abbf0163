"""Ranks on which one subject's programs are played, kept from one program to the next."""

from dataclasses import replace

from ..launch import Group, JobFailed, Launcher
from ..store import Subject
from . import worker
from .outcome import Outcome, broken, faults, judge
from .program import Compute, Program, Step


class ProgramRunner:
    """Holds one group at a time, of the size that the last program needed."""

    def __init__(self, launcher: Launcher, subject: Subject) -> None:
        self._launcher = launcher
        self._subject = subject
        self._group: Group | None = None
        self.history: list[Program] = []
        """What the present ranks have played."""

    def play(self, program: Program, *, fresh: bool = False) -> Outcome:
        """Play a program that the referee has seen, up to its first failure."""
        if fresh or not self._fits(program):
            self.close()
        if self._group is None:
            self._group = self._launcher.start(program.world_size, distributed=program.joined)
        outcome = replace(self._play(self._group, program), fresh=not self.history)
        self.history.append(outcome.program)
        if outcome.failure or outcome.kind in ("refusal", "unfinished"):
            self.close()
        return outcome

    def close(self) -> None:
        if self._group:
            self._group.close()
        self._group, self.history = None, []

    def _fits(self, program: Program) -> bool:
        return any(
            (one.world_size, one.joined) == (program.world_size, program.joined) for one in self.history
        )

    def _play(self, group: Group, program: Program) -> Outcome:
        start = 0
        errors: list[float] = []
        for scope in program.scopes():
            played = program.with_steps(program.steps[: scope.position + 1])
            steps, start = [_without_answers(step) for step in played.steps[start:]], scope.position + 1
            try:
                outcome = judge(played, group.call(worker.play, self._subject, steps, anew=not errors))
            except JobFailed as error:
                return broken(played, error.failure)
            if outcome.status != "pass":
                return outcome
            errors.append(outcome.error or 0.0)
        try:
            return replace(faults(program, group.call(worker.finish)), error=max(errors))
        except JobFailed as error:
            return broken(program, error.failure, afterwards=True)


def _without_answers(step: Step) -> Step:
    return Compute(step.instance) if isinstance(step, Compute) else step
