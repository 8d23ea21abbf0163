"""What NVML says during a launch reaches the report. A stand-in for the driver gives the answers."""

from itertools import repeat
from types import SimpleNamespace

import pynvml
import pytest
import torch

import metricbench as mb
from metricbench.analysis.gpu_states import disturbances
from metricbench.backends import nvml
from metricbench.timing import cards

RANK = SimpleNamespace(device=torch.device("cuda", 0))
MIB = 1 << 20


def processes(count, size=500 * MIB):
    return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid in range(count)]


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
    monkeypatch.setattr(cards, "ranks_on_card", lambda *_: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda _, clock: answer(clocks[clock]))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: answer("reasons"))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: answer("processes"))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGraphicsRunningProcesses", lambda _: answer("displays"))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda *_: SimpleNamespace(used=answer("used")))
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=next(card["busy"]))
    )
    monkeypatch.setattr(nvml, "_POLL_SECONDS", 0)

    def read(*changes):
        quiet = {
            "sm": 1000,
            "memory": 2000,
            "reasons": 0,
            "processes": processes(2),
            "displays": [],
            "used": 1010 * MIB,
            "busy": repeat(0),
        }
        card.update(quiet | changes[0])
        log = cards.CardLog(None, "cuda", lambda function, *args: [function(RANK, *args)])
        for change in changes:
            card.update(quiet | change)
            log.read()
        return list(disturbances(log.states()))

    return read


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"processes": processes(3), "used": 1510 * MIB}, "Another process"),
        ({"used": 1510 * MIB}, "Another process"),  # The driver hides it, as in a container.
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


def test_the_memory_of_a_display_is_no_hidden_process(disturbed):
    assert disturbed({"displays": processes(1, 300 * MIB), "used": 1310 * MIB}) == []


@pytest.mark.parametrize("listed", [None, [], processes(2, None)])
def test_a_card_that_does_not_say_whose_memory_it_holds_is_not_taken_for_a_quiet_one(disturbed, listed):
    [sentence] = disturbed({"processes": listed, "busy": iter([90, 40, 0])})  # Our own earlier work fades.
    assert "would have gone unseen" in sentence
    [sentence] = disturbed({"processes": listed, "busy": repeat(40)})
    assert "Another process" in sentence


def test_without_a_driver_nothing_is_known_and_nothing_raises():
    if torch.cuda.device_count():
        pytest.skip("this machine has a driver")
    assert (nvml.read(0, 1, at_rest=True).sm_mhz, nvml.is_exclusive(0)) == (None, False)


@pytest.mark.gpu
def test_a_real_card_tells_its_clocks_with_a_warm_and_a_cold_cache(in_tmp_path):
    (in_tmp_path / "c.toml").write_text(
        "axes = { world_size = 1, cold_cache = [false, true] }\ntiming = { launches = 1, rounds = 2 }\n"
        "verify.scenarios = []\nprofile.enabled = false"
    )
    run = mb.run("c.toml", metrics="mse", impls="gpu-tensor", device="cuda", quiet=True)
    assert (run.ok, len(run.cases)) == (True, 2)
    assert all(one.gpus[0].sm_mhz[0] > 0 for one in run.records.timings)
