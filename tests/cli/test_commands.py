import subprocess
import sys
from pathlib import Path

import pytest

from tests.program import metricbench

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --impl gpu_tensr", 'error: --impl: no implementation "gpu_tensr". Did you mean "gpu-tensor"?'),
        ("run --world-size 0", "error: --world-size: must be at least 1, not 0."),
        ("run --world-size two", "--world-size: must be a whole number or"),
        ("run --device tpu", "error: --device: must be 'auto', 'cpu', 'cuda' or 'xla', not 'tpu'."),
        ("run --plugin absent.py", "absent.py: no such plug-in file."),
        ("run --predictions absent.csv", "absent.csv"),
        ("run --column probability", '--column: "probability" must be INPUT=NAME, as in preds=probability'),
        ("verify --column pred=p", 'error: --column: no input "pred". Did you mean "preds"?\n'),
        ("check --base HEAD --column preds=a --column preds=b", "--column: preds is given twice."),
        ("run --column preds=", "--column: preds must be a column's name"),
        ("run --resume", 'results/ has no run of "default"'),
        ("run --out taken", "error: taken: already holds a run."),
        ("run --out taken/run.json", "is a file"),
        ("verify --scenario evn", 'Did you mean "even"?'),
        ("verify --metric a\x1b[2Jb", r'no metric "a\x1b[2Jb"'),
        ("report absent", "error: absent: holds no run"),
        ("compare taken taken", "is not JSON"),
        ("check", "--base"),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2_and_writes_nothing(capsys, words, message):
    Path("taken").mkdir()
    Path("taken/run.json").write_text("precious")
    assert metricbench(*words.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(map(str, Path().rglob("*"))) == ["taken", "taken/run.json"]
    assert Path("taken/run.json").read_text() == "precious"


def test_the_exit_code_is_the_verdict_and_report_redraws_it():
    words = ["verify", "--metric", "mse", "--scenario", "float16", "--world-size", "1", "--device", "cpu"]
    assert metricbench(*words, "--impl", "cpu-tensor", "--out", "right") == 0
    assert metricbench(*words, "--impl", "torcheval", "--out", "wrong") == 1
    assert metricbench("report", "wrong", "--out", "again") == 0
    assert "torcheval" in Path("again/index.html").read_text()


def test_list_shows_which_implementation_has_which_metric(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")  # A narrow terminal gets the columns in several groups.
    Path("mine.py").write_text('import metricbench as mb\nmb.implementation("gmrae", name="[b]mine")(print)')
    assert metricbench("list", "--plugin", "mine.py") == 0
    lines = {
        line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.strip()
    }
    column = next(int(key) for key, rest in lines.items() if rest == ["[b]mine"])
    assert (lines["gmrae"][column], lines["mse"][column]) == ("x", ".")
    assert {"digits", "survey"} <= set(lines)
    assert lines["even*"][:2] == ["Every", "rank"]


def test_doctor_says_what_will_be_skipped_and_why(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("COLUMNS", "300")
    assert metricbench("doctor", "--device", "cpu") == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert "ready" in lines["cpu-tensor"]
    assert "skipped  needs a GPU. That must be an NVIDIA card" in lines["custom-cuda"]
    assert "skipped" in lines["custom-cpu"]
    assert "CXX" in lines["custom-cpu"]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "metricbench", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "verify" in finished.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "pydantic", "matplotlib"}
