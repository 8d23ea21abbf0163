"""What differs in a job on GPUs, shown on a CPU: waits that spin, NCCL's settings, and hidden cards."""

import os
import time
from traceback import FrameSummary

import pytest
import torch
import torch.distributed as dist

from metricbench.backends import CUDA, Backend
from metricbench.launch import JobFailed, Launcher, stacks
from metricbench.launch import rank as rank_module
from metricbench.launch.failure import TimeOut, diagnose
from metricbench.launch.group import unmatched
from metricbench.launch.messages import QueuedCollective, StackSample

records_gloo = pytest.mark.skipif(
    not hasattr(torch._C._distributed_c10d, "_dump_fr_trace"), reason="this torch records NCCL's calls alone"
)


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def queues_alone_and_spins(rank):
    """As under NCCL, the collective returns at once and the rank then keeps a core busy."""
    rank.note("compute()")
    if rank.index == 0:
        dist.all_reduce(torch.ones(1), async_op=True)
        spin(600)


def waits_for_a_slow_rank(rank):
    spin(3 * rank.index)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    while not work.is_completed():
        spin(0.01)


@records_gloo
def test_a_spinning_rank_is_a_hang_once_its_collective_cannot_finish(monkeypatch):
    monkeypatch.setattr(Backend, "spin_seconds", 1.0)
    with pytest.raises(JobFailed) as caught:
        Launcher(timeout=500).run(2, queues_alone_and_spins)
    failure = caught.value.failure
    assert failure.reason == "rank 0 waited for all_reduce in compute(); rank 1 had returned"
    assert "in queues_alone_and_spins" in failure.first.stack


def test_it_is_no_hang_while_the_other_rank_is_on_its_way(monkeypatch):
    monkeypatch.setattr(Backend, "spin_seconds", 1.0)
    assert Launcher(timeout=500).run(2, waits_for_a_slow_rank) == [None, None]


@pytest.mark.gpu
def test_a_hang_under_nccl_names_its_collective():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    def job(rank):
        rank.note("compute()")
        if rank.index == 0:
            dist.all_reduce(torch.ones(1, device=rank.device))
            rank.synchronize()

    with pytest.raises(JobFailed) as caught:
        Launcher("cuda", timeout=120).run(2, job)
    assert caught.value.failure.reason == "rank 0 waited for all_reduce in compute(); rank 1 had returned"


def test_a_collective_that_all_have_queued_only_waits_for_earlier_work():
    def queued(*signatures):
        return [QueuedCollective(rank, "all_reduce", one, 2, "") for rank, one in enumerate(signatures)]

    assert list(unmatched(queued("a", "a"))) == []
    assert list(unmatched(queued("a", "b"))) == [0, 1]


def test_a_rank_in_synchronize_waits_for_the_gpu_and_has_not_returned():
    frames = [
        FrameSummary(rank_module.__file__, 1, "synchronize"),
        FrameSummary("torch/cuda/__init__.py", 1, "synchronize"),
    ]
    seen = {
        "in_harness": stacks.in_harness_collective(frames),
        "waits_for_device": CUDA.waits_for_device(frames),
    }
    sample = StackSample(
        rank=0, note="update()", stack=stacks.render(frames), collective=None, log="", **seen
    )
    failure = diagnose({}, [sample], TimeOut(60, [0]))
    assert "rank 0 was still waiting for the GPU in update()" in failure.reason
    assert "synchronize" in failure.first.stack


def test_nccl_gets_safe_settings_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "1")
    names = ("TORCH_NCCL_USE_COMM_NONBLOCKING", "TORCH_NCCL_DUMP_ON_TIMEOUT")
    assert Launcher().run(1, lambda _: [os.environ[name] for name in names]) == [["0", "1"]]
    monkeypatch.delenv("TORCH_NCCL_DUMP_ON_TIMEOUT")
    assert Launcher().run(1, lambda _: [os.environ[name] for name in names]) == [["0", "0"]]


def test_cards_can_be_hidden_from_ranks(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    seen = [
        Launcher(hide_gpus=hide).run(1, lambda _: os.environ["CUDA_VISIBLE_DEVICES"])
        for hide in (False, True)
    ]
    assert seen == [["0,1"], [""]]
