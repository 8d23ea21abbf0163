"""Whole commands that meet lost records, a fault of the machine, or text that is not Unicode."""

import errno
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import metricbench as mb
from metricbench import report
from metricbench.report.folder import ReportFolder
from metricbench.store import writer
from tests.program import metricbench

pytestmark = pytest.mark.usefixtures("project")

VERIFY = ("verify", "small.toml", "--scenario", "even", "--device", "cpu", "--out", "out")
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def add_to_the_plugin(code):
    Path("planted.py").write_text(Path("planted.py").read_text() + code)


@pytest.fixture
def undrawn(monkeypatch):
    """Leaves out the report, which takes most of a small run's time."""
    monkeypatch.setattr(report, "write", Mock())


@pytest.mark.usefixtures("undrawn")
def test_resume_finds_the_failure_that_was_cut_off():
    words = (*VERIFY, "--impl", "local", "--world-size", "1", "--world-size", "2")
    assert metricbench(*words) == 1
    file = Path("out/verdicts.jsonl")
    file.write_text(file.read_text().splitlines(keepends=True)[0])
    cut = mb.load("out")
    assert (cut.verdicts.status.tolist(), cut.ok) == (["pass"], False)
    assert metricbench(*words, "--resume") == 1
    whole = mb.load("out")
    assert (whole.verdicts.status.tolist(), whole.manifest.state) == (["pass", "wrong"], "finished")


@pytest.mark.usefixtures("undrawn")
def test_resume_redoes_a_lost_trace_and_nothing_else():
    Path("small.toml").write_text(Path("small.toml").read_text().replace("enabled = false", "enabled = true"))
    selection = {"impls": "sound", "world_sizes": 1, "device": "cpu", "out": "out", "quiet": True}
    first = mb.run("small.toml", **selection)
    (trace,) = Path("out/traces").rglob("*.gz")
    trace.unlink()
    assert (first.ok, mb.load("out").ok) == (True, False)
    again = mb.run("small.toml", **selection, resume=True)
    assert (again.ok, trace.is_file()) == (True, True)
    assert again.samples.equals(first.samples)


NEEDS_ROOM = """
def write():
    if Path("full").exists():
        Path("/dev/full").write_text("data")

last_rank_does("writes", write)

@mb.implementation("mse", name="declines")
class Declines(Sound):
    def reset(self):
        super().reset()
        try:
            write()
        except OSError as error:
            raise mb.Unsupported(f"has no cache: {error}") from None
"""


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("impl", ["writes", "declines"])
@pytest.mark.parametrize("command", [VERIFY, ("run", "small.toml", "--device", "cpu", "--out", "out")])
def test_a_full_disk_in_a_rank_stops_the_run_with_no_verdict_and_resume_finishes_it(command, impl, capsys):
    add_to_the_plugin(NEEDS_ROOM)
    words = (*command, "--impl", impl, "--world-size", "2")
    Path("full").touch()
    assert metricbench(*words) == 1
    stopped = mb.load("out")
    assert (stopped.manifest.state, stopped.records.verdicts) == ("interrupted", [])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "stopped early" in line)
    assert all(part in line for part in (FULL.strerror, "--resume"))
    Path("full").unlink()
    assert metricbench(*words, "--resume") == 0


def test_a_full_disk_while_the_plugin_loads_is_not_bad_input(capsys):
    add_to_the_plugin('Path("/dev/full").write_text("data")')
    assert metricbench(*VERIFY) == 1
    assert "a fault of the machine" in capsys.readouterr().err


@pytest.mark.usefixtures("undrawn")
def test_a_full_disk_before_the_first_record_leaves_the_folder_usable(monkeypatch, capsys):
    words = (*VERIFY, "--impl", "sound", "--world-size", "1")
    with monkeypatch.context() as patch:
        patch.setattr(writer, "replace_file", Mock(side_effect=FULL))
        assert metricbench(*words) == 1
    assert f"out: cannot be written: {FULL.strerror}" in capsys.readouterr().err
    assert metricbench(*words) == 0


@pytest.mark.usefixtures("undrawn")
def test_a_supervisor_that_can_start_no_thread_stops_resumably(monkeypatch):
    words = (*VERIFY, "--impl", "sound", "--world-size", "1")
    with monkeypatch.context() as patch:
        patch.setattr("threading.Thread.start", Mock(side_effect=RuntimeError("can't start new thread")))
        assert metricbench(*words) == 1
    assert mb.load("out").manifest.state == "interrupted"
    assert metricbench(*words, "--resume") == 0


def test_a_full_disk_while_the_report_is_drawn_exits_with_1_and_resume_draws_it(monkeypatch, capsys):
    words = (*VERIFY, "--impl", "sound", "--world-size", "1")
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.mkdtemp", Mock(side_effect=FULL))
        assert metricbench(*words) == 1
    assert "the results are whole in out, but their report cannot be drawn" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(ReportFolder, "_write", Mock(side_effect=FULL))
        assert [metricbench(*words, "--resume"), metricbench("report", "out")] == [1, 1]
    assert metricbench(*words, "--resume") == 0
    assert Path("out/report/index.html").is_file()


ODD_TEXT = r"""
ODD = os.fsdecode(b"caf\xe9") + "\x1b[2J\x07"

def fail():
    print(ODD)
    raise ValueError(ODD)

last_rank_does("odd-error", fail)

@mb.implementation("mse", name=ODD)
class OddValue(Sound):
    def compute(self):
        print(ODD)
        return {ODD: ODD}

@mb.implementation("mse", name="odd-skip")
def skip(ctx):
    raise mb.Unsupported(ODD)
"""


def test_lone_surrogates_and_control_characters_reach_no_output(capsys):
    odd = os.fsdecode(b"caf\xe9")
    add_to_the_plugin(ODD_TEXT)
    Path("planted.py").rename(f"{odd}.py")
    config = Path("small.toml").read_text().replace('plugins = "planted.py"', "")
    Path("small.toml").write_text(config.replace("scenarios = []", 'scenarios = "even", shrink_seconds = 0'))
    impls = [f"--impl={name}" for name in ("sound", "odd-error", "odd-skip", f"{odd}\x1b[2J\x07")]
    words = ("run", "small.toml", "--plugin", f"{odd}.py", *impls, "--world-size", "1", "--device", "cpu")
    assert metricbench(*words, "--out", "out") == 1
    run = mb.load("out")
    assert run.manifest.state == "finished"
    assert sorted(run.verdicts.status) == sorted(["pass", "error", "skipped", "wrong"] * 2)
    assert run.verdicts.query("status == 'skipped'").reason.str.startswith(r"caf\udce9").all()
    run.verdicts.to_csv().encode()
    stored = Path("out/verdicts.jsonl").read_bytes()
    assert metricbench(*words, "--out", "out", "--resume") == 1
    assert Path("out/verdicts.jsonl").read_bytes() == stored

    Path("out").rename(odd)
    shutil.copytree(odd, "again")
    assert metricbench("compare", odd, "again", "--out", "compared") == 0
    kinds = (".log", ".py", ".html", ".md", ".csv", ".tex", ".svg", ".json", ".jsonl")
    files = [file for top in ("again", "compared") for file in Path(top).rglob("*") if file.suffix in kinds]
    assert {".log", ".py", ".html", ".md"} <= {file.suffix for file in files}
    outputs = {"terminal": "".join(capsys.readouterr())} | {file: file.read_text() for file in files}
    assert [name for name, text in outputs.items() if {"\x1b", "\x07", odd[-1]} & set(text)] == []
