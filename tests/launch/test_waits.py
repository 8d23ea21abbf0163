"""A sleep in a collective can be a deadlock. No other sleep is."""

import os
import subprocess
import threading
import time
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import all_reduce as summed
from torch.distributed import broadcast_object_list

from metricbench.launch import JobFailed, Launcher

SLEEP = 3
PATIENT = Launcher(timeout=100)


def failure_of(world_size, job, launcher=PATIENT):
    with pytest.raises(JobFailed) as caught:
        launcher.run(world_size, job)
    return caught.value.failure


def started():
    return summed(torch.ones(1), async_op=True)


def on_a_future():
    future = torch.futures.Future()
    threading.Timer(SLEEP, future.set_result, [1]).start()
    future.wait()


def on_all_futures():
    future = torch.futures.Future()
    threading.Timer(SLEEP, future.set_result, [1]).start()
    torch.futures.wait_all([future, started().get_future()])


def on_a_child():
    subprocess.Popen(["sleep", str(SLEEP)])
    os.wait()


def on_a_callback():
    # Rank 1 starts only once rank 0's callback is in place, so that this runs in one of gloo's threads.
    if dist.get_rank() == 1:
        dist.recv(torch.zeros(1), 0)
    future = started().get_future().then(lambda _: time.sleep(SLEEP))
    if dist.get_rank() == 0:
        dist.send(torch.zeros(1), 1)
    future.wait()


def under_a_misleading_line():
    time.sleep(SLEEP)  # work.wait() and wait_tensor


@pytest.mark.parametrize(
    ("sleep", "world_size"),
    [
        (on_a_future, 1),
        (on_a_future, 2),
        (on_all_futures, 2),
        (on_a_child, 1),
        (on_a_callback, 2),
        (under_a_misleading_line, 2),
    ],
)
def test_a_wait_for_something_else_is_no_hang(sleep, world_size):
    assert PATIENT.run(world_size, lambda rank: sleep()) == [None] * world_size


def test_a_rank_that_sleeps_while_its_own_collective_is_pending_is_no_hang():
    def job(rank):
        token = torch.zeros(1)
        if rank.index == 0:
            work = started()
            on_a_future()
            dist.send(token, 1)
        else:
            dist.recv(token, 0)
            work = started()
        return work.wait()

    assert PATIENT.run(2, job) == [True, True]


def test_a_long_run_of_collectives_that_uses_almost_no_cpu_is_no_hang():
    def job(rank):
        # As on a busy machine or a slow network, the ranks are asleep within a collective at every look.
        with patch.object(dist.Work, "wait", staticmethod(partial(time.sleep, 0.1))):
            for _ in range(10 * SLEEP):
                summed(torch.ones(1))
        rank.barrier()

    assert PATIENT.run(2, job) == [None] * 2


def by_another_name(_):
    finish = started().wait
    finish()


# Each waits on a process group of its own, which no other rank calls.
DEADLOCKS = [
    ("all_reduce", lambda group: summed(torch.ones(1), group=group)),
    ("barrier", lambda group: dist.barrier(group)),
    ("broadcast_object_list", lambda group: broadcast_object_list([None], dist.get_world_size() - 1, group)),
    ("recv", lambda group: dist.recv(torch.ones(1), dist.get_world_size() - 1, group)),
    ("Work.wait", by_another_name),
    ("Work.wait", lambda group: group.allreduce([torch.ones(1)]).wait()),
    ("Future.wait", lambda group: group.allreduce([torch.ones(1)]).get_future().then(id).wait()),
    ("Future.wait", lambda group: torch.futures.wait_all([group.allreduce([torch.ones(1)]).get_future()])),
    ("wait_tensor", lambda group: functional.all_reduce(torch.ones(1), "sum", group).wait()),
]


def test_every_way_to_wait_for_a_collective_is_a_deadlock_that_needs_no_time_out():
    last = len(DEADLOCKS)

    def job(rank):
        groups = [rank.new_group([index, last]) for index in range(last)]
        # A first functional collective imports for seconds, and would be found while it is only queued.
        if (alone := rank.new_group([last - 1])) is not None:
            functional.all_reduce(torch.ones(1), "sum", alone).wait()
        rank.barrier()
        if rank.index < last:
            DEADLOCKS[rank.index][1](groups[rank.index])

    failure = failure_of(last + 1, job)
    assert (failure.status, "timed out" in failure.reason) == ("hang", False)
    assert [rank.collective for rank in failure.ranks] == [*(name for name, _ in DEADLOCKS), None]
    assert "launch/waits.py" not in failure.log_text()


def test_futures_of_collectives_keep_their_values_and_errors():
    def job(rank):
        doubled = started().get_future().then(lambda done: 2 * done.value()[0].item())
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            started().get_future().then(lambda _: 1 / 0).wait()
        return torch.futures.wait_all([doubled])

    assert PATIENT.run(2, job) == [[4.0]] * 2


def test_a_time_out_says_which_ranks_were_computing_and_names_the_setting():
    def job(rank):
        rank.note("update()")
        while rank.index == 0:
            dist.get_rank()
        if rank.index == 1:
            subprocess.run(["sh", "-c", "while :; do :; done"], check=False)  # As a compiler would.
        time.sleep(600)

    assert failure_of(3, job, Launcher(timeout=2)).reason == (
        "timed out after 2 s: ranks 0, 1 were still computing in update(); rank 2 was still running in "
        "update(). If it only needs longer, as under torch.compile, raise `timeout` in the config"
    )
