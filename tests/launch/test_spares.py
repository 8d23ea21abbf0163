"""Groups that are started ahead are unused, stay within their limits, and are asleep while one is timed."""

import os
import time

import pytest

from metricbench.launch import Launcher, Spares


def identify(rank):
    return os.getpid()


def stock(spares):
    return [group for groups in spares._by_kind.values() for group in groups]


@pytest.fixture
def spares():
    with Spares("cpu", ranks=5, contexts=5, cards=1) as spares:
        yield spares


def test_from_its_second_use_a_kind_is_started_ahead_and_no_group_is_lent_twice(spares):
    launcher = Launcher(spares=spares)
    first = launcher.run(2, identify)
    assert not stock(spares)
    second = launcher.run(2, identify)
    ahead = stock(spares)
    assert [(group.world_size, group.calls) for group in ahead] == [(2, 0), (2, 0)]
    with launcher.start(2) as group:
        assert group is ahead[0]
        third = group.call(identify)
    assert len({*first, *second, *third}) == 6
    left = stock(spares)
    spares.__exit__()
    assert [group.closed for group in left] == [True, True]


def test_kinds_share_the_room(spares):
    launcher = Launcher(spares=spares)
    for size in (1, 1, 2, 2, 2):
        launcher.run(size, identify)
        assert sum(group.world_size for group in stock(spares)) <= 5
    assert {group.world_size for group in stock(spares)} == {1, 2}


def test_no_spare_is_still_starting_when_a_group_for_timing_is_lent(spares, tmp_path):
    def slow_start():
        time.sleep(0.5)
        (tmp_path / str(os.getpid())).touch()

    launcher = Launcher(spares=spares, prepare=slow_start)
    with launcher.timing():
        launcher.run(1, identify)
        with launcher.start(1) as group:
            started = {int(file.name) for file in tmp_path.iterdir()}
            group.join()
            waiting = {one.call(identify)[0] for one in stock(spares)}
    assert len(waiting) == 5
    assert waiting <= started
