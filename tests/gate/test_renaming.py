"""An implementation that passed on the base has stopped if its name is gone, whatever took its place."""

import pytest

from tests.gate.project import both_sides, plugin


def planned(project, **overrides):
    with both_sides(project, **overrides) as setups:
        return [{(one.metric.name, one.contender.label) for one in side.plan.subjects} for side in setups]


def test_a_renamed_implementation_has_stopped_until_that_is_allowed(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin("renamed", seconds="2.0")})
    project.configure('impls = ["mine"]', 'impls = ["renamed"]')
    result = project.check()
    outcomes = {(check["contender"], check["outcome"]) for check in result["checks"]}
    assert (result["passed"], outcomes) == (False, {("mine", "stopped"), ("renamed", "new")})
    project.configure("device =", 'allow_failures = ["mine/mse"]\ndevice =')
    project.out = project.out.with_name("allowed")
    assert project.check()["passed"]


def test_a_flag_that_names_only_the_new_name_does_not_hide_the_old_one(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin("renamed")})
    assert planned(project, impls=["renamed"]) == [{("mse", "mine")}, {("mse", "renamed")}]


@pytest.mark.parametrize("flags", [{}, {"metrics": ["mae"]}])
def test_an_implementation_that_has_moved_to_another_metric_is_still_planned(project, flags):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin().replace('"mse"', '"mae"')})
    project.configure('"mse"', '"mae"')
    assert planned(project, **flags) == [{("mse", "mine")}, {("mae", "mine")}]


def test_one_that_left_the_code_and_the_config_is_planned_unless_a_flag_asks_for_others(project):
    project.configure('impls = ["mine"]', 'impls = ["mine", "lost"]')
    project.commit({"mine.py": plugin() + plugin("lost")})
    project.configure(', "lost"', "")
    project.write({"mine.py": plugin()})
    assert planned(project) == [{("mse", "mine"), ("mse", "lost")}, {("mse", "mine")}]
    assert planned(project, impls=["mine"]) == [{("mse", "mine")}] * 2


def test_a_shipped_implementation_does_not_stand_in_for_a_removed_one_that_had_its_name(project):
    project.configure('impls = ["mine"]', 'impls = ["cpu-tensor"]')
    project.commit({"mine.py": plugin("cpu-tensor")})
    project.write({"mine.py": ""})
    with both_sides(project) as setups:
        planned = [[subject.contender.label for subject in setup.plan.subjects] for setup in setups]
    assert planned == [["cpu-tensor (yours)"], []]
