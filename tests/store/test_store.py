import errno
import fcntl
import json
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metricbench as mb
from metricbench.store import FORMAT_VERSION, Records, RunWriter, Timings, Verdict, file_name, plain
from tests.records import make_case, make_manifest

CASE = make_case()


def verdict(status="pass", **fields):
    place = {"metric": "accuracy", "impl": "torchmetrics", "contender": "torchmetrics", "world_size": 2}
    return Verdict(**place | {"scenario": "even"} | fields, status=status)


def timings(launch=0):
    times = {"update": [0.5, 0.25], "compute": [2.0, 1.0], "positions": [1, 0]}
    return Timings(case=CASE.id, contender="torchmetrics", launch=launch, updates=4, **times)


def store(folder, records, state="finished"):
    with RunWriter.create(folder, make_manifest([CASE])) as writer:
        writer.append(records, ["a task"])
        writer.finish(state)
    return mb.load(folder)


def test_samples_come_back_a_row_for_each_round_and_phase_with_the_cases_axes(tmp_path):
    samples = store(tmp_path, Records(timings=[timings()])).samples
    assert samples[["round", "phase", "seconds"]].values.tolist() == [
        [0, "update", 0.5], [0, "compute", 2.0], [0, "total", 2.5],
        [1, "update", 0.25], [1, "compute", 1.0], [1, "total", 1.25],
    ]  # fmt: skip
    place = samples[["metric", "impl", "workload", "world_size", "batch_size"]].drop_duplicates()
    assert place.values.tolist() == [["accuracy", "torchmetrics", "metric-only", 2, 64]]


def test_empty_frames_have_their_columns(tmp_path):
    run = store(tmp_path, Records())
    assert {"metric", "impl", "world_size", "scenario", "status"} <= set(run.verdicts)
    assert {"metric", "impl", "workload", "launch", "round", "phase", "seconds"} <= set(run.samples)
    assert {"metric", "impl", "host_syncs_per_update", "collectives_per_compute"} <= set(run.profiles)


def test_infinities_and_odd_text_are_stored_as_strict_json(tmp_path):
    values = [plain(np.array([np.nan, 1.5])), plain({"big": np.zeros((9, 9))})]
    wrong = verdict("wrong", error=math.inf, rank_values=values, reason="a\u2028b\n\x00")
    assert store(tmp_path, Records([wrong])).records.verdicts == [wrong]
    json.loads((tmp_path / "verdicts.jsonl").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("verdicts", "state", "ok"),
    [
        ([verdict(), verdict("wrong", scenario="ties", allowed=True)], "finished", True),
        ([verdict(), verdict("hang", scenario="ties")], "finished", False),
        ([verdict("skipped", reason="needs a GPU")], "finished", False),
        ([verdict()], "interrupted", False),
    ],
)
def test_a_run_is_ok_only_if_it_finished_executed_something_and_failed_only_as_allowed(
    tmp_path, verdicts, state, ok
):
    assert store(tmp_path, Records(verdicts), state).ok is ok


def test_a_half_written_last_line_is_passed_over_and_resuming_replaces_it(tmp_path):
    store(tmp_path, Records([verdict("hang")], [timings(0), timings(1)]))
    for name in ("samples.jsonl", "journal.jsonl"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-5])
    run = mb.load(tmp_path)
    assert run.records.timings == [timings(0)]
    with RunWriter.reopen(tmp_path, run.manifest) as writer:
        assert f"timing {CASE.id}" not in writer.done()
        writer.append(Records([verdict()], [timings(0), timings(1)]))
    assert mb.load(tmp_path).records == Records([verdict()], [timings(0), timings(1)])


def test_damage_elsewhere_is_named_by_file_and_line(tmp_path):
    store(tmp_path, Records([verdict(), verdict(scenario="ties")]))
    file = tmp_path / "verdicts.jsonl"
    file.write_text(file.read_text().replace('"pass"', '"fine"', 1))
    with pytest.raises(mb.UsageError, match=r"verdicts\.jsonl: line 1 is damaged: status"):
        mb.load(tmp_path)


@pytest.mark.parametrize("spans", ["[2.0]", "[2.0,NaN]", "[Infinity,1.0]", "[2.0,-1.0]"])
def test_samples_that_lack_rounds_or_are_no_times_are_damage(tmp_path, spans):
    store(tmp_path, Records(timings=[timings()]))
    file = tmp_path / "samples.jsonl"
    file.write_text(file.read_text().replace("[2.0,1.0]", spans))
    with pytest.raises(mb.UsageError, match="line 1 is damaged"):
        mb.load(tmp_path)


def test_a_newer_format_is_refused_before_it_is_looked_at(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "new": 1}))
    with pytest.raises(mb.UsageError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade metricbench"):
        mb.load(tmp_path)


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(mb.UsageError, match="holds no run"):
        mb.load(tmp_path)


def test_a_second_run_cannot_take_a_folder_that_holds_or_is_getting_one(tmp_path):
    with RunWriter.create(tmp_path, make_manifest()) as writer:
        with pytest.raises(mb.UsageError, match="already holds a run"):
            RunWriter.create(tmp_path, make_manifest())
        with pytest.raises(mb.UsageError, match="another run is writing there"):
            RunWriter.reopen(tmp_path, writer.manifest)


def test_a_run_that_was_killed_with_the_lock_resumes_with_its_journal(tmp_path):
    run = store(tmp_path, Records([verdict()]))
    script = (
        "import os, sys; from metricbench.store import RunWriter, load; run = load(sys.argv[1]); "
        "writer = RunWriter.reopen(run.path, run.manifest); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    with RunWriter.reopen(tmp_path, run.manifest) as writer:
        assert writer.done() == {"a task", "verifying ('accuracy', 'torchmetrics')"}


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_is_stored_with_or_without_locks_and_leaves_no_other_file(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    if code:
        monkeypatch.setattr(fcntl, "flock", refuse)
    assert store(tmp_path, Records([verdict()])).ok
    lines = {f"{name}.jsonl" for name in ("journal", "verdicts", "samples", "profiles")}
    assert {file.name for file in tmp_path.iterdir()} == {"run.json", *lines}


def test_importing_the_store_does_not_bring_filelocks_audit_hook_into_a_rank():
    script = "import sys, metricbench.store; assert 'filelock' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(), st.text())
def test_file_names_are_safe_and_tell_texts_apart(first, second):
    name = file_name(first)
    assert name[0].isalnum() or name[0] == "_"
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789_.-")
    assert (name == file_name(second)) == (first == second)
