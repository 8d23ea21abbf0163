"""`compare` claims nothing from a difference that a change in the harness's method explains."""

import pytest

from metricbench.analysis.comparability import group_notes
from metricbench.analysis.history import histories
from metricbench.gate.rules import compare_stored
from metricbench.store import Profile
from tests.analysis.runs import make_run, steady, timed_run
from tests.records import make_case

TODAY = {"process_group": False, "includes_copies": False}


def run_of(anchor_seconds, case, **fields):
    """Without `fields`, its records are those of a run from before they existed."""
    run = timed_run({"mine": steady(1), "torchmetrics": steady(anchor_seconds)}, case=case)
    run.records.timings[:] = [one.model_copy(update=fields) for one in run.records.timings]
    return run


@pytest.mark.parametrize(
    ("case", "before", "after", "words"),
    [
        ({"world_size": 1}, {}, TODAY, "process group"),
        ({"world_size": 1}, TODAY, TODAY | {"process_group": True}, "process group"),
        ({"baselines": ["no-metric"]}, {}, {"includes_copies": False}, "copying of the inputs"),
        ({"world_size": 1}, TODAY, TODAY, None),
        ({"world_size": 1}, {}, {}, None),
        ({"world_size": 2}, {}, {"includes_copies": False}, None),
    ],
)
def test_times_are_compared_only_if_they_were_taken_in_the_same_way(case, before, after, words):
    case = make_case(impls=["mine", "torchmetrics"], **case)
    runs = run_of(28, case, **before), run_of(12, case, **after)
    checks = [one for one in compare_stored(*runs, strict=False).checks if one.rule == "time"]
    (history,) = histories(runs)
    assert {check.outcome for check in checks} == {"inconclusive" if words else "slower"}
    assert {check.detail for check in checks} == {history.unjudged or ""}
    assert (words or "") in checks[0].detail


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ((None, 6), (False, 0), "inconclusive"),
        ((False, 0), (None, 6), "inconclusive"),
        ((None, 0), (False, 0), "same"),
        ((None, 1), (True, 2), "increased"),
        ((False, 0), (True, 1), "increased"),
    ],
)
def test_collectives_in_a_group_that_nobody_needed_are_not_compared(before, after, outcome):
    case = make_case(impls=["mine"], world_size=1)
    profiles = (
        Profile(case=case.id, contender="mine", process_group=group, collectives_per_compute=count)
        for group, count in (before, after)
    )
    (check,) = compare_stored(*(make_run([case], profiles=[one]) for one in profiles), strict=False).checks
    assert check.outcome == outcome


def test_an_older_run_says_that_one_rank_had_a_group():
    (note,) = group_notes(run_of(1, make_case(impls=["mine", "torchmetrics"], world_size=1)))
    assert note.startswith("One rank was timed in a process group, as all runs of that version were")
