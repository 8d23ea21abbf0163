"""A cost that recurs across launches counts, and a hiccup does not."""

from collections import Counter

import numpy as np
import pytest

from metricbench.analysis.looks import LOOKS, launches_at
from metricbench.analysis.pairing import pair
from metricbench.analysis.ranking import rank
from metricbench.analysis.series import log_ratios
from metricbench.gate import slowdowns
from metricbench.gate.rules import compare_stored
from metricbench.gate.slowdowns import DecisionRule
from tests.analysis.runs import simulate, steady, timed_run

TRIALS = 100
ROUND = 1e-3


def ratio(top, bottom):
    return float(np.exp(np.mean(log_ratios(dict(enumerate(top)), dict(enumerate(bottom))))))


def delayed(places, seconds, rounds=10):
    """Five launches of equal rounds, with a delay at each (launch, round) in `places`."""
    times = steady(ROUND, rounds=rounds)
    for place in places:
        times[place] += seconds
    return times


def machine(rng, launches, rounds, interrupted):
    """Two identical contenders' rounds. A share of them is interrupted, for two rounds' time on average."""
    shape = (launches, rounds)
    drift = np.exp(rng.normal(0, 0.02, shape).cumsum(axis=1))
    for _ in range(2):
        luck = np.exp(rng.normal(0, 0.015, (launches, 1)) + rng.normal(0, 0.03, shape))
        yield ROUND * (drift * luck + (rng.random(shape) < interrupted) * rng.exponential(2, shape))


def stalls(rng, trigger, shape):
    """How many stalls fall in each round of 20 updates, if one update in 200 has one."""
    if trigger == "chance":
        return rng.binomial(20, 1 / 200, shape)
    first = 7 if trigger == "count" else rng.integers(10, size=(shape[0], 1))
    return np.arange(shape[1]) % 10 == first


def gate(base, new):
    rule = DecisionRule(0.05, 8, LOOKS)
    for count in (launches_at(look, 5) for look in range(LOOKS)):
        times = pair(dict(enumerate(new[:count])), dict(enumerate(base[:count])))
        if (outcome := rule.decide(rule.change(times, 0.05), 0.05)) != "inconclusive":
            break
    return outcome


@pytest.mark.parametrize(
    ("rounds", "slow"),
    [(10, [7]), (100, [99]), (10, [0, 5]), (10, range(0, 10, 2)), (9, range(0, 9, 2)), (10, range(8))],
)
def test_a_cost_in_the_same_rounds_counts_in_full_however_few_or_many_they_are(rounds, slow):
    spiky = delayed([(slice(None), list(slow))], 0.02, rounds)
    assert ratio(spiky, steady(ROUND, rounds=rounds)) == pytest.approx(spiky.mean() / ROUND)


def test_a_cost_in_another_round_of_each_launch_counts_in_full():
    assert ratio(delayed(enumerate([3, 9, 0, 4, 6]), 0.01), delayed([], 0)) == pytest.approx(2)


@pytest.mark.parametrize(("launches", "seconds"), [(3, 0.01), (2, 0.2)])
def test_a_cost_far_beyond_the_others_hiccups_need_not_fall_in_every_launch(launches, seconds):
    spiky = delayed([(launch, launch) for launch in range(launches)], seconds)
    assert ratio(spiky, delayed([], 0)) == pytest.approx((1 + seconds / 0.01) ** (launches / 5))


@pytest.mark.parametrize(
    ("own", "others", "seconds"),
    [
        ([(2, 7)], [], 10.0),
        ([(2, 1), (2, 7)], [], 10.0),
        ([(0, 7), (3, 7)], [], 0.004),
        ([(0, 1), (1, 5), (2, 3)], [(3, 2), (4, 8)], 0.2),
    ],
)
def test_hiccups_do_not_count(own, others, seconds):
    assert ratio(delayed(own, seconds), delayed(others, seconds)) == pytest.approx(1)


def test_hiccups_neither_hide_nor_enlarge_a_cost():
    spiky = delayed([(slice(None), 7)], ROUND) + delayed([(0, 7), (1, 2)], 0.03) - ROUND
    assert ratio(spiky, delayed([(2, 7), (3, 3)], 0.03)) == pytest.approx(1.1, abs=0.01)


def test_a_cost_that_both_have_counts_on_both_sides():
    base = delayed([(slice(None), 7)], 0.09)
    assert ratio(base + 0.1 * ROUND, base) == pytest.approx(1.01)
    assert ratio(delayed([(slice(None), 2)], 0.09), base) == pytest.approx(1)


