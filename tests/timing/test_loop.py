import pytest

from metricbench.timing import time_cases
from tests.timing.cases import mse_case, statuses, timed


class Counting:
    def __init__(self, launcher):
        self.launcher = launcher
        self.starts = 0
        self.timing = launcher.timing

    def start(self, *args, **kwargs):
        self.starts += 1
        return self.launcher.start(*args, **kwargs)


def launches(records):
    return sorted((timings.contender, timings.launch) for timings in records.timings)


def test_a_contender_has_one_group_for_all_cases_and_so_has_a_launch(launcher):
    impls = ("python-float", "torchmetrics")
    cases = [
        mse_case(*impls, baselines=["plain-read"], launches=2, rounds=3),
        mse_case(*impls, metric="accuracy", launches=1),
    ]
    counting, progress = Counting(launcher), []
    records = time_cases(counting, cases, progress.append)

    assert counting.starts == len(progress) == 2 + 2
    assert sorted((verdict.metric, verdict.contender, verdict.status) for verdict in records.verdicts) == [
        (metric, impl, "pass") for metric in ("accuracy", "mse") for impl in impls
    ]
    of_mse = [timings for timings in records.timings if timings.case == cases[0].id]
    assert (len(of_mse), len(records.timings)) == (3 * 2, 3 * 2 + 2)
    for timings in of_mse:
        assert (timings.updates, timings.input_bytes) == (4, 2 * 64 * 4)
        assert len(timings.update) == 3
        assert len(timings.compute) == (0 if timings.contender == "plain-read" else 3)
        assert min(timings.update + timings.compute) > 0
    for places in zip(*(timings.positions for timings in of_mse if timings.launch == 0), strict=True):
        assert sorted(places) == [0, 1, 2]


def test_only_those_that_pass_alone_are_timed(planted):
    records, verdicts = timed(planted, mse_case("crashes", "sound", "local", "declines"))
    assert statuses(verdicts) == {
        "crashes": "crash",
        "sound": "pass",
        "local": "wrong",
        "declines": "skipped",
    }
    assert launches(records) == [("sound", 0)]
    assert len(records.files) == 2


def test_baselines_are_not_timed_for_nobody(planted):
    records, _ = timed(planted, mse_case("declines", baselines=["plain-read"], world_size=1))
    assert (len(records.verdicts), records.timings) == (1, [])


@pytest.mark.parametrize("culprit", ["wrong-late", "damages-late"])
def test_a_fault_in_one_timed_round_costs_the_culprit_alone_its_samples(planted, culprit):
    records, verdicts = timed(planted, mse_case("sound", culprit, "also-sound", launches=2, world_size=1))
    assert statuses(verdicts) == {"sound": "pass", culprit: "wrong", "also-sound": "pass"}
    assert "round 4" in verdicts[culprit].reason
    assert launches(records) == [("also-sound", 0), ("also-sound", 1), ("sound", 0), ("sound", 1)]


def test_a_fault_that_builds_up_over_cases_is_traced_to_its_owner(planted):
    shared = {"world_size": 1, "distinct_batches": 2}
    cases = [mse_case("sound", "wears-out", id=name, **shared) for name in ("first", "second")]
    records, _ = timed(planted, *cases)
    failed = [(verdict.case, verdict.contender) for verdict in records.verdicts if verdict.failed]
    assert failed == [("second", "wears-out")]
    assert [timings.contender for timings in records.timings if timings.case == "second"] == ["sound"]


def test_when_nobody_fails_alone_nobody_is_blamed_and_nobody_passes(planted):
    troubled = mse_case("sound", "disturbs", id="troubled", world_size=1)
    records, _ = timed(planted, troubled, mse_case("also-sound", id="calm", world_size=1))
    assert [(verdict.contender, verdict.status, verdict.cause) for verdict in records.verdicts] == [
        ("sound", "error", "shared-launch"),
        ("disturbs", "error", "shared-launch"),
        ("also-sound", "pass", None),
    ]
    assert "no implementation fails alone" in records.verdicts[0].reason
    assert launches(records) == [("also-sound", 0)]
