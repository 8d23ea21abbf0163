"""One rank is timed and profiled without a process group, unless something needs one."""

from collections import defaultdict
from pathlib import Path

import pytest

from metricbench.analysis.comparability import group_notes
from metricbench.profiling import profile_cases
from metricbench.timing.loop import time_sides
from metricbench.timing.sides import Side
from metricbench.timing.stopping import StoppingRule
from tests.analysis.runs import make_run
from tests.timing.cases import live_case, mse_case, statuses, timed


@pytest.fixture(scope="module")
def groups(launcher_with):
    return launcher_with(Path(__file__).with_name("groups.py"))


def setting(records):
    return {(one.process_group, *one.group_needed_by) for one in records.timings}


@pytest.mark.parametrize("world_size", [1, 2])
def test_only_several_ranks_have_a_group(groups, world_size):
    case = mse_case("adapts", "torchmetrics", world_size=world_size)
    records, verdicts = timed(groups, case)
    assert set(statuses(verdicts).values()) == {"pass"}
    assert setting(records) == {(world_size > 1,)}
    assert group_notes(make_run([case], times=records.timings)) == []


@pytest.mark.parametrize("impl", ["always-merges", "merges-late", "asks", "starts-its-own"])
def test_an_implementation_that_needs_a_group_gets_one_and_is_named(groups, impl):
    case = mse_case("adapts", impl, world_size=1)
    records, verdicts = timed(groups, case)
    assert statuses(verdicts) == {"adapts": "pass", impl: "pass"}
    assert (len(records.timings), setting(records)) == (2, {(True, impl)})
    (note,) = group_notes(make_run([case], times=records.timings))
    assert f"in a process group, which is needed by {impl} ({case.id})" in note


@pytest.mark.parametrize("workload", ["train-loop", "reads-its-rank"])
def test_a_workload_that_needs_a_group_gets_one_and_no_implementation_is_named(groups, workload):
    records, verdicts = timed(groups, live_case(workload, "adapts", world_size=1))
    assert (statuses(verdicts), setting(records)) == ({"adapts": "pass"}, {(True, "the workload")})


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("impl", "status"), [("wrong-without", "wrong"), ("wrong-within", "wrong"), ("raises-once", "error")]
)
def test_a_group_excuses_no_other_failure(groups, impl, status):
    records, verdicts = timed(groups, mse_case(impl, "adapts", world_size=1))
    assert (statuses(verdicts), setting(records)) == ({impl: status, "adapts": "pass"}, {(False,)})


def test_both_sides_of_a_check_have_a_group_if_one_needs_it(groups):
    needs, cases = defaultdict(list), (mse_case("adapts", *more, world_size=1) for more in ([], ["asks"]))
    sides = [Side(groups, [case], print, needs) for case in cases]
    time_sides(StoppingRule(sides, print))
    assert [setting(side.records()) for side in sides] == [{(True, "asks")}] * 2


def test_one_rank_is_profiled_in_a_group_only_where_it_fails_without(groups):
    case = mse_case("torchmetrics", "always-merges", world_size=1)
    passed = {(case.id, one.label) for one in case.contenders}
    profiles = profile_cases(groups, [case], passed, traces=False).profiles
    found = {one.contender: (one.process_group, one.collectives_per_compute) for one in profiles}
    assert found == {"torchmetrics": (False, 0), "always-merges": (True, 1)}
