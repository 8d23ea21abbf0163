import pytest

from metricbench.analysis.history import histories
from tests.analysis.runs import steady, timed_run


def run(**seconds):
    return timed_run({label: steady(value) for label, value in seconds.items()})


def test_a_slower_machine_is_no_change_and_a_real_gain_shows_through_it():
    (history,) = histories([run(a=1, b=1, torchmetrics=4), run(a=3, b=1.5, torchmetrics=12)])
    assert history.anchor == "torchmetrics"
    assert [point.claim for point in history.points["a"]] == [None, "no detectable difference"]
    assert history.points["b"][1].claim == "faster"
    assert history.points["b"][1].gain.value == pytest.approx(2)
    assert [point.gain for point in history.points["torchmetrics"]] == [None, None]


def test_the_anchor_is_one_that_every_run_has():
    (history,) = histories([run(a=1, b=2), run(torchmetrics=9, a=1, b=4)])
    assert history.anchor == "a"
    assert history.points["torchmetrics"][0] is None
    assert history.points["b"][1].claim == "slower"


def test_runs_without_a_shared_contender_claim_nothing():
    (history,) = histories([run(a=1), run(b=2)])
    assert history.anchor is None
    assert history.points["b"][1].gain is None


def test_one_run_has_no_history():
    assert histories([run(a=1)]) == []
