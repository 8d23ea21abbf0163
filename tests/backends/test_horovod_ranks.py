"""Real Horovod workers: their sockets, how their failures are told, and how our metrics merge in them."""

import os
import signal
import subprocess
import sys
import threading
import time
from ipaddress import ip_address

import psutil
import pytest
import torch
import torch.distributed as dist

import metricbench as mb
from metricbench.impls.state import SYNCS
from metricbench.launch import JobFailed, Rank
from metricbench.launch.confinement import Confinement
from metricbench.plugins import building
from tests.impls.sync.test_strategies import FIXED, RAGGED, merge_everything

pytestmark = pytest.mark.backend("horovod")


@pytest.fixture(scope="module")
def horovod(launcher):
    return launcher.replace(framework="horovod")


@pytest.fixture(scope="module")
def three(horovod):
    with horovod.start(3) as group:
        yield group


def hvd():
    import horovod.torch

    return horovod.torch


def describe(rank):
    ctx = building.context(rank.device, {})
    return hvd().rank(), hvd().gloo_enabled(), dist.is_initialized(), (ctx.rank, ctx.world_size, ctx.backend)


def test_ranks_are_workers_over_gloo_and_torch_distributed_is_off(three):
    assert three.call(describe) == [(rank, True, False, (rank, 3, "horovod")) for rank in range(3)]
    assert (
        three.call(lambda rank: (rank.gather(rank.index), rank.broadcast(rank.index))) == [([0, 1, 2], 0)] * 3
    )


def sockets(status=None):
    return [one.laddr for one in psutil.Process().net_connections() if status in (None, one.status)]


def sockets_of_a_running_job(rank):
    rank.new_group([0, 1])  # A process set opens sockets of its own.
    return int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"]), sockets(psutil.CONN_LISTEN), sockets()


def listening_while_a_worker_is_late(rank, folder):
    """gloo listens only until its peer has connected, so the second worker of this job never comes."""
    from metricbench.backends.horovod_job import join

    threading.Thread(target=join, args=(0, 2, "cpu", folder), daemon=True).start()
    while len(listening := sockets(psutil.CONN_LISTEN)) < 2:
        time.sleep(0.01)
    return listening


def test_everything_listens_on_loopback_alone_whatever_the_environment_asks(
    launcher, horovod, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOROVOD_GLOO_IFACE", "no-such-interface")
    found = horovod.run(3, sockets_of_a_running_job)
    rendezvous, listening, _ = found[0]
    assert ("127.0.0.1", rendezvous) in listening
    joining = launcher.run(1, listening_while_a_worker_is_late, tmp_path, distributed=False)
    for addresses in (*joining, *(every for _, _, every in found)):
        assert {ip_address(one.ip).is_loopback for one in addresses} == {True}, addresses


@pytest.mark.parametrize(("ragged", "width"), [(False, 1), (False, 50_000), (True, 1)])
@pytest.mark.parametrize("sync", SYNCS)
def test_every_reduction_is_exact_in_every_strategy(three, sync, ragged, width):
    def also_in_inference_mode(rank):
        with torch.inference_mode():
            within = merge_everything(rank, sync, ragged, width)
        return within, merge_everything(rank, sync, ragged, width)

    for results in three.call(also_in_inference_mode):
        expected = FIXED | (RAGGED if ragged else {})
        torch.testing.assert_close(results, (expected, expected), rtol=0, atol=0, equal_nan=True)


def errors_of(rank):
    """As many errors as the rank's number and one, each of that size. The mean of all six is 14 / 6."""
    return torch.full((rank.index + 1,), rank.index + 1.0), torch.zeros(rank.index + 1)


def use_a_module(rank):
    metric = mb.module("mae")
    values = [metric(*errors_of(rank)), metric.compute(), metric.clone().compute()]
    with metric.sync_context():
        values.append(metric.rows)
    metric.distributed_available_fn = lambda: False
    return [float(value) for value in (*values, metric.compute())]


def test_a_module_merges_with_no_hooks(three):
    for own, values in enumerate(three.call(use_a_module), 1):
        assert values == pytest.approx([own, 14 / 6, 14 / 6, 6, own])


def merge_in_a_set_then_in_all(rank, sync):
    def value(group):
        metric = mb.create("mae", "cpu-tensor", group=group, sync=sync)
        metric.update(*errors_of(rank))
        return float(metric.compute())

    group = rank.new_group([1, 2])
    return [group and value(group), value(None)]


@pytest.mark.parametrize("sync", ["packed", "rank-zero"])
def test_a_process_set_merges_apart_and_leaves_the_ranks_fit_for_more(three, sync):
    in_set, in_all = pytest.approx(13 / 5), pytest.approx(14 / 6)
    assert three.call(merge_in_a_set_then_in_all, sync) == [
        [None, in_all],
        [in_set, in_all],
        [in_set, in_all],
    ]
    three.call(Rank.clear)
    assert three.call(lambda rank: hvd().allreduce(torch.ones(1), op=hvd().Sum).item()) == [3] * 3


def waits_alone(rank):
    rank.note("compute()")
    if rank.index == 0:
        hvd().allgather_object("rows")


def waits_for_another_name(rank):
    rank.note("compute()")
    hvd().allreduce(torch.ones(1), name=f"loss of rank {rank.index}")


def dies(rank):
    rank.note("compute()")
    if rank.index == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    hvd().allreduce(torch.ones(1))


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (waits_alone, "rank 0 waited for hvd.allgather_object in compute(); rank 1 had returned"),
        (waits_for_another_name, "ranks 0, 1 waited for hvd.allreduce in compute()"),
        (dies, "rank 1 died of SIGKILL in compute()"),
    ],
)
def test_a_failure_is_explained_without_waiting_for_the_timeout(horovod, job, reason):
    with pytest.raises(JobFailed) as caught:
        horovod.replace(timeout=500).run(2, job)
    assert caught.value.failure.reason == reason


