import pytest

from metricbench.study.progress import TimeEstimate
from metricbench.study.tasks import Task


def test_the_estimate_learns_each_stages_pace_from_its_finished_tasks():
    now = 0.0
    tasks = [Task(stage, "", (), 2.0, None) for stage in ("timing", "timing", "timing", "verifying")]
    estimate = TimeEstimate(tasks, clock=lambda: now)
    assert estimate.seconds_left() == 8
    now = 10.0
    estimate.finish(tasks[0])
    assert estimate.seconds_left() == pytest.approx(10 + 10 + 2)
    now = 1000.0
    assert estimate.seconds_left() > 0