def test_launches_may_differ_in_length_and_the_order_of_a_pair_does_not_matter():
    rng = np.random.default_rng(0)
    base, new = machine(rng, 5, 40, 0.05)
    new += ROUND * stalls(rng, "count", new.shape)
    base, new = (dict(enumerate(map(np.resize, side, [20, 30, 40, 30, 10]))) for side in (base, new))
    assert np.exp(np.mean(log_ratios(new, base))) == pytest.approx(1.1, abs=0.03)
    assert log_ratios(new, base) == pytest.approx([-one for one in log_ratios(base, new)])


@pytest.mark.parametrize(
    ("trigger", "interrupted", "least"),
    [
        ("count", 0.01, 99),
        ("count", 0.1, 99),
        ("clock", 0.1, 50),
        ("chance", 0.1, 50),
        ("clock", 0.01, 95),
        ("chance", 0.01, 95),
    ],
)
@pytest.mark.slow
def test_the_gate_catches_a_tenth_more_time_on_one_update_in_200(trigger, interrupted, least):
    rng, found = np.random.default_rng(1), Counter()
    for _ in range(TRIALS):
        base, new = machine(rng, launches_at(LOOKS - 1, 5), 40, interrupted)
        found[gate(base, new + ROUND * stalls(rng, trigger, new.shape))] += 1
    assert found["slower"] >= least


@pytest.mark.parametrize("interrupted", [0.01, 0.1])
def test_the_gate_passes_identical_code_through_hiccups(interrupted):
    rng = np.random.default_rng(2)
    found = Counter(gate(*machine(rng, launches_at(LOOKS - 1, 5), 40, interrupted)) for _ in range(TRIALS))
    assert found["slower"] + found["faster"] == 0
    assert found["same"] >= 95


@pytest.mark.parametrize(
    ("trigger", "most_wrong", "least_right"), [("count", 0, 100), ("clock", 0, 95), ("chance", 10, 5)]
)
@pytest.mark.slow
def test_a_quick_contender_with_a_long_stall_is_not_called_faster(trigger, most_wrong, least_right):
    rng, found = np.random.default_rng(3), Counter()
    for _ in range(TRIALS):
        even, quick = machine(rng, 5, 10, 0.1)
        spiky = quick / 3 + 0.2 * stalls(rng, trigger, quick.shape)
        (ranking,) = rank(timed_run({"even": even, "spiky": spiky}))
        found[ranking.entry("spiky").phases["update"].claim] += 1
    assert found["faster"] <= most_wrong
    assert found["slower"] >= least_right


def test_the_times_that_are_shown_include_a_cost_but_no_hiccup():
    spiky, unlucky = delayed([(slice(None), 7)], 0.09), delayed([(1, 1)], 0.09)
    (ranking,) = rank(timed_run({"unlucky": unlucky, "spiky": spiky}))
    assert [entry.phases["update"].round.typical for entry in ranking.ranked()] == pytest.approx([1e-3, 1e-2])
    update, _ = slowdowns.paired(timed_run({"mine": unlucky}), timed_run({"mine": spiky}), 0.05)
    assert update.outcome == "slower"
    assert (update.timing.base_seconds, update.timing.new_seconds) == pytest.approx((1e-3, 1e-2))


def test_compare_counts_a_recurring_cost_in_either_phase():
    rng = np.random.default_rng(4)
    base, new = (simulate(rng, {"mine": 1, "torchmetrics": 2}) for _ in range(2))
    spiky = {"mine": new["mine"] * (1 + 50 * stalls(rng, "count", (5, 10)))}
    for run, phase in ((timed_run(new | spiky, new), "update"), (timed_run(new, spiky), "compute")):
        failures = compare_stored(timed_run(base), run, strict=False).failures
        assert [(check.what, check.outcome) for check in failures] == [(phase, "slower")]


def test_a_recurring_cost_in_reset_is_seen():
    run = timed_run({"mine": steady(ROUND, rounds=10), "other": steady(2 * ROUND, rounds=10)})
    run.records.timings[:5] = [
        one.model_copy(update={"reset": [1e-6] * 9 + [1.0]}) for one in run.records.timings[:5]
    ]
    ((first, second),) = rank(run)[0].lost_in_reset()
    assert (first.contender.label, second.contender.label) == ("mine", "other")
