"""What `make gpu-check` does around its steps, which needs no GPU."""

import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest
import torch

from metricbench.config import read
from metricbench.impls.metrics import METRICS
from tests.checks import gpu

FUSED = [name for name, entry in METRICS.items() if entry.fused]
MACHINE = {"name": "a card", "metrics": list(METRICS), "fused": FUSED}


def python_step(name, code, **options):
    return gpu.Step(name, [sys.executable, "-S", "-c", code], **options)


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "out").mkdir()
    return gpu.Runner(tmp_path / "out", dict(os.environ))


def run(runner, step):
    return runner.run(step, time.monotonic() + 120)


@pytest.fixture
def planted(monkeypatch):
    """A machine with a GPU, whose tests fail and whose other steps pass."""
    survey = f"import sys; open(sys.argv[2], 'w').write({json.dumps(MACHINE)!r})"
    monkeypatch.setattr(gpu, "SURVEY", survey)
    monkeypatch.setattr(gpu, "find_sanitizer", lambda: None)
    monkeypatch.setattr(gpu, "pytest_step", lambda name, *_: python_step(name, "raise SystemExit('planted')"))
    monkeypatch.setattr(gpu, "_metricbench", lambda name, *_: python_step(name, "print('fine')"))


def test_it_goes_on_past_a_failure_and_leaves_a_summary_and_one_archive(runner, planted):
    assert gpu.conclude(runner.out, *gpu.check(runner, "cuda", 600)) == 1
    with tarfile.open(runner.out.with_suffix(".tar.gz")) as archive:
        assert archive.extractfile("out/kernels.log").read() == b"fine\n"
        first, *steps, last = archive.extractfile("out/summary.txt").read().decode().splitlines()
    assert (first, last) == ("gpu-check on a card", "NOT PASSED: tests")
    assert steps[1].startswith("FAIL")
    assert steps[1].endswith("tests.log ends: planted")
    assert [step.split()[0] for step in steps[2:]] == ["skipped", *["pass"] * (len(gpu.PARTS) - 1)]


def test_it_passes_when_every_step_does(runner, planted, monkeypatch):
    monkeypatch.setattr(gpu, "pytest_step", lambda name, *_: python_step(name, ""))
    monkeypatch.setattr(gpu, "find_sanitizer", lambda: "compute-sanitizer")
    place, results = gpu.check(runner, "cuda", 600)
    assert {"memcheck", "racecheck", "synccheck"} <= {result.name for result in results}
    assert gpu.conclude(runner.out, place, results) == 0


def test_a_step_past_its_deadline_is_ended_with_its_children_and_no_other_starts(runner, monkeypatch):
    log = runner.out / "deaf.log"
    monkeypatch.setattr(gpu, "GRACE_SECONDS", 0.5)
    # The clock passes the deadline once the step has started its child.
    monkeypatch.setattr(gpu.time, "monotonic", lambda clock=time.monotonic: clock() + 1e6 * started())

    def started():
        return log.exists() and log.read_text().endswith("\n")

    deadline = time.monotonic() + 1e3
    result = runner.run(gpu.Step("deaf", ["sh", "-c", "trap '' INT; sleep 600 & echo $!; wait"]), deadline)
    assert result.status == "cut short"
    assert not alive_after(int(log.read_text()), seconds=60)
    assert runner.run(python_step("late", ""), deadline).status == "not run"


def alive_after(pid, seconds):
    for _ in range(seconds * 20):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [("pass", "pass", "1 skipped, 1 passed"), ("pytest.skip()", "FAIL", "no test passed (2 skipped)")],
)
def test_skipped_tests_prove_nothing_and_a_missing_tool_is_no_failure(runner, tmp_path, body, status, detail):
    (tmp_path / "test_own.py").write_text(f"import pytest\ndef test_it(): {body}")
    (tmp_path / "test_tool.py").write_text("raise ModuleNotFoundError(\"No module named 'hypothesis'\")")
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run(runner, gpu.pytest_step("tests", runner.out, [tmp_path], environment=bare))
    assert (result.status, result.detail[: len(detail)]) == (status, detail)


def test_a_run_that_skipped_an_implementation_or_left_nothing_fails(runner):
    wanted = {("custom-cuda", "mse", 1), ("gpu-tensor", "mse", 1)}
    step = python_step("run", "", evidence=lambda: gpu.verdicts_cover(runner.out, wanted))
    assert run(runner, step).status == "FAIL"
    for status, expected in (("skipped", "FAIL"), ("pass", "pass")):
        verdicts = [
            {"impl": impl, "metric": "mse", "world_size": 1, "status": its}
            for impl, its in (("gpu-tensor", "pass"), ("custom-cuda", status))
        ]
        (runner.out / "verdicts.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in verdicts))
        assert run(runner, step).status == expected


def test_a_benchmark_that_left_no_tables_fails(tmp_path):
    step, run = gpu.benchmark_step("accumulators", tmp_path, "cuda"), tmp_path / "accumulators"
    (run / "report").mkdir(parents=True)
    verdict = {"impl": "gpu-tensor", "metric": "accuracy", "world_size": 1, "status": "pass"}
    (run / "verdicts.jsonl").write_text(f"{json.dumps(verdict)}\n")
    with pytest.raises(gpu.Unproven, match="there is no accumulators/report/tables"):
        step.evidence()
    (run / "report/tables.md").touch()
    assert step.evidence() == "1 pass; accumulators/report/tables.md"


def test_a_part_or_a_group_can_be_run_alone(runner, planted):
    _, results = gpu.check(runner, "cuda", 600, gpu.parts_named(["default", "dense", "dense-maps"]))
    names = [result.name for result in results]
    assert names == ["machine", "default", "dense-maps", "dense-tokens", "dense-scores"]


def test_a_run_that_has_begun_is_resumed(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/run.json").touch()
    commands = [gpu.benchmark_step(part, tmp_path, "cuda").command for part in ("kernels", "default")]
    assert ["--resume" in command for command in commands] == [True, False]


def test_the_parts_share_out_all_of_dense_and_expect_only_what_their_configs_run():
    def metrics_of(config):
        studies = [one for one in read(config).config.studies() if one.only_on != "cpu"]
        return {metric.name for study in studies for metric in study.metrics or ()}

    dense = [metric for part in gpu.GROUPS["dense"] for metric in gpu.BENCHMARKS[part].metrics]
    assert sorted(dense) == sorted(metrics_of("dense"))
    for part in ("kernels", "module", "accumulators"):
        assert set(gpu.BENCHMARKS[part].metrics) <= metrics_of(gpu.BENCHMARKS[part].config)


def test_the_checkout_runs_where_the_package_is_not_installed(tmp_path):
    """Without `site`, Python has the libraries but not the hook of an editable install."""
    environment = gpu.importable(tmp_path)
    environment["PYTHONPATH"] += os.pathsep + str(Path(torch.__file__).parents[1])
    code = "import metricbench.impls.kernels.cache as c, metricbench.configs; print(c.SOURCES)"
    found = subprocess.check_output([sys.executable, "-S", "-c", code], env=environment, cwd="/", text=True)
    assert found.strip() == str(tmp_path / "metricbench/impls/kernels")
    assert (tmp_path / "metricbench/impls/kernels/cu/kernels.cu").is_file()
