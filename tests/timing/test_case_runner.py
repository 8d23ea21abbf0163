import sys
from itertools import groupby

import pytest

from metricbench.timing import CaseFailed, CaseRunner, gathering
from tests.timing.cases import live_case, mse_case

SPIES = ("spy-a", "spy-b", "spy-c", "spy-d")


def take_events(rank):
    events = sys.modules["planted"].EVENTS
    taken, events[:] = events[:], []
    return taken


def count_references(rank):
    rank.state["references"] = []
    ask_reference = gathering._ask_reference
    gathering._ask_reference = lambda *args: rank.state["references"].append(1) or ask_reference(*args)


def references(rank):
    return len(rank.state["references"])


@pytest.fixture
def group(planted):
    with planted.start(2) as group:
        yield group


def test_a_turn_is_a_priming_update_then_a_reset_pass_with_collection_off(group):
    case = mse_case(*SPIES[:2], batches=3)
    runner = CaseRunner(group, case, case.contenders, 0)
    warm_up = group.call(take_events)[0]
    assert warm_up.count(("a", "compute", False)) == 2
    assert runner.timings() == []

    runner.round(["spy-b", "spy-a"])

    def turn(name):
        # Each spy leaves torch with two threads.
        reset, update = (name, "reset"), (name, "update", False, 1)
        return [reset, update, reset, update, update, update, (name, "compute", False)]

    assert group.call(take_events) == [turn("b") + turn("a")] * 2
    assert {timings.contender: timings.positions for timings in runner.timings()} == {
        "spy-a": [1],
        "spy-b": [0],
    }


def test_orders_are_seeded_shared_by_ranks_and_differ_between_rounds_and_launches(group):
    case = mse_case(*SPIES, batches=1)

    def history(launch):
        runner = CaseRunner(group, case, case.contenders, launch)
        rounds = [tuple(runner.round()) for _ in range(3)]
        first, second = group.call(take_events)
        assert first == second
        computed = [f"spy-{event[0]}" for event in first if event[1] == "compute"]
        assert computed[-12:] == [label for order in rounds for label in order]
        return [name for name, _ in groupby(event[0] for event in first if event[1] == "built")], rounds

    built, rounds = history(0)
    assert len(set(rounds)) > 1
    assert history(0) == (built, rounds)
    other_built, other_rounds = history(1)
    assert other_built != built
    assert other_rounds != rounds


def test_a_sample_is_the_slowest_ranks(group):
    case = mse_case("sleeps-on-rank-1", batches=3)
    (times,) = CaseRunner(group, case, case.contenders, 0).round().values()
    assert times.update >= 3 * 0.01
    assert times.total == times.update + times.compute
    assert times.device_update is None


def test_a_wrong_value_in_a_timed_round_raises_and_leaves_no_sample(group):
    case = mse_case("wrong-late")
    runner = CaseRunner(group, case, case.contenders, 0)
    runner.round()
    with pytest.raises(CaseFailed, match="round 4") as raised:
        runner.round()
    assert (raised.value.status, raised.value.label) == ("wrong", "wrong-late")
    assert len(runner.timings()[0].update) == 1


@pytest.mark.parametrize("case", [mse_case("sound"), live_case("train-loop", "sound", "also-sound")])
def test_the_reference_runs_once_for_inputs_that_repeat_and_again_for_others(group, case):
    group.call(count_references)
    known = {}
    for launch in range(2):
        CaseRunner(group, case, case.contenders, launch, known).round()
    assert group.call(references) == [1, 0]

    CaseRunner(group, case.model_copy(update={"seed": 1}), case.contenders, 0, known).round()
    assert group.call(references) == [2, 0]


@pytest.mark.gpu
def test_a_gpu_has_event_times_beside_the_wall_times(launcher):
    case = mse_case("gpu-tensor", baselines=["plain-read"], device="cuda", world_size=1)
    with launcher.replace(device="cuda").start(1) as group:
        times = CaseRunner(group, case, case.contenders, 0).round()
    assert times["gpu-tensor"].device_compute > 0
    assert all(turn.device_update > 0 for turn in times.values())
    assert times["plain-read"].device_compute is None
