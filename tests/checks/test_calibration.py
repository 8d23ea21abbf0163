import math
import runpy
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from metricbench.gate.result import Check, GateResult
from tests.checks import calibration
from tests.checks.calibration import GateExperiment, Part, Trial


def trial(what="update", outcome="same", seconds=10.0, whole=False):
    result = GateResult((Check("time", "mse", "mine", "case", what, outcome),), (), (), strict=False)
    return Trial(result, [math.log(1.1)], seconds, whole)


def met(tmp_path, slowdown, trials):
    checks = GateExperiment(tmp_path, slowdown, [])
    checks.trials = trials
    return [reached for reached, _ in checks.targets()]


@pytest.mark.parametrize(("alarms", "seconds", "expected"), [(1, 44, [True, True]), (2, 46, [False, False])])
def test_false_alarms_and_the_time_of_the_whole_command_are_held_to_their_targets(
    tmp_path, alarms, seconds, expected
):
    trials = [trial(seconds=seconds, whole=True), *[trial(outcome="slower")] * alarms]
    assert met(tmp_path, 0.0, trials + [trial()] * (40 - len(trials))) == expected


@pytest.mark.parametrize(("caught", "expected"), [(18, True), (17, False)])
def test_a_failure_for_another_reason_is_no_catch(tmp_path, caught, expected):
    trials = [trial("update", "slower")] * caught + [trial("compute", "slower")] * (20 - caught)
    assert met(tmp_path, 0.1, trials) == [expected]


@pytest.mark.parametrize("every", [1, 200])
def test_the_plant_adds_a_tenth_of_the_updates_time_to_one_update_in_every(tmp_path, every):
    clock = SimpleNamespace(now=0)

    def spend(ticks):
        clock.now += ticks
        return clock.now

    inner = SimpleNamespace(reset=None, compute=None, update=lambda preds, target: spend(1000))
    with patch("time.perf_counter", lambda: spend(1)), patch("metricbench.create", return_value=inner):
        plugin = runpy.run_path(str(calibration._write(tmp_path / "work", 0.1, every)))
        metric = plugin["SquaredError"](SimpleNamespace(device="cpu"))
    ticks = []
    for _ in range(400):
        before = clock.now
        metric.update(None, None)
        ticks.append(clock.now - before)
    assert sum(ticks) / 400 == pytest.approx(1100, rel=0.01)
    assert sum(each > 1050 for each in ticks) == 400 // every


def test_all_four_parts_run_to_their_end_and_each_plant_has_its_own_target(capsys):
    def one_trial(self, index):
        caught = self._slowdown and (self._every == 1 or index < 17)
        self.trials.append(trial("update", "slower" if caught else "same", whole=True))
        return "done"

    with (
        patch.object(GateExperiment, "run", one_trial),
        patch.object(calibration, "CoverageExperiment") as coverage,
        patch("signal.signal"),
    ):
        coverage.return_value.targets.return_value = []
        with pytest.raises(SystemExit, match="1"):
            calibration.main()
    *_, done, _, _, steady, periodic = capsys.readouterr().out.splitlines()
    assert done.startswith("120 of 120 trials")
    assert steady.startswith("met    Planted 10%, ")
    assert periodic.startswith("MISSED Planted 10% on one update in 200, ")
    assert "caught in 17 of 20" in periodic


def test_an_interrupted_calibration_sums_up_what_it_has(capsys):
    def one_trial(self, index):
        if self.trials:
            raise KeyboardInterrupt
        self.trials.append(trial("update", "slower"))
        return "failed"

    with (
        patch.object(GateExperiment, "run", one_trial),
        patch("signal.signal"),
        pytest.raises(KeyboardInterrupt),
    ):
        calibration.main([Part.PLANTED])
    assert "caught in 1 of 1 checks" in capsys.readouterr().out
