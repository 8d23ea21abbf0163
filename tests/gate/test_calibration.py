import math
from unittest.mock import patch

import pytest

from metricbench.analysis.judgement import Check, Judgement
from metricbench.gate import calibration
from metricbench.gate.calibration import GateExperiment, Part, Trial


def trial(what="update", outcome="same", seconds=10.0, whole=False):
    judgement = Judgement((Check("time", "mse", "mine", "case", what, outcome),), (), (), strict=False)
    return Trial(judgement, [math.log(1.1)], seconds, whole)


def met(tmp_path, slowdown, trials):
    checks = GateExperiment(tmp_path, slowdown, [])
    checks.trials = trials
    return [reached for reached, _ in checks.findings()]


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
