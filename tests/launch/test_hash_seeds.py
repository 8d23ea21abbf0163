"""Ranks hash strings in two ways on request, as a real job's do, and are still one group."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from metricbench.launch import JobFailed, Launcher, confinement
from metricbench.study.preload import PRELOAD

DISTINCT = Launcher(preload=PRELOAD, distinct_hashes=True)


@pytest.fixture(autouse=True)
def _no_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


def hashes(rank):
    return rank.gather(hash("word")), os.getpid(), os.environ["LOCAL_RANK"]


def test_half_of_the_ranks_hash_differently_and_always_in_the_same_way():
    with DISTINCT.start(3) as group:
        seen, pids, local_ranks = zip(*group.call(hashes), strict=True)
    first, second, third = seen[0]
    assert first == second != third
    assert local_ranks == ("0", "1", "2")
    assert not any(map(psutil.pid_exists, pids))
    assert DISTINCT.run(2, hashes)[0][0] == [first, third]
    assert DISTINCT.replace(distinct_hashes=False).run(2, hashes)[0][0] == [first, first]


@pytest.mark.parametrize(("given", "seeds"), [("7", ["7", "7"]), ("0", ["0", "0"]), ("random", ["1", "2"])])
def test_a_seed_that_the_user_has_set_is_that_of_every_rank(monkeypatch, given, seeds):
    monkeypatch.setenv("PYTHONHASHSEED", given)
    assert DISTINCT.hash_seeds(2) == seeds


def test_the_users_seed_reaches_the_ranks(monkeypatch):
    without = DISTINCT.run(2, hashes)[0][0]
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    assert DISTINCT.run(2, hashes)[0][0] == [without[1]] * 2


def test_the_memory_limit_counts_the_ranks_of_both_agents():
    def job(rank):
        rank.state["hoard"] = b"x" * ((300 if rank.index else 150) << 20)
        time.sleep(600)

    with pytest.raises(JobFailed) as caught:
        DISTINCT.replace(memory_limit=400 << 20).run(2, job)
    assert caught.value.failure.reason == "rank 1 ran out of memory"


def test_confined_ranks_of_both_agents_meet_and_change_no_file(tmp_path):
    def job(rank):
        if not confinement.seal():
            return None
        with suppress(OSError):
            (tmp_path / str(rank.index)).write_text("changed")
        return rank.gather(Path("/proc/self/ns/net").readlink())

    results = DISTINCT.replace(confinement=confinement.Confinement()).run(2, job)
    if results == [None, None]:
        pytest.skip("this system can confine no process")
    assert results[0] == results[1] == results[0][::-1]
    assert list(tmp_path.iterdir()) == []
