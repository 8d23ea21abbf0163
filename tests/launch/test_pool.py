import os

import psutil
import pytest
import torch
import torch.distributed as dist

from metricbench.launch import JobFailed, Launcher, RankPool

LAUNCHER = Launcher()


@pytest.fixture
def pool():
    with RankPool() as pool:
        yield pool


def pids(pool, launcher=LAUNCHER, world_size=1, **options):
    with pool.lease(launcher, world_size, **options) as group:
        return group.call(lambda rank: os.getpid())


def test_a_group_is_lent_again_without_the_state_of_its_last_borrower(pool):
    with pool.lease(LAUNCHER, 2) as group:
        assert group.calls == 0
        first = group.call(lambda rank: rank.state.setdefault("pid", os.getpid()))
    with pool.lease(LAUNCHER, 2) as group:
        assert group.calls > 0
        assert group.call(lambda rank: (os.getpid(), rank.state)) == [(pid, {}) for pid in first]


@pytest.mark.parametrize("other", [{"world_size": 2}, {"threads": 2}, {"distributed": False}])
def test_a_group_of_another_kind_replaces_the_idle_one(pool, other):
    [first] = pids(pool)
    assert first not in pids(pool, **other)
    assert not psutil.pid_exists(first)


def test_ranks_that_loaded_other_code_are_kept_apart(pool):
    other = LAUNCHER.replace(prepare=int)
    ours, theirs = pids(pool), pids(pool, other)
    assert ours != theirs
    assert (pids(pool), pids(pool, other)) == (ours, theirs)
    pool.discard()
    assert not any(map(psutil.pid_exists, ours + theirs))


def test_a_lease_that_fails_is_discarded(pool):
    [first] = pids(pool)
    with pytest.raises(JobFailed), pool.lease(LAUNCHER, 1) as group:
        group.call(lambda rank: 1 / 0)
    [second] = pids(pool)
    with pytest.raises(KeyError), pool.lease(LAUNCHER, 1):
        raise KeyError
    assert len({first, second, *pids(pool)}) == 3
    assert not psutil.pid_exists(second)


def test_a_rank_that_died_while_idle_is_not_lent(pool):
    [first] = pids(pool)
    psutil.Process(first).kill()
    assert pids(pool) != [first]


def test_subgroups_are_destroyed_before_reuse(pool):
    def use_subgroups(rank):
        before = len(dist.distributed_c10d._world.pg_map)
        total = torch.ones(1)
        for group in filter(None, [rank.new_group([0]), rank.new_group([1, 2])]):
            dist.all_reduce(total, group=group)
        return before, total.item()

    for _ in range(3):
        with pool.lease(LAUNCHER, 3) as group:
            assert group.call(use_subgroups) == [(2, 1), (2, 2), (2, 2)]
    assert group.calls > 3
