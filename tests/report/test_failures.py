import pytest

from metricbench.report.failures import describe_rank, details, group
from metricbench.store import RankState, Verdict


def verdict(status="wrong", contender="mine", **fields):
    names = {"metric": "mse", "impl": contender, "scenario": "even", "world_size": 2}
    return Verdict(status=status, contender=contender, **names | fields)


def test_a_group_is_one_contenders_failures_of_one_cause():
    first, other_cause, other_contender = group(
        [
            verdict(cause="a", world_size=3),
            verdict("pass"),
            verdict("skipped"),
            verdict(cause="b"),
            verdict(cause="a", contender="theirs"),
            verdict(cause="a", metric="mae", scenario="reset"),
        ]
    )
    assert (first.metrics, first.scenarios, first.world_sizes) == (["mse", "mae"], ["even", "reset"], [2, 3])
    assert (other_cause.first.cause, other_contender.first.contender) == ("b", "theirs")


def test_failures_without_a_cause_are_not_lumped_together():
    found = group([verdict(), verdict(world_size=3), verdict("hang"), verdict(metric="mae")])
    assert [len(one.verdicts) for one in found] == [2, 1, 1]


def test_an_allowed_failure_hides_no_other_of_its_cause():
    mixed, known = group(
        [
            verdict(cause="known", allowed=True),
            verdict(cause="mixed", allowed=True),
            verdict(cause="mixed", scenario="reset"),
        ]
    )
    assert (mixed.allowed, mixed.first.scenario, known.allowed) == (False, "reset", True)


def test_a_wrong_value_is_told_with_digits_enough():
    told = details(verdict(reason="too far", rank_values=[1.5, 1.50020001], expected=1.5, distributed=True))
    assert told == [
        "too far",
        "rank 0 got 1.5; rank 1 got 1.5002; the expected value is 1.5",
        "one process does not fail in this way on the same rows, so look at how the ranks are merged",
    ]


def test_long_values_get_a_line_each():
    value = {"counts": list(range(20))}
    told = details(verdict(rank_values=[None, value], expected=value))
    assert [line[:25] for line in told] == ["rank 1 got {counts: [0, 1", "the expected value is {co"]


def test_one_rank_is_not_asked_whether_it_is_distributed():
    assert details(verdict(world_size=1, distributed=False)) == []
    assert details(verdict(distributed=False))[0].startswith("one process fails in the same way")


def test_a_hang_gives_values_only_for_the_ranks_that_finished():
    hang = {"status": "hang", "expected": 1.0}
    assert details(verdict(**hang, rank_values=[None, 1.0])) == [
        "rank 1 finished and got 1; the expected value is 1"
    ]
    assert details(verdict(**hang, rank_values=[None, None])) == []


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"state": "blocked", "collective": "barrier"}, "waits in barrier, during compute()"),
        ({"state": "returned"}, "had returned from compute()"),
        ({"state": "died", "signal": "SIGABRT"}, "died of SIGABRT, during compute()"),
        ({"state": "died", "exit_code": 0}, "exited with code 0, during compute()"),
        (
            {"state": "died", "signal": "SIGKILL", "exception": "out of memory"},
            "ran out of memory, during compute()",
        ),
        ({"state": "raised", "exception": "KeyError: 1\nmore"}, "raised KeyError: 1, during compute()"),
        ({"state": "running"}, "was still running, during compute()"),
    ],
)
def test_where_a_rank_stood(state, words):
    assert describe_rank(RankState(rank=0, note="compute()", **state)) == words
