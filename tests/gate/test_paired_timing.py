import math

import pytest

from metricbench.gate import paired_timing
from metricbench.store import load
from tests.gate.project import failures, plugin


def test_a_tenth_more_time_on_one_update_in_200_fails(project, monkeypatch):
    project.only_timed_cases()
    project.configure("batches = 2", "batches = 20")
    monkeypatch.setattr(paired_timing, "_PAIRED_SECONDS", math.inf)  # A launch then gets 100 rounds.
    project.commit({"mine.py": plugin()})
    stall = "self.calls += 1; now += 20 * (self.calls % 200 == 0)"
    project.write({"mine.py": plugin(init="self.calls = 0", update=stall)})
    (check,) = failures(project.check())
    assert (check["what"], check["outcome"]) == ("update", "slower")
    assert check["timing"]["new_seconds"] == pytest.approx(1.095, abs=0.02)
    assert check["timing"]["base_seconds"] == pytest.approx(1)


def test_a_change_that_needs_a_process_group_gives_one_to_both_sides(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": plugin(compute="dist.all_reduce(sums)")})
    (check,) = failures(project.check())
    assert (check["what"], check["outcome"]) == ("collectives a compute", "increased")
    timings = [one for side in ("base", "new") for one in load(project.out / side).records.timings]
    assert {(one.process_group, *one.group_needed_by) for one in timings} == {(True, "mine")}
