import json

import pytest

from metricbench import timing
from metricbench.store import Records, Timings, Verdict

QUICK = "launches=2, rounds=3, batches=4, batch_size=8"


def benchmark(arguments, decorators=""):
    return f"{decorators}\ndef test_speed(metric_benchmark):\n    metric_benchmark({arguments})\n"


def saved(pytester):
    file = pytester.path / "out.json"
    text = file.read_text() if file.exists() else ""
    return {entry["name"]: entry for entry in json.loads(text)["benchmarks"]} if text else {}


def test_the_ranks_samples_reach_pytest_benchmark_unchanged(project, pytester, monkeypatch):
    taken, real = [], timing.time_cases
    monkeypatch.setattr(timing, "time_cases", lambda *args: taken.append(real(*args)) or taken[-1])
    source = f"""
@pytest.mark.parametrize("phase", ["update", "compute"])
def test_speed(metric_benchmark, phase):
    metric_benchmark("mae", "sound", plugins="sound.py", world_size=2, phase=phase, {QUICK})
"""
    project(source, "--benchmark-only", "--benchmark-json=out.json").assert_outcomes(passed=2)
    (records,) = taken
    update, compute = (saved(pytester)[f"test_speed[{phase}]"] for phase in ("update", "compute"))
    assert update["stats"]["data"] == [seconds / 4 for one in records.timings for seconds in one.update]
    assert compute["stats"]["data"] == [seconds for one in records.timings for seconds in one.compute]
    assert update["stats"]["rounds"] == 6
    assert update["extra_info"].items() >= {"impl": "sound", "world_size": 2, "phase": "update"}.items()


@pytest.mark.filterwarnings("ignore:Not saving anything")
def test_a_wrong_metric_fails_and_records_no_time(project, pytester):
    source = benchmark(f'"mae", "unmerged", plugins="unmerged.py", world_size=2, {QUICK}')
    result = project(source, "--benchmark-json=out.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["wrong  unmerged  mae  metric-only, 2 ranks*", "*the expected value is *"])
    assert saved(pytester) == {}


def test_a_disabled_benchmark_is_still_verified(project):
    source = benchmark('"mae", "unmerged", plugins="unmerged.py", world_size=2')
    project(source, "--benchmark-disable").assert_outcomes(failed=1)


def test_what_cannot_run_here_is_skipped(project):
    result = project(benchmark('"mae", "gpu-tensor", device="cpu"'), "-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*needs a GPU*"])


def test_a_saved_benchmark_gates_a_later_one(project, monkeypatch):
    def taking(seconds):
        def time_cases(launcher, cases, on_progress):
            place = {"case": cases[0].id, "contender": "ignite"}
            verdict = Verdict(**place, metric="mae", impl="ignite", world_size=1, scenario="", status="pass")
            times = Timings(**place, launch=0, updates=1, positions=[0], update=[seconds], compute=[seconds])
            return Records([verdict], [times])

        monkeypatch.setattr(timing, "time_cases", time_cases)

    source = benchmark('"mae", "ignite"', '@pytest.mark.benchmark(group="mine")')
    compare = ("--benchmark-compare", "--benchmark-compare-fail=median:10%")
    taking(1.0)
    project(source, "--benchmark-save=base").stdout.fnmatch_lines(["*benchmark 'mine': 1 tests*"])
    taking(1.05)
    assert project(source, *compare).ret == 0
    taking(1.2)
    result = project(source, *compare)
    assert result.ret != 0
    assert "has failed PercentageRegressionCheck" in result.stdout.str() + result.stderr.str()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("batchsize=8", 'no setting "batchsize". Did you mean "batch_size"?'),
        ('phase="updat"', 'no phase "updat". Did you mean "update"?'),
        ("world_size=0", "world_size: *at least 1*"),
        ("batch_size=[8, 16]", "a benchmark times one case.*"),
    ],
)
def test_a_mistake_gets_a_clear_message(project, arguments, message):
    result = project(benchmark(f'"mae", "ignite", {arguments}'))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"metricbench: {message}"])
