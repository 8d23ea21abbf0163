"""Gives each `compute()` of a program the value that it should return."""

from dataclasses import replace
from functools import cached_property, partial
from threading import Lock

import numpy as np

from ..inputs.kind import Params
from ..inputs.own import OwnBatches
from ..judge.evaluation import Evaluation, Judge
from ..judge.expectation import Either, Expectation, Refused
from ..judge.one_process import OneRank, Trial
from ..judge.reference import Reference
from ..judge.row_order import Tied
from . import worker
from .program import Build, Compute, ComputeScope, Program, Update, join_updates


class Expecter:
    """Has drawn rows judged by the reference, and the user's own batches by one process too, or alone."""

    def __init__(
        self,
        reference: Reference,
        tolerance: float | None = None,
        own: tuple[OneRank, OwnBatches, Params] | None = None,
    ) -> None:
        self.definition = reference.definition
        self._reference = reference if self.definition.reference else None
        self._by_reference = Judge(None, reference, tolerance)
        self._tolerance = tolerance
        self._own = own
        self._one_at_a_time = Lock()

    def attach(self, program: Program) -> tuple[Program | None, Expectation | None]:
        """Attach the expectations, and drop each `compute()` whose value is undefined.

        Return the program, or None if no `compute()` is left, and the last undefined expectation.
        """
        with self._one_at_a_time:  # World sizes that run side by side share the processes that are asked.
            return self._attach(program)

    def _attach(self, program: Program) -> tuple[Program | None, Expectation | None]:
        if program.source.asks_one_process and (refusal := self._refusal(program)):
            return None, Refused(np.nan, undefined=refusal)
        expected: dict[int, tuple[Expectation | None, ...]] = {}
        undefined = None
        for scope in program.scopes():
            by_rank: dict[int, Expectation] = {}
            for group in scope.groups:
                expectation = self._expect(program, scope, group)
                if scope.of_batch and expectation and not expectation.defined:
                    return None, expectation  # forward() may raise on such a batch.
                if expectation is None or not expectation.defined:
                    undefined = expectation or undefined
                    break
                by_rank |= dict.fromkeys(group, expectation)
            else:
                expected[scope.position] = tuple(map(by_rank.get, range(program.world_size)))
        steps = [
            replace(step, expected=expected[position]) if isinstance(step, Compute) else step
            for position, step in enumerate(program.steps[: max(expected, default=-1) + 1])
            if position in expected or not isinstance(step, Compute)
        ]
        return program.with_steps(steps) if steps else None, undefined

    @cached_property
    def _problem(self) -> str:
        """Why one process gives no value on the batches as the user gave them, which excuses nothing."""
        assert self._own is not None
        one_process, own, params = self._own
        (result,) = one_process.run(params, [Trial(own.batches)])
        return "" if result.unsupported else result.problem

    @cached_property
    def _by_one_process(self) -> Judge:
        assert self._own is not None
        one_process, own, params = self._own
        judge = Judge(one_process, self._reference, self._tolerance)
        judge.find_left_out(params, own.batches)
        return judge

    def _refusal(self, program: Program) -> str:
        assert self._own is not None
        params = next(step.params for step in program.steps if isinstance(step, Build))
        return "" if self._problem else self._own[0].refusal(params, partial(worker.feed, program.updates))

    def _expect(self, program: Program, scope: ComputeScope, group: tuple[int, ...]) -> Expectation | None:
        counted, at_most, params = scope.counted(group), scope.at_most(group), dict(scope.build.params)
        least = self._value(program, counted, params)
        if least is None or not least.defined or len(at_most) == len(counted):
            return least
        most = self._value(program, at_most, params)
        return Either.of(least, most) if most and most.defined else least

    def _value(self, program: Program, updates: list[Update], params: Params) -> Expectation | None:
        if not any(len(update.rows) for update in updates):
            return None
        batches = [(update.rank, update.rows) for update in updates for _ in range(update.times)]
        if not program.source.asks_one_process:
            rows = join_updates(updates, self.definition.kind.flatten if self.definition.flat_rows else None)
            assert rows is not None
            drawn = Evaluation([(0, rows)], params=params, dtype=updates[0].dtype)
            expectation = self._by_reference.expect(drawn)
            if isinstance(expectation, Tied):  # The joined rows have lost their order and their ranks.
                return self._by_reference.expect(replace(drawn, batches=batches))
            return expectation
        evaluation = Evaluation(batches, params=params, joined=program.setting == "rebatched")
        if not self._problem:
            return self._by_one_process.expect(evaluation)
        return (
            self._by_reference.expect(evaluation)
            if self._reference
            else Expectation(np.nan, undefined=self._problem)
        )
