"""Exit codes, limits and unusual objects of `metricbench audit`."""

import sys

import pytest

import metricbench as mb
from tests.audit.auditing import SCRIPTS, audit
from tests.program import metricbench

LIMITS = SCRIPTS / "limits.py"


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    return audit(
        folder, [sys.executable], LIMITS, "slow-recording", "compiled", "unusual", flags=["--max-gb", "0.001"]
    )


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "audit needs a command"),
        (["--", "no-such-program"], "no-such-program: cannot be run: No such file"),
        (["--max-gb", "0", "--", "true"], "--max-gb must be a number above 0"),
        (["--max-gb", "nan", "--", "true"], "--max-gb must be a number above 0"),
        (["--timeout", "-1", "--", "touch", "ran"], "--timeout must be a number above 0"),
        (["--allow", "padding", "--", "touch", "ran"], "no such cause. Choose from rows-repeated"),
        (["--one-process", "true", "--", "touch", "ran"], "Add --rerun"),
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
def test_no_number_is_no_pass_and_the_users_own_start_up_still_runs(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "import sitecustomize, sys; print(sitecustomize.MARK, 'torch' in sys.modules)"
    assert metricbench("audit", "--out", "run", "--", sys.executable, "-c", script) == 3
    output = capfd.readouterr().out
    assert output.startswith("theirs False\n")
    assert "Inconclusive. The audit saw no evaluation number" in output
    assert "Failed" not in output
    assert not mb.load("run").ok


@pytest.mark.usefixtures("in_tmp_path")
def test_a_number_of_a_script_without_torch_is_not_judged_unless_that_is_allowed(tmp_path, capfd):
    (tmp_path / "eval.py").write_text("print('alpha 0.5')\nprint('accuracy:', 0.75, end='')")
    words = ["--", sys.executable, "eval.py"]
    assert metricbench("audit", "--out", "run", *words) == 3
    output = " ".join(capfd.readouterr().out.split())
    assert all(part in output for part in ("Not judged: accuracy (printed at eval.py:2).", "Add --rerun"))
    assert metricbench("audit", "--out", "allowed", "--allow", "not-judged", *words) == 0
    (verdict,) = mb.load("allowed").records.verdicts
    assert (verdict.line, verdict.rank_values, mb.load("allowed").ok) == ("accuracy: 0.75", [0.75], True)


def test_past_the_limit_the_largest_metric_is_not_judged_and_the_others_are(limited):
    assert limited.output.split()[:4] == ["1.0", "37.0", "37.0", "37.0"]
    assert limited.verdict("large").reason.startswith("not judged: The recording reached --max-gb")
    assert [limited.verdict(name).status for name in ("small", "counter")] == ["pass", "pass"]
    assert limited.code == 3
    assert "**Inconclusive.**" in (limited.run.path / "report" / "summary.md").read_text()


def test_an_object_that_cannot_be_pickled_is_not_judged_and_one_that_was_not_added_is_not_seen(limited):
    assert "cannot pickle '_thread.lock'" in limited.verdict("locked").reason
    assert len(limited.values) == 16


def test_a_compiled_step_is_recorded_unless_it_must_be_one_graph(limited):
    assert limited.verdict("compiled").status == "pass"
    assert (
        limited.verdict("compiled whole").reason
        == "not judged: The audit saw no compute() after an update()."
    )


def test_the_recordings_time_is_not_charged_to_a_metric(limited):
    counter = limited.run.costs.set_index("metric").loc[limited.verdict("counter").metric]
    assert counter.updates == 10
    assert counter.update_seconds < 3600  # The script's clock has each copy of a batch take that long.


def test_a_failed_write_stops_the_recording_and_a_failed_script_fails_the_audit(tmp_path):
    found = audit(tmp_path, [sys.executable], LIMITS, "small-files", "fail")
    assert found.output.split()[:4] == ["1.0", "37.0", "37.0", "37.0"]
    assert found.verdict("large").reason == "not judged: The recording could not be written: File too large."
    *metrics, script = found.run.records.verdicts
    assert {one.status for one in metrics} == {"skipped"}
    assert (found.code, script.status, script.reason[-18:]) == (1, "error", "exited with code 3")


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("variable", "place", "launcher"),
    [("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun"), ("LOCAL_WORLD_SIZE", "LOCAL_RANK", "torchrun")],
)
def test_one_audit_for_each_task_is_refused(variable, place, launcher, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv(variable, "4")
    monkeypatch.setenv(place, "1")
    assert metricbench("audit", "--", "touch", "ran") == 2
    assert f"Put {launcher} after `--`" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv(place)  # A job's script may export the count for the launcher that it starts.
    assert metricbench("audit", "--", "touch", "ran") == 3


@pytest.mark.usefixtures("in_tmp_path")
def test_an_out_that_cannot_be_written_is_refused_before_the_script_starts(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert metricbench("audit", "--out", "file/run", "--", "touch", "ran") == 2
    assert "cannot be written" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_script_that_takes_the_place_of_the_run_keeps_it(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    script = f"rmdir {folder} && mkdir -p {folder}/run && echo theirs > {folder}/run/report"
    metricbench("audit", "--out", "run", "--", "sh", "-c", script)
    assert [one.read_text() for one in (folder / "run").iterdir()] == ["theirs\n"]
    (stored,) = (folder / "results").iterdir()
    assert mb.load(stored).records.verdicts == []


def test_one_process_whose_rows_cannot_be_traced_has_had_nothing_checked(limited):
    verdict = limited.verdict("one number a batch")
    assert (verdict.status, verdict.merge_checked) == ("skipped", False)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("no compute", "has no method compute()"),
        ("class method", "object's update is a classmethod"),
        ("static method", "object's update is a staticmethod"),
        ("a class", "gave mb.audited the class Frozen"),
        ("no object", "has no method update()"),
        ("captured", "while a CUDA graph is captured"),
    ],
)
def test_what_cannot_be_recorded_works_as_before_and_is_not_judged(limited, name, why):
    assert limited.verdict(name).status == "skipped"
    assert why in limited.verdict(name).reason


@pytest.mark.parametrize("name", ["slots", "frozen", "delegating"])
def test_an_object_that_takes_no_attributes_or_passes_calls_on_is_judged(limited, name):
    assert (limited.verdict(name).status, limited.verdict(name).expected) == ("pass", 37)


@pytest.mark.gpu
def test_a_script_may_capture_its_metric_in_a_cuda_graph(tmp_path):
    found = audit(tmp_path, [sys.executable], SCRIPTS / "in_a_graph.py")
    assert found.output.split() == ["12.0"]
    (verdict,) = found.run.records.verdicts
    assert verdict.status == "skipped"
    assert "while a CUDA graph is captured" in verdict.reason


def test_outside_an_audit_an_object_is_returned_as_it_is():
    class Meter:
        def update(self): ...

        def compute(self): ...

    methods, meter = dict(vars(Meter)), Meter()
    assert mb.audited(meter) is meter
    assert (dict(vars(Meter)), vars(meter)) == (methods, {})
