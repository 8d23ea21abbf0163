"""A study on a back end whose groups start slowly, as a GPU's do. The CPU's is made to say that it is one."""

import os

import pytest
import torch.distributed as dist

import metricbench as mb
from metricbench.backends import CPU
from metricbench.config import Overrides, read
from metricbench.errors import MachineFault
from metricbench.study import set_up, smoke_tests
from metricbench.study.setup import discover


@pytest.fixture(autouse=True)
def _rules(monkeypatch):
    monkeypatch.setattr(type(CPU), "starts_slowly", True)


def test_cases_share_launches_and_are_all_timed_verified_and_profiled(in_tmp_path):
    (in_tmp_path / "c.toml").write_text(
        'axes = { world_size = [1, "all"], batch_size = 16, cold_cache = [false, true] }\n'
        'timing = { launches = 3, rounds = 2, batches = 2 }\nverify.scenarios = ["even", "reset"]'
    )
    run = mb.run("c.toml", metrics="mse", impls=["cpu-tensor", "python-float"], device="cpu", quiet=True)
    cases = sorted((case.world_size, case.cold_cache) for case in run.cases.values())
    assert (run.ok, cases) == (True, [(1, False), (1, True), (2, False), (2, True)])
    assert set(run.verdicts.status) == {"pass"}
    assert (len(run.verdicts), len(run.profiles), len(run.records.timings)) == (16, 8, 4 * 3 * 3)
    assert "cold cache" in (run.path / "report/index.html").read_text()


def test_broken_collectives_stop_the_study_before_any_implementation_is_blamed(in_tmp_path, monkeypatch):
    def broken(rank):
        rank.note("collectives")
        if rank.index:
            dist.barrier()

    monkeypatch.setattr(smoke_tests, "try_collectives", broken)
    with pytest.raises(MachineFault, match=r"collectives fail at 2 ranks: .*waited for barrier.*NCCL_DEBUG"):
        set_up(read(None, Overrides(device="cpu", metrics=["mse"], impls=["cpu-tensor"])), "run")


def test_a_study_on_the_cpu_hides_the_cards(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    launcher, _ = discover(read(None, Overrides(device="cpu")))
    assert launcher.run(1, lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) == [""]
