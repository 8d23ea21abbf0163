"""Gives each `compute()` of a program the value that it should return."""

from dataclasses import replace
from functools import cached_property, partial
from threading import Lock

import numpy as np

from ..catalog import Expectation
from ..catalog.expectation import Either
from ..errors import UsageError
from ..inputs.batch import join_rows
from ..inputs.kind import Params
from ..inputs.own import OwnBatches
from ..inputs.tensors import float_types, narrowest, to_numpy
from ..oracle import OneProcess, Oracle
from ..oracle.expectations import AnyValue, Both, Refused, or_nan
from . import worker
from .program import Build, Compute, ComputeScope, Program, Update, join_updates


class Expecter:
    """Asks the reference on drawn rows. On the user's own batches it asks one process too, or alone."""

    def __init__(
        self,
        oracle: Oracle,
        tolerance: float | None = None,
        own: tuple[OneProcess, OwnBatches, Params] | None = None,
    ) -> None:
        self.definition = oracle.definition
        self._oracle = oracle
        self._tolerance = tolerance
        self._own = own
        self._one_at_a_time = Lock()

    @cached_property
    def random(self) -> bool:
        if self._own is None:
            return False
        one_process, own, params = self._own
        return one_process.is_random(params, own.batches)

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
        problem = one_process.problem(params, own.batches)
        return problem.text if problem and not problem.unsupported else ""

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
        if not program.source.asks_one_process:
            rows = join_updates(updates, self.definition.kind.flatten if self.definition.flat_rows else None)
            assert rows is not None
            exact = self._oracle.expect(rows, params, updates[0].dtype or "").loosened(self._tolerance)
            return or_nan(exact)
        assert self._own is not None
        dtype = narrowest(float_types([update.rows.dataset for update in updates]))
        if self._problem:
            return self._reference(updates, params, dtype) or Expectation(np.nan, undefined=self._problem)
        batches = [(update.rank, update.rows) for update in updates for _ in range(update.times)]
        alone = self._own[0].expect(params, batches, dtype, joined=program.setting == "rebatched")
        if not alone.defined or self.random:
            return AnyValue(np.nan) if alone.defined else alone
        if (reference := self._reference(updates, params, dtype)) is None:
            return alone.loosened(self._tolerance)
        return (
            Both(reference.value, reference=reference, one_process=alone) if reference.defined else reference
        )

    def _reference(self, updates: list[Update], params: Params, dtype: str) -> Expectation | None:
        if self.definition.reference is None:
            return None
        by_rank = sorted(updates, key=lambda update: update.rank)
        batches = [to_numpy(update.rows.expand()) for update in by_rank for _ in range(update.times)]
        try:
            return self._oracle.expect(join_rows(batches), params, dtype).loosened(self._tolerance)
        except UsageError as error:
            return Expectation(np.nan, undefined=str(error))
        except ValueError as error:
            return Expectation(np.nan, undefined=f"the batches differ in their arguments: {error}")
