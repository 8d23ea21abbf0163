"""Runs programs on one implementation, in ranks that are kept from one program to the next."""

from dataclasses import replace

from ..launch import Group, JobFailed, Launcher, RankPool
from ..store import Subject
from . import worker
from .outcome import Outcome, judge, of_failed_job, reported_faults
from .program import Compute, Program, Step
from .under_nccl import judge_by_rules, launcher_with_rules

_MOST_HISTORY_BYTES = 128 << 20


class ProgramRunner:
    def __init__(self, pool: RankPool, launcher: Launcher, subject: Subject) -> None:
        self.pool = pool
        self._launchers = {False: launcher, True: launcher_with_rules(launcher)}
        self._latest = launcher
        self._subject = subject
        self.history: list[Program] = []
        """The programs that the most recent ranks have run."""

    def run(self, program: Program, *, fresh: bool = False) -> Outcome:
        """Run a program with its expectations up to its first failure. `fresh` takes new ranks."""
        launcher = self._launchers[program.nccl_rules]
        if fresh or launcher is not self._latest:
            self.pool.discard()
        self._latest = launcher
        with self.pool.lease(launcher, program.world_size, distributed=program.joined) as group:
            history = self.history if group.calls else []
            fresh = not group.calls
            outcome = replace(self._run(group, program), fresh=fresh)
            self.history = history if outcome.status == "skipped" else [*history, outcome.program]
            # The ranks may be out of step, or have settings that the next program could not change again.
            spoilt = outcome.kind in ("refusal", "unfinished", "settings")
            if spoilt or sum(one.drawn_bytes for one in self.history) > _MOST_HISTORY_BYTES:
                group.close()
                self.history = []
        return judge_by_rules(outcome, launcher.device) if program.nccl_rules else outcome

    def _run(self, group: Group, program: Program) -> Outcome:
        start = 0
        errors: list[float] = []
        for scope in program.scopes():
            so_far = program.with_steps(program.steps[: scope.position + 1])
            steps, start = [_without_expected(step) for step in so_far.steps[start:]], scope.position + 1
            try:
                outcome = judge(
                    so_far, group.call(worker.run_steps, self._subject, program.with_steps(steps))
                )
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
    return replace(step, expected=()) if isinstance(step, Compute) else step
