"""What NVML says during a launch reaches the report. A stand-in for the driver gives the answers."""

from types import SimpleNamespace

import pynvml
import pytest
import torch

import metricbench as mb
from metricbench.analysis.gpu_states import disturbances
from metricbench.timing import nvml

RANK = SimpleNamespace(device=torch.device("cuda", 0))


@pytest.fixture
def disturbed(monkeypatch):
    """Takes a reading for each dictionary of changes to a quiet card, on which two ranks are ours."""
    card = {}

    def answer(key):
        if card[key] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return card[key]

    clocks = {pynvml.NVML_CLOCK_SM: "sm", pynvml.NVML_CLOCK_MEM: "memory"}
    monkeypatch.setattr(nvml, "_handle", lambda index: index)
    monkeypatch.setattr(nvml, "ranks_on_card", lambda *_: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda _, clock: answer(clocks[clock]))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: answer("reasons"))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: answer("processes"))

    def read(*changes):
        log = nvml.GpuLog(None)
        for change in changes:
            card.update({"sm": 1000, "memory": 2000, "reasons": 0, "processes": [1, 2]} | change)
            log.add([nvml.read(RANK)])
        return list(disturbances(log.states()))

    return read


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"processes": [1, 2, 3]}, "Another process"),
        ({"reasons": pynvml.nvmlClocksThrottleReasonSwPowerCap}, "its power limit"),
        ({"reasons": pynvml.nvmlClocksThrottleReasonHwThermalSlowdown}, "its temperature"),
        ({"sm": 800}, "GPU's clock moved"),
        ({"memory": 1500}, "memory clock moved"),
    ],
)
def test_a_disturbance_in_one_round_is_told(disturbed, change, words):
    [sentence] = disturbed({}, change, {})
    assert words in sentence


def test_an_idle_card_with_a_steady_clock_disturbs_nothing(disturbed):
    assert disturbed({"reasons": pynvml.nvmlClocksThrottleReasonGpuIdle}, {"sm": 950}) == []


def test_a_card_that_does_not_answer_is_not_taken_for_a_quiet_one(disturbed):
    [sentence] = disturbed({"processes": None})
    assert "would have gone unseen" in sentence


def test_without_a_driver_nothing_is_known_and_nothing_raises():
    if torch.cuda.device_count():
        pytest.skip("this machine has a driver")
    assert (nvml.read(RANK).sm_mhz, nvml.is_exclusive(0)) == (None, False)


@pytest.mark.gpu
def test_a_real_card_tells_its_clocks_with_a_warm_and_a_cold_cache(in_tmp_path):
    (in_tmp_path / "c.toml").write_text(
        "axes = { world_size = 1, cold_cache = [false, true] }\ntiming = { launches = 1, rounds = 2 }\n"
        "verify.scenarios = []\nprofile.enabled = false"
    )
    run = mb.run("c.toml", metrics="mse", impls="gpu-tensor", device="cuda", quiet=True)
    assert (run.ok, len(run.cases)) == (True, 2)
    assert all(one.gpus[0].sm_mhz[0] > 0 for one in run.records.timings)
