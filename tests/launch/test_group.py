import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from metricbench import UsageError
from metricbench.launch import JobFailed, Launcher
from metricbench.launch.launcher import spread

BARE = Launcher()


def failure_of(function, world_size=2, launcher=BARE):
    with pytest.raises(JobFailed) as caught:
        launcher.run(world_size, function)
    return caught.value.failure


def summed(rank):
    total = torch.tensor(rank.index + 1)
    dist.all_reduce(total)
    return total.item()


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_ranks_share_a_real_process_group(world_size):
    assert BARE.run(world_size, summed) == [world_size * (world_size + 1) // 2] * world_size


def test_without_a_process_group_torch_distributed_stays_uninitialised():
    assert BARE.run(1, lambda rank: dist.is_initialized(), distributed=False) == [False]


def test_state_lives_between_calls_and_large_messages_pass():
    with BARE.start(2) as group:
        group.call(lambda rank, blob: rank.state.update(blob=blob * (rank.index + 1)), b"x" * 3_000_000)
        assert [len(blob) for blob in group.call(lambda rank: rank.state["blob"])] == [3_000_000, 6_000_000]


def test_the_harness_collectives_ignore_what_is_pending_on_the_default_group():
    def job(rank):
        if rank.index == 0:
            rank.state["pending"] = dist.all_reduce(torch.ones(1), async_op=True)
        rank.barrier()
        return rank.gather(rank.index), rank.broadcast(f"from {rank.index}")

    assert BARE.run(2, job) == [([0, 1], "from 0")] * 2


def test_ranks_get_the_present_environment_folder_and_thread_count(monkeypatch, tmp_path):
    BARE.run(1, summed)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.chdir(tmp_path)

    def job(rank):
        torch.ones(1 << 20).sum()
        names = ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "WORLD_SIZE")
        return [os.environ[name] for name in names], os.path.realpath("."), torch.get_num_threads()

    assert BARE.run(2, job, threads=2)[1] == (["3,5", "1", "2"], str(tmp_path.resolve()), 2)


def test_an_exception_names_its_rank_and_step_and_where_the_others_were():
    def job(rank):
        rank.note("compute()")
        if rank.index == 1:
            raise ValueError("no good\n\udc80")
        summed(rank)

    failure = failure_of(job)
    assert (failure.status, failure.first_rank) == ("error", 1)
    assert failure.reason == r"rank 1 raised in compute(): ValueError: no good \udc80"
    assert "raise ValueError" in failure.ranks[1].stack
    assert failure.ranks[0].state in ("blocked", "running")


def test_an_exception_is_known_by_its_class_and_its_causes_and_not_by_its_text():
    def job(rank):
        raise RuntimeError("metricbench.errors.UsageError: only words") from ModuleNotFoundError("absent")

    rank = failure_of(job, 1).first
    assert [rank.raised(kind) for kind in (RuntimeError, ImportError, UsageError)] == [True, True, False]


def test_a_crash_is_blamed_on_the_rank_that_died_and_not_on_those_it_took_along():
    def job(rank):
        if rank.index == 2:
            print("last words", flush=True)
            os.abort()
        summed(rank)

    failure = failure_of(job, 3)
    assert (failure.status, failure.first_rank) == ("crash", 2)
    assert (failure.ranks[2].signal, failure.ranks[2].log) == ("SIGABRT", "last words\n")
    assert "os.abort()" in failure.ranks[2].stack


def test_control_characters_in_a_ranks_output_and_exception_are_escaped():
    def job(rank):
        os.write(1, b"\x1b]0;title\x07\rcaf\xe9\nnext\n")
        raise ValueError("\x1b[2J")

    failure = failure_of(job, 1)
    assert failure.first.log == "\\x1b]0;title\\x07\\rcaf\ufffd\nnext\n"
    assert failure.reason == r"rank 0 raised: ValueError: \x1b[2J"
    assert failure.log_text().replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("leave", "reason"), [(os._exit, "rank 0 exited with code 0"), (sys.exit, "rank 0 raised: SystemExit: 0")]
)
def test_leaving_with_code_0_is_still_a_failure(leave, reason):
    assert failure_of(lambda rank: leave(0), 1).reason == reason


def test_a_deadlock_is_found_long_before_the_deadline_with_each_ranks_collective():
    def job(rank):
        if rank.index == 0:
            dist.all_gather_object([None] * 3, "mine")
        elif rank.index == 1:
            rank.barrier()
        return "done"

    failure = failure_of(job, 3, Launcher(timeout=600))
    assert (failure.status, failure.first_rank, failure.results) == ("hang", 0, {2: "done"})
    assert failure.reason == "rank 0 waited for all_gather_object; ranks 1, 2 had returned"
    assert 'dist.all_gather_object([None] * 3, "mine")' in failure.ranks[0].stack


def test_a_slow_rank_is_no_deadlock():
    def job(rank):
        time.sleep(2.5 * rank.index)
        return summed(rank)

    assert BARE.run(2, job) == [3, 3]


def test_notes_restart_the_deadline():
    def job(rank):
        for _ in range(25):
            rank.note("working")
            time.sleep(0.1)
        return True

    assert Launcher(timeout=1.5).run(1, job) == [True]


def test_a_rank_that_spins_and_floods_meets_the_deadline_with_a_bounded_log():
    def job(rank):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while rank.index == 1:
            print("noise " * 1000)
        summed(rank)

    failure = failure_of(job, 2, Launcher(timeout=1))
    assert (failure.status, failure.first_rank) == ("hang", 1)
    assert failure.reason.startswith("timed out after 1 s: rank 0 waited for all_reduce; rank 1 was still")
    assert 0 < len(failure.ranks[1].log) <= 4000


def test_a_rank_that_takes_too_much_memory_is_stopped():
    def job(rank):
        rank.state["hoard"] = b"x" * (rank.index * (400 << 20))
        time.sleep(60)

    failure = failure_of(job, 2, Launcher(memory_limit=200 << 20))
    assert (failure.status, failure.reason) == ("crash", "rank 1 ran out of memory")


def test_closing_ends_the_ranks_and_whatever_they_started():
    def job(rank):
        return os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid

    pids = [pid for pair in BARE.run(2, job) for pid in pair]
    assert [pid for pid in pids if psutil.pid_exists(pid)] == []


def test_a_local_group_listens_on_loopback_alone():
    def job(rank):
        summed(rank)
        return [one.laddr.ip for one in psutil.Process().net_connections("inet")]

    addresses = {address for found in BARE.run(2, job) for address in found}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1"}


def test_a_failure_in_preparing_comes_out_of_the_first_call():
    failure = failure_of(summed, 2, Launcher(prepare=lambda: 1 / 0))
    assert "in loading the plug-ins: ZeroDivisionError" in failure.reason


@pytest.mark.parametrize(
    ("python", "cause"), [("/no/python", "cannot be run"), ("false", "cannot start ranks")]
)
def test_an_unusable_interpreter_is_bad_input(python, cause):
    with pytest.raises(UsageError, match=cause):
        Launcher(python=python).start(1)


def test_ranks_are_spread_evenly_over_the_nodes_first_node_first():
    assert spread(5, 2) == (range(3), range(3, 5))
    assert spread(2, 3) == (range(1), range(1, 2))
    assert spread(1, 2) == (range(1),)


def test_no_thread_of_gloo_takes_the_core_of_one_that_holds_its_lock():
    def policies(rank):
        threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
        assert len(threads) > 3  # Some builds of torch do not name gloo's.
        return {os.sched_getscheduler(thread) for thread in threads}

    assert Launcher().run(2, policies) == [{os.SCHED_BATCH}] * 2
