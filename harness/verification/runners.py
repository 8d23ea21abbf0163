"""Runs programs and scenarios on one implementation, in ranks that are kept from one program to the next."""

import pickle
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from ..judge.expectation import Expectation, Refused
from ..launch import Group, JobFailed, Launcher, RankPool
from ..libraries import KnownFault
from ..store import Subject
from ..store.verdict import Status
from . import worker
from .conditions import conditions
from .expected import Expecter
from .inherited import Inheritance
from .outcome import Outcome, of_failed_job, of_reports, reported_faults
from .program import Compute, Program, Step
from .scenarios import SCENARIOS
from .under_nccl import judge_by_rules, launcher_with_rules

_MOST_HISTORY_BYTES = 128 << 20


class ProgramRunner:
    """Runs single programs, and remembers what its ranks have run."""

    def __init__(self, pool: RankPool, launcher: Launcher, subject: Subject) -> None:
        self.pool = pool
        self.framework = launcher.backend.framework
        self._usual = self._latest = launcher
        self._with_rules = launcher_with_rules(launcher)
        self._subject = subject
        self.history: list[Program] = []
        """The programs that the most recent ranks have run."""

    def run(self, program: Program, *, fresh: bool = False) -> Outcome:
        """Run a program with its expectations up to its first failure. `fresh` takes new ranks."""
        with_rules = program.setting == "nccl-rules"
        launcher = self._with_rules if with_rules else self._usual
        if fresh or launcher is not self._latest:
            self.pool.discard()
        self._latest = launcher
        with self.pool.lease(
            launcher, program.world_size, distributed=program.setting != "no-group"
        ) as group:
            history = self.history if group.calls else []
            fresh = not group.calls
            outcome = replace(self._run(group, program), fresh=fresh)
            self.history = history if outcome.status == "skipped" else [*history, outcome.program]
            # The ranks may be out of step, or have settings that the next program could not change again.
            # A remedy may have changed a library's class.
            spoilt = outcome.kind in ("refusal", "unfinished", "settings") or bool(program.remedies)
            if spoilt or sum(one.held_bytes for one in self.history) > _MOST_HISTORY_BYTES:
                group.close()
                self.history = []
        return judge_by_rules(outcome, launcher.device) if with_rules else outcome

    def run_apart(self, program: Program) -> Outcome:
        """Run a program in ranks that have run nothing before, and will run nothing after."""
        outcome = self.run(program, fresh=True)
        self.pool.discard()
        return outcome

    def _run(self, group: Group, program: Program) -> Outcome:
        begin = partial(worker.Worker, self._subject, program.setting)
        start = 0
        passes: list[Outcome] = []
        for scope in program.scopes():
            so_far = program.with_steps(program.steps[: scope.position + 1])
            steps = [_without_expected(step) for step in so_far.steps[start:]]
            try:
                reports = group.call(worker.run_steps, steps, None if start else begin)
            except JobFailed as error:
                return of_failed_job(so_far, error.failure)
            if (outcome := of_reports(so_far, reports)).status != "pass":
                return outcome
            passes.append(outcome)
            start = scope.position + 1
        try:
            ended = reported_faults(program, group.call(worker.finish))
        except JobFailed as error:
            return of_failed_job(program, error.failure, afterwards=True)
        return ended if ended.failed else replace(_telling_most(passes), program=program)


def _telling_most(outcomes: Sequence[Outcome]) -> Outcome:
    """Choose a failure, a value that could not be decided, or else the pass with the largest error.

    The metric's own failure comes before an inherited one. The result names all entries that were left out.
    """

    def weight(one: Outcome) -> tuple[float, ...]:
        failures = one.failed and not one.inherited, one.failed
        return *failures, one.kind == "undecided", one.status == "pass", not one.random, one.error or 0.0

    chosen = max(outcomes, key=weight)
    return replace(chosen, left_out=list(dict.fromkeys(name for one in outcomes for name in one.left_out)))


def _without_expected(step: Step) -> Step:
    return replace(step, expected=()) if isinstance(step, Compute) else step


_AFTER_ANOTHER = "back-to-back"
"""The scenario that is blamed for a failure which does not show in fresh ranks."""
_LARGE_BYTES = 4 << 20


