"""`run`'s stopping rule, on simulated launches of a second each, and once on real ones."""

from collections import Counter

import numpy as np
import pytest

from metricbench.analysis.looks import LOOKS, launches_at
from metricbench.analysis.ranking import rank_cases
from metricbench.config.schema import Timing
from metricbench.store import Records
from metricbench.timing import stopping
from metricbench.timing.sides import CaseState
from tests.analysis.runs import timings
from tests.records import make_case, verdict
from tests.timing.cases import mse_case, timed


class Simulated:
    """A side on which each contender truly takes `seconds`, times a luck of its own in each launch."""

    def __init__(self, case, seconds, noise, seed):
        verdicts = {label: verdict(label, case=case) for label in seconds}
        self.state = CaseState(case, verdicts)
        self.states = {case.id: self.state}
        luck = np.exp(np.random.default_rng(seed).normal(0, noise, (len(seconds), 60, 1)))
        self.times = [
            timings(case, label, seconds[label] * its) for label, its in zip(seconds, luck, strict=True)
        ]

    def records(self):
        taken = [one for times in self.times for one in times[: self.state.launches]]
        return Records(list(self.state.verdicts.values()), taken)


@pytest.fixture
def play(monkeypatch):
    def play(seconds, noise, seed=0, **timing):
        case = make_case(impls=seconds, world_size=1, **Timing(**timing).of_a_case())
        side = Simulated(case, seconds, noise, seed)
        monkeypatch.setattr(stopping, "monotonic", lambda: side.state.launches)
        for cases in stopping.StoppingRule([side], lambda text: None).launches():
            for _ in cases:
                side.state.launches += 1
        (ranking,) = rank_cases([case], side.records())
        return side.state.launches, ranking

    return play


FAR_APART = {"torchmetrics": 0.604, "mine": 0.133}
EQUAL = {"torchmetrics": 1.0, "mine": 1.0}


def claim(ranking):
    return ranking.entry("mine").phases["total"].claim


def test_a_clear_lead_gets_no_further_launch(play):
    launches, ranking = play(FAR_APART, 0.01)
    assert (launches, claim(ranking), ranking.undecided) == (5, "faster", ())


def test_further_launches_decide_what_a_busy_machine_hides_from_five(play):
    fixed = Counter(claim(play(FAR_APART, 0.7, seed, launches=5)[1]) for seed in range(20))
    added = Counter(claim(play(FAR_APART, 0.7, seed)[1]) for seed in range(20))
    assert fixed["faster"] <= 10
    assert added["faster"] >= 18


def test_equals_are_shown_to_be_as_fast_as_each_other(play):
    launches, ranking = play(EQUAL, 0.015)
    low, high = ranking.entry("mine").phases["total"].speedup.interval
    assert launches > 5
    assert ranking.undecided == ()
    assert 1 / 1.03 <= low < high <= 1.03


def test_away_from_first_place_only_a_difference_that_could_be_large_gets_launches(play):
    launches, ranking = play(EQUAL | {"kernel": 0.001}, 0.015)
    assert (launches, [one.for_first_place for one in ranking.undecided]) == (5, [False])
    assert play({"torchmetrics": 1.5, "mine": 1.0, "kernel": 0.001}, 0.15)[0] > 5


def test_repeated_looks_keep_the_error_rate(play):
    """Only one of the three phases can err here, so the rate is a third of 5%."""
    found = Counter(
        claim(play(EQUAL, 0.1, seed, min_effect=0.0, budget_seconds=1e9)[1]) for seed in range(100)
    )
    assert found["faster"] + found["slower"] <= 3


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        ({"launches": 4}, 4),
        ({"launches": 1}, 1),
        ({"budget_seconds": 0}, 5),
        ({"launches": 1, "budget_seconds": 1e-9}, 3),
    ],
)
def test_launches_that_are_set_are_all_that_a_case_gets(play, timing, expected):
    launches, ranking = play(EQUAL, 0.3, **timing)
    assert launches == expected
    assert len(ranking.undecided) == (expected > 1)


def test_no_budget_is_overspent_and_the_looks_end(play):
    assert (
        max(play({"torchmetrics": 1.2, "mine": 1.0}, 0.1, seed, budget_seconds=4)[0] for seed in range(20))
        == 9
    )
    assert max(play(EQUAL, 0.05, seed, budget_seconds=1e9)[0] for seed in range(5)) == launches_at(
        LOOKS - 1, 5
    )


def test_a_question_that_the_budget_cannot_decide_gets_none_of_it_and_says_what_would(play):
    launches, ranking = play(EQUAL, 0.05, 3, budget_seconds=2)
    (question,) = ranking.undecided
    assert (launches, question.launches, {question.ahead, question.behind}) == (5, 5, set(EQUAL))
    assert question.needed is None or question.needed > 14


def test_the_launches_that_are_said_to_be_needed_mostly_decide(play):
    seconds, decided = {"torchmetrics": 1.3, "mine": 1.0}, []
    for seed in range(40):
        for question in play(seconds, 0.15, seed, launches=5)[1].undecided:
            if question.needed and question.needed <= 60:
                decided.append(not play(seconds, 0.15, seed, launches=question.needed)[1].undecided)
    assert len(decided) >= 20
    assert np.mean(decided) > 0.6


def test_real_launches_are_added_for_all_contenders(planted, monkeypatch):
    monkeypatch.setattr(stopping, "_HOPE", float("inf"))
    case = mse_case("sound", "also-sound", world_size=1, launches=3, budget_seconds=1e-9, min_effect=0.0)
    records, _ = timed(planted, case)
    counts = Counter(one.contender for one in records.timings)
    first_look = Records(records.verdicts, [one for one in records.timings if one.launch < 3])
    assert counts == dict.fromkeys(
        ("sound", "also-sound"), 3 + bool(rank_cases([case], first_look)[0].undecided)
    )
