"""What a failure says, and which failures share one."""

import pytest

from metricbench.report import failures


def test_a_wrong_value_comes_with_each_ranks_value_and_the_expected_one(verify):
    [verdict] = verify("mse", "rank-zero-only", ["even"], [3]).verdicts
    right, *wrong = verdict.rank_values
    assert right == pytest.approx(verdict.expected)
    assert verdict.first_rank == 1
    assert verdict.error == pytest.approx(max(abs(value / verdict.expected - 1) for value in wrong))
    assert verdict.error > 0.1


def test_a_fault_that_stays_in_one_process_is_not_called_distributed(verify):
    [verdict] = verify("mse", "mean-of-batches", ["uneven-rows"], [3]).verdicts
    assert (verdict.status, verdict.distributed) == ("wrong", False)


def test_a_hang_names_each_ranks_collective_and_stack(verify):
    records = verify("mse", "leaves-early", ["empty-rank"], [3])
    [verdict] = records.verdicts
    assert [(rank.state, rank.collective) for rank in verdict.ranks] == [
        ("blocked", "all_reduce"),
        ("blocked", "all_reduce"),
        ("returned", None),
    ]
    assert "planted/" in verdict.ranks[0].stack
    assert "in merged" in verdict.ranks[0].stack
    assert verdict.rank_values == [None, None, 0.0]
    assert b"in merged" in records.files["logs/leaves-early-mse-empty-rank-3-ranks.log"]


def test_a_crash_gives_the_signal_and_the_end_of_that_ranks_log(verify):
    [verdict] = verify("mse", "segfaults", ["even"], [2]).verdicts
    assert (verdict.status, verdict.first_rank, verdict.distributed) == ("crash", 1, False)
    assert (verdict.ranks[1].signal, verdict.ranks[1].note) == ("SIGSEGV", "compute()")
    assert "about to read address zero" in verdict.ranks[1].log
    assert "address zero" not in verdict.ranks[0].log


def test_an_endless_loop_is_waited_for_once(verify):
    even, reset = verify("mse", "spins", ["even", "reset"], [1], timeout=2).verdicts
    assert (even.status, even.ranks[0].state) == ("hang", "running")
    assert (reset.status, reset.reason) == ("skipped", "not tried, since the scenario `even` hangs already")


def test_failures_with_one_cause_are_one_group(verify):
    records = verify("mse", "mean-of-ranks", ["even", "uneven-rows", "uneven-batches", "random"], [2, 3])
    [group] = failures.group(records.verdicts)
    assert group.scenarios == ["uneven-rows", "uneven-batches", "random"]
    assert group.world_sizes == [2, 3]


def test_a_fault_is_not_put_down_to_a_missing_group_that_it_does_not_need(verify):
    [group] = failures.group(verify("mse", "resets-half", ["even", "no-group", "reset"], [1]).verdicts)
    assert group.scenarios == ["reset", "no-group"]


def test_failures_with_two_causes_are_two_groups(verify):
    records = verify("r2", "raw-moments", ["even", "offset", "long-stream"], [1])
    assert [group.scenarios for group in failures.group(records.verdicts)] == [
        ["offset"],
        ["long-stream"],
    ]


def test_an_infinite_value_does_not_explain_a_slightly_wrong_one(verify):
    """`long-stream` holds single rows too, but torcheval's recall has a fault of its own for each."""
    pytest.importorskip("torcheval")
    found = failures.group(verify("recall", "torcheval", ["single-row", "long-stream"], [1]).verdicts)
    assert [(group.scenarios, group.first.error is None) for group in found] == [
        (["single-row"], True),
        (["long-stream"], False),
    ]


def test_no_scenario_is_blamed_for_what_an_earlier_one_left_behind(verify):
    records = verify("accuracy", "remembers-first-width", ["even", "many-classes"], [1])
    [group] = failures.group(records.verdicts)
    assert group.scenarios == ["back-to-back"]
    assert group.first.reason.startswith("many-classes fails only after another instance has run")


def test_world_sizes_side_by_side_give_the_same_records(verify):
    chosen = "mse", "mean-of-ranks", ["even", "uneven-rows", "reset"]
    in_turn, side_by_side = verify(*chosen), verify(*chosen, at_once=3)
    assert side_by_side.verdicts == in_turn.verdicts
    assert [one.world_size for one in in_turn.verdicts if one.status == "wrong"] == [2, 3]
    assert side_by_side.files.keys() == in_turn.files.keys()