class ScenarioRunner:
    """Runs many scenarios in the same ranks, without blaming one for what another has left behind."""

    def __init__(self, runner: ProgramRunner, expecter: Expecter, *, shipped: bool = False) -> None:
        self._runner = runner
        self._inheritance = Inheritance(runner.run_apart, runner.framework, shipped)
        self._expecter = expecter
        self.outcomes: dict[tuple[str, int], Outcome] = {}
        """The outcome for each scenario and world size. Only `whole` gives its program's steps for sure."""
        self._compressed: dict[tuple[str, int], bytes] = {}

    def whole(self, key: tuple[str, int]) -> Outcome:
        """Return a failure with the steps of its program."""
        outcome = self.outcomes[key]
        if packed := self._compressed.get(key):
            return replace(outcome, program=outcome.program.with_steps(pickle.loads(zlib.decompress(packed))))
        return outcome

    @property
    def failed(self) -> set[str]:
        return {name for (name, _), outcome in self.outcomes.items() if outcome.failed}

    def skip_passes(self, reason: str) -> None:
        """Make a skip of each pass, because it shows nothing."""
        for (name, size), outcome in self.outcomes.items():
            if outcome.status == "pass":
                self.outcomes[name, size] = Outcome("skipped", outcome.program, reason=reason)

    def take_over(self, others: Iterable[Self]) -> None:
        """Add the outcomes at other world sizes. A reference that gives no value is reported once."""
        for other in others:
            self.outcomes |= other.outcomes
            self._compressed |= other._compressed
        if last := min(self._sizes_without_reference, default=None):
            self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if key[1] <= last}

    @property
    def _sizes_without_reference(self) -> list[int]:
        return [size for (_, size), one in self.outcomes.items() if one.failed and one.kind == "reference"]

    def run(self, name: str, programs: Iterable[Program]) -> None:
        """Run a scenario. It fails with its first program that fails, and is skipped only if all are.

        After a fault that is inherited, the other programs run with its remedy, so that it hides nothing.
        """
        if self._sizes_without_reference:
            return
        outcomes: list[Outcome] = []
        remedies: Sequence[KnownFault] = ()
        for drawn in programs:
            program, undefined = self._expecter.attach(drawn.with_remedies(remedies))
            found = [self._run_program(name, program)] if program else self._unjudged(name, drawn, undefined)
            if program and found[0].failed:
                found[0], program = self._inheritance.examine(program, found[0])
                remedies = program.remedies
            outcomes += [one if one.failed else _without_steps(one) for one in found]
            if any(one.failed and not (one.inherited and remedies) for one in found):
                break
        if outcomes := [one for one in outcomes if one.kind != "not applicable"]:
            self._record(name, _telling_most(outcomes))

    def _unjudged(self, name: str, program: Program, undefined: Expectation | None) -> list[Outcome]:
        """Return the outcome, if there is to be one, of a program that has no value to compare with."""
        if undefined is None or (
            self._expecter.definition.known_limits and not program.source.asks_one_process
        ):
            return []
        if isinstance(undefined, Refused):
            return [Outcome("skipped", program, reason=f"not tried: {undefined.undefined}")]
        # Hard rows may be outside a user's metric. Ordinary ones cannot be: then nothing would be checked.
        status: Status = "error" if SCENARIOS[name].ordinary_rows else "skipped"
        reason = f"there is no right value to compare with: {undefined.undefined}"
        return [Outcome(status, program, kind="reference", reason=reason)]

    def _record(self, name: str, outcome: Outcome) -> None:
        key = name, outcome.program.world_size
        if key in self.outcomes and self.outcomes[key].failed:
            return
        # Rows of many classes would fill the memory. They are nearly constant, so they compress well.
        if outcome.program.held_bytes > _LARGE_BYTES:
            self._compressed[key] = zlib.compress(pickle.dumps(outcome.program.steps), 1)
            outcome = _without_steps(outcome)
        self.outcomes[key] = outcome

    def _run_program(self, name: str, program: Program) -> Outcome:
        """Run a program. A failure counts only once it has shown in fresh ranks."""
        even = self.outcomes.get(("even", program.world_size))
        if even and even.status == "hang":
            return Outcome("skipped", program, reason="not tried, since the scenario `even` hangs already")
        # Where a failure is likely, starting in fresh ranks saves running the program twice.
        likely = self.failed & {name, "even", *conditions(program)}
        if program.setting == "nccl-rules" and "empty-rank" in likely:
            return Outcome("skipped", program, reason="not tried, since `empty-rank` fails already")
        history, fresh = self._runner.history, bool(likely) or program.heavy or SCENARIOS[name].often_hangs
        outcome = first = self._runner.run(program, fresh=fresh)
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
            source = next((one.source for one in before if one.source.asks_one_process), program.source)
            together = replace(program.with_steps(steps), source=source)
            if (outcome := self._runner.run_apart(together)).failed:
                reason = (
                    f"{name} fails only after another instance has run in the same process: {outcome.reason}"
                )
                self._record(_AFTER_ANOTHER, replace(outcome, reason=reason))
                return
        # An overloaded machine can look like a deadlock, but it cannot make a value wrong.
        if first.status != "hang":
            reason = f"{name} failed once, but passed when it was run again: {first.reason}"
            self._record(_AFTER_ANOTHER, replace(first, reason=reason))


def _without_steps(outcome: Outcome) -> Outcome:
    return replace(outcome, program=outcome.program.with_steps(()))
