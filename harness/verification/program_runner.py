"""Runs programs on one implementation, in ranks that are kept from one program to the next."""

from dataclasses import replace

from ..launch import Group, JobFailed, Launcher, RankPool
from ..store import Subject
from . import worker
from .outcome import Outcome, judge, of_failed_job, reported_faults
from .program import Compute, Program, Step


class ProgramRunner:
    def __init__(self, pool: RankPool, launcher: Launcher, subject: Subject) -> None:
        self.pool = pool
        self._launcher = launcher
        self._subject = subject
        self.history: list[Program] = []
        """The programs that the most recent ranks have run."""

    def run(self, program: Program, *, fresh: bool = False) -> Outcome:
        """Run a program with its expectations up to its first failure. `fresh` takes new ranks."""
        if fresh:
            self.pool.discard()
        with self.pool.lease(self._launcher, program.world_size, distributed=program.joined) as group:
            history = self.history if group.calls else []
            outcome = replace(self._run(group, program), fresh=not history)
            self.history = [*history, outcome.program]
            if outcome.kind in ("refusal", "unfinished"):  # The ranks are out of step.
                group.close()
        return outcome

    def _run(self, group: Group, program: Program) -> Outcome:
        start = 0
        errors: list[float] = []
        for scope in program.scopes():
            so_far = program.with_steps(program.steps[: scope.position + 1])
            steps, start = [_without_expected(step) for step in so_far.steps[start:]], scope.position + 1
            try:
                outcome = judge(so_far, group.call(worker.run_steps, self._subject, steps, program.own))
            except JobFailed as error:
                return of_failed_job(so_far, error.failure)
            if outcome.status != "pass":
                return outcome
            errors.append(outcome.error or 0.0)
        try:
            return replace(reported_faults(program, group.call(worker.finish)), error=max(errors))
        except JobFailed as error:
            return of_failed_job(program, error.failure, afterwards=True)


def _without_expected(step: Step) -> Step:
    return Compute(step.instance) if isinstance(step, Compute) else step