def is_slow_but_sound(rank):
    """Rank 0 waits nearly all the time, under one name. It also starts a collective long before rank 1."""
    early = hvd().allreduce_async(torch.ones(1), name="early") if rank.index == 0 else None
    for seconds in [1.5] + [0.005] * 300:
        time.sleep(seconds * (rank.index == 1))
        hvd().allreduce(torch.ones(1), name="step")
    return hvd().synchronize(early or hvd().allreduce_async(torch.ones(1), name="early")).item()


def test_ranks_that_wait_for_a_slow_one_do_not_hang(horovod):
    assert horovod.run(2, is_slow_but_sound) == [1, 1]


OWN_JOB = """
import horovod.torch as hvd
import torch

import metricbench as mb


class Largest(mb.StatefulMetric):
    def __init__(self):
        super().__init__(mb.Context(device=torch.device("cpu")), {"largest": mb.State(0, reduce="max")})

    def finish(self, state):
        return state["largest"]


accuracy, largest = mb.module("accuracy", num_classes=2), Largest()  # Before there is a job.
hvd.init()
rows = 6 if hvd.rank() else 4
accuracy.update(torch.zeros(rows, dtype=torch.long), torch.full((rows,), hvd.rank()))
largest.add(largest=rows)
for _ in range(rows):  # Uneven steps, after which collectives without a name never meet.
    hvd.allreduce(torch.ones(1), name="gradient", op=hvd.Sum)
hvd.join()
print(f"{accuracy.compute():.2f} {largest.compute()}")
"""


def test_metrics_merge_in_a_job_that_the_user_has_started():
    """The workers get what horovodrun gives them. That itself would listen on every interface."""
    from metricbench.backends.horovod_job import serve_rendezvous

    address, port = serve_rendezvous("lo").split()
    shared = {"SIZE": "2", "LOCAL_SIZE": "2", "GLOO_RENDEZVOUS_ADDR": address, "GLOO_RENDEZVOUS_PORT": port}
    workers = []
    for rank in "01":
        settings = shared | {"RANK": rank, "LOCAL_RANK": rank, "CROSS_SIZE": "1", "GLOO_IFACE": "lo"}
        environment = os.environ | {f"HOROVOD_{name}": value for name, value in settings.items()}
        command = [sys.executable, "-P", "-c", OWN_JOB]
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    try:
        assert [worker.communicate(timeout=200)[0] for worker in workers] == ["0.40 6\n"] * 2
    finally:
        for worker in workers:
            worker.kill()


def test_workers_meet_in_ranks_that_are_confined_as_for_a_recording(horovod):
    confined = horovod.replace(confinement=Confinement(()))
    assert confined.run(2, lambda rank: hvd().allreduce(torch.ones(1), op=hvd().Sum).item()) == [2, 2]
