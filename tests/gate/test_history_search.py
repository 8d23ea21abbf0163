"""The search of `history`, on simulated checks with seeded noise."""

import math
import random
from collections import Counter

import pytest

from metricbench.gate.history.search import SURVEY
from tests.gate.simulated import Repository

TRIALS = range(40)


def docs(*commits):
    return dict.fromkeys(commits, "README.md")


def test_steps_anywhere_in_the_range_are_named_exactly():
    for seed in TRIALS:
        rng = random.Random(seed)
        first, second = rng.randrange(1, 25), rng.randrange(35, 61)
        skipped = docs(*{*rng.sample(range(1, 61), 20)} - {first, second})
        repository = Repository(60, seed, factors={first: 1.2, second: 0.7}, files=skipped)
        assert repository.steps() == [("slower", first), ("faster", second)]
        history = repository.search()
        assert [step.ratio.value for step in history.steps] == pytest.approx([1.2, 0.7], rel=0.04)
        assert (history.drifts, history.passed) == ([], True)


@pytest.mark.parametrize("noise", [0.015, 0.05, 0.15])
def test_noise_alone_blames_nobody(noise):
    histories = [Repository(30, seed, noise).search() for seed in TRIALS]
    assert sum(bool(history.steps or history.drifts) for history in histories) <= 1


@pytest.mark.parametrize(("factor", "noise", "least"), [(1.1, 0.03, 38), (1.07, 0.015, 38), (1.2, 0.1, 36)])
def test_a_step_that_is_hard_to_tell_from_noise_is_found_or_missed_but_not_misplaced(factor, noise, least):
    found = [Repository(50, seed, noise, {seed + 5: factor}).steps() for seed in TRIALS]
    assert all(steps in ([], [("slower", seed + 5)]) for seed, steps in enumerate(found))
    assert sum(map(bool, found)) >= least


