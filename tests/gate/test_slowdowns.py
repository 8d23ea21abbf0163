import math
from collections import Counter

import numpy as np
import pytest

from metricbench.analysis.estimates import Estimate, Mean
from metricbench.analysis.looks import LOOKS, launches_at
from metricbench.analysis.series import log_ratios
from metricbench.gate import slowdowns
from metricbench.gate.result import Check, TimeComparison
from metricbench.gate.slowdowns import Caution, DecisionRule
from tests.analysis.runs import simulate, steady, timed_run
from tests.records import make_case

TRIALS = 200


def outcomes(base, new, **options):
    return {check.what: check.outcome for check in slowdowns.paired(base, new, 0.05, **options)}


def side(update, compute=1e-3, launches=5, world_size=1):
    case = make_case(impls=["mine"], world_size=world_size)
    return timed_run({"mine": steady(update, launches)}, {"mine": steady(compute, launches)}, case=case)


def sequence(rng, ratio, rule, launch_effect):
    """The outcome of one timing that gets more launches while it is inconclusive."""
    times = simulate(rng, {"base": 1, "new": ratio}, launches_at(LOOKS - 1, 5), 12, launch_effect)
    launches = log_ratios(dict(enumerate(times["new"])), dict(enumerate(times["base"])))
    looks = (Mean.of(launches[: launches_at(look, 5)]) for look in range(LOOKS))
    verdicts = (rule.decide(look, rule.threshold) for look in looks)
    return next((verdict for verdict in verdicts if verdict != "inconclusive"), "inconclusive")


@pytest.mark.parametrize(
    ("seconds", "outcome"), [(1.06, "slower"), (1.04, "same"), (0.97, "same"), (0.9, "faster")]
)
def test_a_significant_change_counts_only_beyond_the_threshold(seconds, outcome):
    assert outcomes(side(1), side(seconds)) == {"update": outcome, "compute": "same"}


def test_a_slower_compute_cannot_hide_behind_the_updates():
    assert outcomes(side(10, 1e-4), side(10, 2e-4)) == {"update": "same", "compute": "slower"}


@pytest.mark.parametrize(
    ("world_size", "seconds", "outcome"),
    [(1, 5e-6, "same"), (1, 20e-6, "slower"), (2, 20e-6, "same"), (2, 100e-6, "slower")],
)
def test_a_compute_must_also_slow_by_more_than_the_floor(world_size, seconds, outcome):
    sides = (side(1, compute, world_size=world_size) for compute in (2e-6, seconds))
    assert outcomes(*sides)["compute"] == outcome


@pytest.mark.parametrize("compare", [slowdowns.paired, lambda *runs: slowdowns.anchored(*runs)[0]])
def test_the_ratio_is_that_of_the_two_times_beside_it_while_the_machine_drifts(compare):
    rng = np.random.default_rng(3)
    times = simulate(rng, {"base": 1, "new": 1.5, "torchmetrics": 2}, launch_effect=0.2)
    runs = (timed_run({"mine": times[one], "torchmetrics": times["torchmetrics"]}) for one in ("base", "new"))
    update = next(check.timing for check in compare(*runs, 0.05) if check.contender == "mine")
    assert update.new_seconds / update.base_seconds == pytest.approx(update.ratio.value)
    assert update.base_seconds == pytest.approx(np.median(times["base"]), rel=0.15)
    assert update.new_seconds == pytest.approx(np.median(times["new"]), rel=0.15)


def test_checks_that_share_an_error_rate_each_take_more_evidence():
    new = side(1)
    new.records.timings[:] = [
        one.model_copy(update={"update": [1.1 + 0.01 * one.launch] * 4}) for one in new.records.timings
    ]
    found = [outcomes(side(1), new, caution=Caution(checks=checks))["update"] for checks in (1, 100)]
    assert found == ["slower", "inconclusive"]


def test_one_launch_is_inconclusive():
    assert set(outcomes(side(1, launches=1), side(9, launches=1)).values()) == {"inconclusive"}


def test_the_bias_between_interpreters_is_no_slowdown():
    change = Mean(math.log(1.026), 0.001, 15)
    assert DecisionRule(0.01, 1).decide(change, 0.01) == "slower"
    assert DecisionRule(0.01, 1, bias=slowdowns.INTERPRETER_BIAS).decide(change, 0.01) == "inconclusive"


def test_more_timings_or_looks_take_more_evidence():
    change = Mean(math.log(1.1), 0.03, 9)
    standards = (DecisionRule(0.05, 1), DecisionRule(0.05, 20), DecisionRule(0.05, 1, LOOKS))
    assert [rule.decide(change, 0.05) for rule in standards] == [
        "slower",
        "inconclusive",
        "inconclusive",
    ]


def test_what_is_called_detectable_is_detected_about_four_times_in_five():
    rng, rule = np.random.default_rng(0), DecisionRule(0.05, 4, LOOKS)
    detectable = rule.detectable(Mean(0, 0.2 / math.sqrt(12), 11), 0.05)
    trials = [Mean.of(rng.normal(math.log1p(detectable), 0.2, 12)) for _ in range(500)]
    assert 0.7 < np.mean([rule.decide(trial, 0.05) == "slower" for trial in trials]) < 0.9


def test_false_alarms_stay_rare_over_all_looks_and_timings_even_without_a_threshold():
    rng, rule = np.random.default_rng(1), DecisionRule(0.0, 3, LOOKS)
    alarms = sum("slower" in [sequence(rng, 1, rule, 0.05) for _ in range(3)] for _ in range(TRIALS))
    assert alarms <= TRIALS / 40


@pytest.mark.parametrize(("ratio", "outcome"), [(1.0, "same"), (1.1, "slower")])
def test_further_launches_settle_a_timing_through_drift_outliers_and_launch_effects(ratio, outcome):
    rng, rule = np.random.default_rng(2), DecisionRule(0.05, 4, LOOKS)
    found = Counter(sequence(rng, ratio, rule, 0.03) for _ in range(TRIALS))
    assert found[outcome] >= 0.95 * TRIALS


def test_an_implementation_that_is_slower_in_one_case_gets_no_more_launches_in_another():
    timing = TimeComparison("update", Estimate(1.1, None), 5, 0.05, None, 1.0, 1.1, Mean(0.1, 0, 0))
    found = [("a", "mine", "slower"), ("b", "mine", "inconclusive"), ("b", "other", "inconclusive")]
    checks = [Check("time", "mse", name, case, "update", end, timing=timing) for case, name, end in found]
    assert slowdowns.undecided(checks) == {("b", "other")}


@pytest.mark.parametrize(("reset", "outcome"), [(1e-5, None), (1e-4, None), (5e-3, "slower")])
def test_work_that_is_moved_into_reset_fails_once_it_matters_to_a_round(reset, outcome):
    base, new = side(2e-3), side(1e-3)
    for run, seconds in ((base, 1e-5), (new, reset)):
        run.records.timings[:] = [
            one.model_copy(update={"reset": [seconds] * 4}) for one in run.records.timings
        ]
    found = outcomes(base, new)
    assert (found["update"], found.get("reset")) == ("faster", outcome)
