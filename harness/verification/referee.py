"""The right answer to each `compute()` of a program, found in a process that no metric runs in."""

import pickle
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np

from ..catalog import DEFINITIONS, Definition, Expectation
from ..errors import UsageError
from ..inputs.batch import leaves
from ..launch import Group, JobFailed, Launcher, Rank
from ..plugins import registry
from .program import Compute, ComputeScope, Program, Rows

_SLOW_ROWS = 50_000
_ONE_AT_A_TIME = Lock()


class Referee:
    def __init__(self, launcher: Launcher, definition: Definition) -> None:
        self.definition = definition
        self._launcher = launcher
        self._group: Group | None = None
        self.objection = ""
        """Why the last rows that had no answer had none."""

    def brief(self, program: Program) -> Program | None:
        """`program` with its answers, less each `compute()` that has no agreed one; None if that is all."""
        answers = {scope.position: self._answers(scope, program.world_size) for scope in program.scopes()}
        judged = [position for position, expected in answers.items() if expected]
        if not judged:
            return None
        return program.with_steps(
            replace(step, expected=answers[position]) if isinstance(step, Compute) else step
            for position, step in enumerate(program.steps[: judged[-1] + 1])
            if answers.get(position, True)
        )

    def close(self) -> None:
        if self._group:
            self._group.close()

    def _answers(self, scope: ComputeScope, world_size: int) -> tuple[Expectation | None, ...]:
        by_rank: dict[int, Expectation] = {}
        for group in scope.groups:
            rows = scope.rows(group)
            if rows is None:
                return ()
            expectation = self._expect(rows, dict(scope.build.params), scope.updates[0].dtype)
            if not expectation.defined:
                self.objection = expectation.undefined
                return ()
            by_rank |= dict.fromkeys(group, expectation)
        return tuple(map(by_rank.get, range(world_size)))

    def _expect(self, rows: Rows, params: dict[str, Any], dtype: str) -> Expectation:
        if self.definition.name not in DEFINITIONS:
            return self._ask_a_rank(rows, params, dtype)
        if len(rows) < _SLOW_ROWS:
            return self.definition.expect(rows.expand(), params, dtype)
        # Every implementation of a metric gets the same rows, and the longest take a gigabyte to judge.
        with _ONE_AT_A_TIME:
            return _remembered(self.definition.name, pickle.dumps((rows, params, dtype)))

    def _ask_a_rank(self, rows: Rows, params: dict[str, Any], dtype: str) -> Expectation:
        """A user's reference exists only where the plug-ins are loaded."""
        self._group = self._group or self._launcher.start(1, distributed=False)
        try:
            return self._group.call(_run_reference, self.definition.name, rows, params, dtype)[0]
        except JobFailed as error:
            self._group = None
            return Expectation(np.nan, undefined=f"its reference failed: {error.failure.reason}")


@lru_cache(maxsize=64)
def _remembered(name: str, question: bytes) -> Expectation:
    rows, params, dtype = pickle.loads(question)
    return DEFINITIONS[name].expect(rows.expand(), params, dtype)


def _run_reference(rank: Rank, name: str, rows: Rows, params: dict[str, Any], dtype: str) -> Expectation:
    rank.note("the reference")
    try:
        expectation = registry.find_definition(name).expect(rows.expand(), params, dtype)
    except UsageError as error:
        return Expectation(np.nan, undefined=str(error))
    # More likely an overflow in the function, or rows outside its domain, than what its author means.
    if any(np.isinf(leaf).any() for leaf in leaves(expectation.value)):
        return replace(expectation, undefined="its reference is infinite")
    return expectation
