"""Gives each `compute()` of a program the value that it should return."""

from dataclasses import replace

from ..catalog import Expectation
from ..oracle import Oracle
from .program import Compute, Program


def attach_expected(program: Program, oracle: Oracle) -> tuple[Program | None, str]:
    """Attach the expectations, and drop each `compute()` whose value is undefined.

    Return the program, or None if no `compute()` is left, and the reason why the last one was dropped.
    """
    expected: dict[int, tuple[Expectation | None, ...]] = {}
    reason = ""
    for scope in program.scopes():
        by_rank: dict[int, Expectation] = {}
        for group in scope.groups:
            if (rows := scope.rows(group)) is None:
                break
            expectation = oracle.expect(rows, dict(scope.build.params), scope.updates[0].dtype)
            if not expectation.defined:
                reason = expectation.undefined
                break
            by_rank |= dict.fromkeys(group, expectation)
        else:
            expected[scope.position] = tuple(map(by_rank.get, range(program.world_size)))
    steps = [
        replace(step, expected=expected[position]) if isinstance(step, Compute) else step
        for position, step in enumerate(program.steps[: max(expected, default=-1) + 1])
        if position in expected or not isinstance(step, Compute)
    ]
    return program.with_steps(steps) if steps else None, reason
