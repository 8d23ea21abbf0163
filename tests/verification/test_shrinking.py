"""The shrinker, with a predicate in place of ranks. `test_reproducers` has it work on real ones."""

import math

import numpy as np

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.batch import Rows
from metricbench.verification.outcome import Outcome
from metricbench.verification.program import Build, Compute, Program, Reset, Update
from metricbench.verification.scenarios import SCENARIOS, DrawnSource
from metricbench.verification.shrinking import shrink


def drawn(scenario, metric="mse", world_size=3):
    return next(DrawnSource(DEFINITIONS[metric], {}, 0, world_size).programs(SCENARIOS[scenario], world_size))


def shrunk(program, fails, deadline=math.inf):
    assert fails(program)
    return shrink(
        Outcome("wrong", program), lambda one: fails(one) and Outcome("wrong", one), deadline
    ).program


def targets(program):
    return [value for update in program.updates for value in update.rows.expand()[1].tolist()]


def test_one_telling_row_is_all_that_remains():
    program = drawn("random")
    needle = targets(program)[40]
    small = shrunk(program, lambda one: needle in targets(one))
    assert (small.world_size, targets(small)) == (1, [needle])
    assert [type(step) for step in small.steps] == [Build, Update, Compute]


def test_the_ranks_that_a_fault_needs_are_kept():
    def uneven(program):
        sizes = [sum(len(one.rows) for one in program.updates if one.rank == rank) for rank in (0, 1)]
        return min(sizes) > 0 and sizes[0] != sizes[1]

    small = shrunk(drawn("uneven-rows"), uneven)
    assert small.world_size == 2
    assert sorted(len(update.rows) for update in small.updates) == [1, 2]


def test_the_steps_that_a_fault_needs_are_kept():
    def stale(program):
        kinds = [type(step) for step in program.steps]
        return (
            Reset in kinds and Update in kinds[: kinds.index(Reset)] and Update in kinds[kinds.index(Reset) :]
        )

    small = shrunk(drawn("reset"), stale)
    assert [type(step) for step in small.steps] == [Build, Update, Reset, Update, Compute]


def test_runs_and_repeats_get_shorter():
    rows = Rows.of((np.ones(1), np.ones(1)), 4096)
    program = Program(1, (Build({}), Update(0, rows, times=64), Compute()), drawn("even").source)
    [update] = shrunk(program, lambda one: any(len(u.rows) * u.times >= 100 for u in one.updates)).updates
    assert 100 <= len(update.rows) * update.times < 200


def test_a_batch_stays_with_an_instance_of_its_width():
    def fails(program):
        for scope in program.scopes():
            assert {one.rows.listed()[0].shape[1] for one in scope.updates} <= {
                scope.build.params["num_classes"]
            }
        return {one.rows.listed()[0].shape[1] for one in program.updates} == {4, 8}

    small = shrunk(drawn("back-to-back", "accuracy"), fails)
    assert [type(step) for step in small.steps] == [Build, Update, Build, Update, Compute]


def test_nothing_is_tried_after_the_deadline():
    program = drawn("even")
    assert shrunk(program, lambda one: True, deadline=-math.inf) is program
