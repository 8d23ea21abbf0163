import math
import runpy
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from typer import BadParameter

import metricbench as mb
from tests.checks import calibration, plants
from tests.checks.calibration import CoverageExperiment, GateExperiment, Log, Part, Plant, Trial


def trial(right=True, seconds=10.0):
    return Trial(
        text="done", right=right, seconds=seconds, whole_command=True, first_launches=[math.log(1.1)]
    )


def met(part, trials):
    log = Log(settings="", plants={Part.FINE_PYTHON: Plant(amount=9, slowdown=0.03)})
    return [reached for reached, _ in calibration.make_experiment(part, log, 0.1, ()).targets(trials)]


def loaded(files, folder):
    for name, text in files.items():
        (folder / name).write_text(text)
    import_module("metricbench.impls")  # Under the patch, the shipped ones would never be registered.
    with patch("metricbench.implementation", lambda *_, **__: lambda made: made):
        return runpy.run_path(str(folder / plants.PLUGIN))


@pytest.mark.parametrize(("alarms", "seconds", "expected"), [(1, 44, [True, True]), (2, 46, [False, False])])
def test_false_alarms_and_the_time_of_the_whole_command_are_held_to_their_targets(alarms, seconds, expected):
    assert met(Part.IDENTICAL, [trial(number >= alarms, seconds) for number in range(40)]) == expected


@pytest.mark.parametrize(
    ("caught", "slowest", "expected"), [(18, 179, [True, True]), (17, 181, [False, False])]
)
def test_a_fine_check_must_catch_18_of_20_and_each_must_be_in_time(caught, slowest, expected):
    trials = [trial(seconds=slowest), *(trial(number < caught) for number in range(1, 20))]
    assert met(Part.FINE_PYTHON, trials) == expected


@pytest.mark.parametrize("every", [1, 200])
def test_the_plant_adds_a_tenth_of_the_updates_time_to_one_update_in_every(tmp_path, every):
    clock = SimpleNamespace(now=0)

    def spend(ticks):
        clock.now += ticks
        return clock.now

    inner = SimpleNamespace(reset=None, compute=None, update=lambda preds, target: spend(1000))
    with patch("time.perf_counter", lambda: spend(1)), patch("metricbench.create", return_value=inner):
        metric = loaded(plants.busy_wait(0.1, every), tmp_path)["SquaredError"](SimpleNamespace(device="cpu"))
    ticks = []
    for _ in range(400):
        before = clock.now
        metric.update(None, None)
        ticks.append(clock.now - before)
    assert sum(ticks) / 400 == pytest.approx(1100, rel=0.01)
    assert sum(each > 1050 for each in ticks) == 400 // every


def test_moved_code_differs_in_each_trial_and_makes_the_same_calls(tmp_path, monkeypatch):
    def calls(files):
        monkeypatch.syspath_prepend(tmp_path)
        metric, names = loaded(files, tmp_path)["Metric"](mb.Context(device=torch.device("cpu"))), []
        sys.modules.pop("moved_away", None)
        batch = torch.ones(4), torch.zeros(4)
        sys.setprofile(lambda frame, event, _: names.append((frame.f_code.co_name, event)))
        metric.update(*batch)
        sys.setprofile(None)
        return names

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    versions = [plants.moved(seed) for seed in range(4)]
    assert len({files[plants.PLUGIN] for files in versions}) == 4
    assert all(calls(files) == calls(plants.plain()) for files in versions)
    assert calls(plants.plain(plants.more_memory(2))) != calls(plants.plain())


@pytest.mark.parametrize("guess", [1, 20, 5000])
def test_real_work_is_sized_to_three_percent(guess):
    plant = calibration.size_plant(lambda amount: 0.008 + 0.0005 * amount, guess)
    assert plant.slowdown == pytest.approx(0.03, abs=0.002)


def test_an_interrupted_calibration_sums_up_what_it_has_and_goes_on_from_there(tmp_path, capsys):
    made = []

    def one_trial(self, number):
        made.append((self, number))
        if len(made) == 30:
            raise KeyboardInterrupt
        return trial("one update in" not in getattr(self, "title", "") or number < 17)

    with (
        patch.object(GateExperiment, "run", one_trial),
        patch.object(CoverageExperiment, "run", one_trial),
        patch.object(calibration, "size_plant", return_value=Plant(amount=9, slowdown=0.05)) as sized,
        patch("signal.signal"),
    ):
        with pytest.raises(KeyboardInterrupt):
            calibration.main(out=tmp_path)
        assert "29 of 220 trials" in capsys.readouterr().out
        with pytest.raises(SystemExit, match="1"):
            calibration.main(out=tmp_path)
        with pytest.raises(BadParameter, match="was made with"):
            calibration.main(slowdown=0.2, out=tmp_path)
    assert (len(made), sized.call_count) == (221, 2)
    missed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("MISSED")]
    assert missed[0].startswith("MISSED Planted 10% on one update in 200: caught in 17 of 20")
    assert ["adds 5.00% to an update" in line for line in missed] == [False, True, True]