@pytest.mark.parametrize("length", [100, 1000])
def test_the_cost_grows_with_the_logarithm_of_the_range(length):
    repository = Repository(length, factors={length // 3: 1.2, length - 7: 1.3})
    assert repository.steps() == [("slower", length // 3), ("slower", length - 7)]
    assert len(repository.made) <= SURVEY + 2 * (math.log2(length / SURVEY) + 2) + 3


def test_a_slowdown_that_is_undone_and_a_value_that_is_mended_are_found_although_the_ends_are_alike():
    for seed in range(10):
        repository = Repository(80, seed, factors={10 + seed: 1.2, 17 + seed: 1 / 1.2}, wrong=range(50, 57))
        assert repository.steps() == [
            ("slower", 10 + seed),
            ("faster", 17 + seed),
            ("broken", 50),
            ("fixed", 57),
        ]
        assert repository.search().passed


def test_a_fault_that_is_too_brief_for_the_survey_is_admitted_to_and_every_commit_finds_it():
    repository = Repository(60, wrong=range(31, 32))
    history = repository.search()
    assert not history.steps
    assert "Up to 4 commits in a row changed a used file without being measured" in history.notes[0]
    assert repository.steps(every_commit=True) == [("broken", 31), ("fixed", 32)]
    assert not repository.search().notes


def test_a_synchronisation_is_named_where_it_comes_and_goes():
    assert Repository(40, synchronising=range(9, 30)).steps() == [("increased", 9), ("decreased", 30)]


@pytest.mark.parametrize("at", [19, 20, 22, 23, 24])
def test_a_step_behind_commits_that_do_not_import_names_all_that_it_may_be(at):
    repository = Repository(60, factors={at: 1.2}, unimportable=range(20, 23), files=docs(21))
    assert repository.steps() == [("slower", 20, 22, 23) if 20 <= at <= 23 else ("slower", at)]


def test_a_slowdown_that_came_while_the_value_was_wrong_is_not_laid_on_the_commit_that_mended_it():
    repository = Repository(40, factors={12: 1.2}, wrong=range(10, 15))
    assert repository.steps() == [("broken", 10), ("slower", 10, 11, 12, 13, 14, 15), ("fixed", 15)]
    assert not repository.search().drifts


def test_a_fix_that_costs_time_is_one_step_and_no_speed_up_is_made_up_to_balance_it():
    for seed in range(10):
        repository = Repository(40, seed, factors={15: 1.2}, failing_a_scenario=range(10, 15))
        assert repository.steps() == [("broken", 10), ("fixed", 15), ("slower", 15)]
        assert not repository.search().drifts


def test_a_slowdown_behind_a_failing_scenario_is_still_reported():
    repository = Repository(40, factors={12: 1.2}, failing_a_scenario=range(10, 15))
    assert repository.steps() == [("broken", 10), ("slower", 10, 11, 12, 13, 14, 15), ("fixed", 15)]


def test_a_failure_that_no_commit_shows_again_is_reported_and_blamed_on_none():
    history = Repository(10, failing_by_chance=frozenset([(0, 10)])).search()
    assert (history.passed, history.steps) == (False, [])
    assert history.notes[-1].startswith("mine (mse) may fail only now and then")
    assert history.notes[-1].endswith('in the scenario "empty-rank" at 2 ranks, it hangs.')
    assert not Repository(10, failing_a_scenario=range(4, 6)).search().notes


def test_doubt_that_comes_from_noise_is_settled_without_whole_checks():
    purposes = Counter()
    for seed in range(10):
        repository = Repository(11, seed, noise=0.05)
        repository.search()
        purposes.update(wanted.purpose for wanted in repository.made)
    assert purposes["retiming"] > 50
    assert purposes["confirmation"] + purposes["doubt"] + purposes["drift"] < 15


def test_timings_that_are_hopelessly_noisy_do_not_use_up_the_budget_at_every_commit():
    budgets = 0
    for seed in range(10):
        repository = Repository(11, seed, noise=0.3)
        assert any(note.startswith("Noise may hide") for note in repository.search().notes)
        budgets += sum(wanted.share_of_budget for wanted in repository.made)
    assert budgets / 10 < 2.5  # One of them is the check of the ends.


def test_a_range_that_ends_in_commits_that_do_not_import_has_steps_and_no_verdict():
    repository = Repository(100, factors={88: 1.2}, unimportable=range(89, 101))
    assert repository.steps() == [("slower", 88)]
    assert repository.search().passed is None


def test_many_small_slowdowns_are_a_drift_and_no_commit_is_named():
    for seed in range(20):
        history = Repository(40, seed, factors=dict.fromkeys(range(1, 41), 1.005)).search()
        (drift,) = history.drifts
        assert (history.steps, drift.outcome, history.passed) == ([], "slower", False)
        assert drift.ratio.value == pytest.approx(1.005**40, rel=0.03)


def test_a_drift_is_told_apart_from_the_step_within_it():
    for seed in range(20):
        repository = Repository(40, seed, factors=dict.fromkeys(range(1, 41), 1.004) | {20: 0.7})
        assert repository.steps() == [("faster", 20)]
        (drift,) = repository.search().drifts
        assert (drift.outcome, drift.ratio.value) == ("slower", pytest.approx(1.004**39, rel=0.05))


def test_a_drift_that_is_undone_by_another_is_found():
    factors = dict.fromkeys(range(1, 21), 1.01) | dict.fromkeys(range(21, 41), 1 / 1.01)
    history = Repository(40, factors=factors).search()
    assert ({drift.outcome for drift in history.drifts}, history.steps) == ({"slower", "faster"}, [])


def test_commits_that_change_no_used_file_cost_nothing():
    repository = Repository(50, files=docs(*range(1, 51)))
    history = repository.search()
    assert len(repository.made) == 1
    assert history.caveat == "no commit changed a file that was used"
    assert {one.reason for one in history.commits[1:-1]} == {"no used file changed"}


@pytest.mark.parametrize("used", [[], [25], [5, 25]])
def test_a_step_in_a_file_that_no_rank_was_seen_to_use_is_not_laid_on_the_next_commit(used):
    files = dict.fromkeys({*range(1, 31)} - {*used}, "kernel.h")
    assert Repository(30, factors={17: 1.2}, files=files).steps() == [("slower", 17)]


@pytest.mark.parametrize(("fault", "outcome"), [("absent", "new"), ("wrong", "fixed")])
def test_what_cannot_be_timed_at_the_start_still_has_its_later_steps_named(fault, outcome):
    repository = Repository(60, factors={41: 1.2}, **{fault: range(10)})
    assert repository.steps() == [(outcome, 10), ("slower", 41)]


def test_a_search_that_is_resumed_makes_the_same_comparisons_and_an_extended_one_repeats_none():
    whole, resumed = (Repository(40, factors={13: 1.2, 55: 1.2}) for _ in range(2))
    assert resumed.search(stop_after=7).state == "running"
    assert (resumed.search(), resumed.made) == (whole.search(), whole.made)
    resumed.length = 70
    assert resumed.steps(asked=(40, 70)) == [("slower", 13), ("slower", 55)]
    assert all(wanted.commit > 40 for wanted in resumed.made[len(whole.made) :])


def test_the_exit_code_never_rests_on_a_check_that_shared_its_error_rate():
    repository = Repository(40, factors={13: 1.2})
    repository.search()
    assert dict(repository.comparisons)[12, 13].checks == 40
    assert repository.search(asked=(12, 13)).passed is False
    assert dict(repository.comparisons)[12, 13].checks == 1
