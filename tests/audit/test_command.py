"""Exit codes, limits and clean-up of `metricbench audit`."""

import os
import signal
import sys

import pytest

import metricbench as mb
from metricbench.audit.script import run_script
from tests.audit.auditing import SCRIPTS, audit
from tests.processes import descendants, running, survivors, wait_until
from tests.program import metricbench

LIMITS = SCRIPTS / "limits.py"

DETACHES = """
import signal, subprocess, sys, time
stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); open('ready', 'w'); time.sleep(600)"
try:
    subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True)
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.5)
    open("saved", "w")
"""


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    return audit(folder, [sys.executable], LIMITS, "slow-recording", "compiled", flags=["--max-gb", "0.001"])


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "audit needs a command"),
        (["--", "no-such-program"], "no-such-program: cannot be run: No such file"),
        (["--max-gb", "0", "--", "true"], "--max-gb must be a number above 0"),
        (["--max-gb", "nan", "--", "true"], "--max-gb must be a number above 0"),
    ],
)
def test_bad_usage_leaves_nothing(words, message, capsys, tmp_path):
    assert metricbench("audit", "--out", "run", *words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_folder_that_holds_a_run_is_refused_before_the_script_starts(limited, tmp_path):
    assert metricbench("audit", "--out", str(limited.run.path), "--", "touch", str(tmp_path / "ran")) == 2
    assert not (tmp_path / "ran").exists()
    assert (limited.run.path / "recording").is_dir()


@pytest.mark.usefixtures("in_tmp_path")
def test_no_metric_is_no_pass_and_the_users_own_start_up_still_runs(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "import sitecustomize, sys; print(sitecustomize.MARK, 'torch' in sys.modules)"
    assert metricbench("audit", "--out", "run", "--", sys.executable, "-c", script) == 1
    output = capfd.readouterr().out
    assert output.startswith("theirs False\n")
    assert "Failed. No metric was seen." in output
    assert not mb.load("run").ok


def test_past_the_limit_the_largest_metric_is_not_judged_and_the_others_are(limited):
    assert limited.output.split()[:4] == ["1.0", "37.0", "37.0", "37.0"]
    assert limited.verdict("large").reason == "not judged: the recording reached --max-gb"
    assert [limited.verdict(name).status for name in ("small", "counter")] == ["pass", "pass"]
    assert limited.code == 0
    assert "**Inconclusive.**" in (limited.run.path / "report" / "summary.md").read_text()


def test_an_object_that_cannot_be_pickled_is_not_judged_and_one_that_was_not_added_is_not_seen(limited):
    assert "cannot pickle '_thread.lock'" in limited.verdict("locked").reason
    assert len(limited.run.verdicts) == 7


def test_a_compiled_step_is_recorded_unless_it_must_be_one_graph(limited):
    assert limited.verdict("compiled").status == "pass"
    assert limited.verdict("compiled whole").reason == "not judged: no compute() was seen after an update()"


def test_the_recordings_time_is_not_charged_to_a_metric(limited):
    counter = limited.run.costs.set_index("metric").loc[limited.verdict("counter").metric]
    assert counter.updates == 10
    assert counter.update_seconds < 10 * 0.02  # What the script makes the recording sleep.


def test_a_failed_write_stops_the_recording_and_a_failed_script_fails_the_audit(tmp_path):
    found = audit(tmp_path, [sys.executable], LIMITS, "small-files", "fail")
    assert found.output.split()[:4] == ["1.0", "37.0", "37.0", "37.0"]
    assert found.verdict("large").reason == "not judged: the recording could not be written: File too large"
    *metrics, script = found.run.records.verdicts
    assert {one.status for one in metrics} == {"skipped"}
    assert (found.code, script.status, script.reason[-18:]) == (1, "error", "exited with code 3")


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGKILL"])
def test_no_process_outlives_an_interrupted_audit(how, tmp_path):
    command = [
        sys.executable,
        "-m",
        "metricbench",
        "audit",
        "--out",
        "run",
        "--",
        sys.executable,
        "-c",
        DETACHES,
    ]
    with running(command, tmp_path, start_new_session=True) as process:
        wait_until((tmp_path / "ready").exists, process, tmp_path)
        started = descendants(process)
        assert len(started) == 3
        if how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.kill()
        code = process.wait(60)
        assert not survivors(started, 30 if how == "SIGKILL" else 0)
    if how == "Ctrl-C":
        assert (code, (tmp_path / "run").exists(), (tmp_path / "saved").exists()) == (130, False, True)


def test_under_nohup_a_hang_up_ends_nothing(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        end = run_script(["sh", "-c", "kill -HUP $PPID $$; sleep 0.2; exit 7"], tmp_path, 1000)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert end.code == 7


def test_one_process_whose_rows_cannot_be_traced_has_had_nothing_checked(limited):
    verdict = limited.verdict("one number a batch")
    assert (verdict.status, verdict.merge_checked) == ("skipped", False)


def test_in_an_audit_an_object_without_the_methods_is_refused(monkeypatch):
    monkeypatch.setenv("METRICBENCH_AUDIT", "logs")
    with pytest.raises(mb.UsageError, match=r"takes an object with update\(\) and compute\(\), not \{\}"):
        mb.audited({})


def test_outside_an_audit_an_object_is_returned_as_it_is():
    class Meter:
        def update(self): ...

        def compute(self): ...

    methods, meter = dict(vars(Meter)), Meter()
    assert mb.audited(meter) is meter
    assert (dict(vars(Meter)), vars(meter)) == (methods, {})
