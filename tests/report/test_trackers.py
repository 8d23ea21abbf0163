"""The real clients: ClearML offline, and MLflow on a store in a temporary folder."""

import csv
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import matplotlib as mpl
import pytest

from metricbench.store import file_name
from tests.records import verdict
from tests.report.runs import HOSTILE, case, stored, timed

# Runs the command, and ends it at once if it imports torch or turns to the network.
GUARDED = """
import os, sys

def guard(event, args):
    online = event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")
    if online or (event == "import" and args[0] == "torch"):
        os.write(2, f"forbidden: {event} {args[:2]}".encode())
        os._exit(99)

sys.addaudithook(guard)
sys.modules.update(dict.fromkeys(os.environ.get("MISSING", "").split()))
from metricbench.cli import main
main()
"""
ODD = HOSTILE[0]
ONLY = case(impls=("custom-cpu", ODD, "mine", "torchmetrics"), launches=2, rounds=2)
CONFIG = {"metrics": ["accuracy"], "timing": {"rounds": 2}, "columns": {"../a b": "x" * 7000}}


@pytest.fixture
def run(tmp_path):
    records = timed(ONLY, statuses={"mine": "wrong"})
    made = stored(tmp_path / "run", [ONLY], records, verdict(ODD, "hang", reason=ODD), config=CONFIG)
    (tmp_path / "run/report").mkdir()
    (tmp_path / "run/report/private.txt").write_text("not the report's")
    return made


def report(folder, *arguments, **variables):
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MPLCONFIGDIR": mpl.get_cachedir(),  # A new list of fonts would take seconds.
        "CLEARML_OFFLINE_MODE": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    command = [sys.executable, "-c", GUARDED, "report", "run", *arguments]
    return subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True, text=True)


def check_numbers(numbers, run):
    rounds = run.samples.query("phase == 'total'").groupby("contender").seconds.median()
    place = f"{ONLY.id}/custom-cpu"
    assert numbers[f"{place}/total_seconds"] == pytest.approx(rounds["custom-cpu"])
    assert numbers[f"{ONLY.id}/{file_name(ODD)}/total_seconds"] == pytest.approx(rounds[ODD])
    assert numbers[f"{place}/speedup"] == pytest.approx(
        rounds["torchmetrics"] / rounds["custom-cpu"], rel=0.05
    )
    assert numbers[f"{place}/speedup_low"] < numbers[f"{place}/speedup"] < numbers[f"{place}/speedup_high"]
    assert [numbers[f"checks/{status}"] for status in ("pass", "wrong", "hang", "crash")] == [3, 1, 1, 0]
    assert not any("/mine/" in name for name in numbers)


def test_mlflow_gets_the_config_numbers_figures_tables_and_verdicts(run, tmp_path):
    done = report(tmp_path, "--to", "mlflow", "--title", "Before the merge")
    assert done.returncode == 0, done.stderr
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        query = (
            "select run_uuid, runs.name, status, artifact_uri, experiments.name from runs join experiments"
        )
        [(run_id, name, status, uri, experiment)] = database.execute(f"{query} using (experiment_id)")
        params, numbers, tags = (
            dict(database.execute(f"select key, value from {table}"))
            for table in ("params", "metrics", "tags")
        )
    assert f"Sent:    MLflow run {run_id}, in sqlite:///" in done.stdout
    assert (name, status, experiment) == ("Before the merge", "FINISHED", "metricbench")
    assert (params["metrics"], params["timing.rounds"]) == ('["accuracy"]', "2")
    assert (tags["outcome"], tags["environment.torch"]) == ("Failed", "2.13.0")
    check_numbers(numbers, run)
    files = Path(uri.removeprefix("file://"))
    assert json.loads((files / "config.json").read_text()) == CONFIG
    for sent in ("index.html", "verdicts.csv", "figures/overview.png", "figures/speedup.accuracy.pdf"):
        assert (files / sent).read_bytes() == (tmp_path / "run/report" / sent).read_bytes()
    rows = list(csv.reader((files / f"tables/times.{ONLY.id}.csv").read_text().splitlines()))
    assert (rows[1][0], rows[1][-1], rows[-1][:2]) == ("custom-cpu", "faster", ["mine", "wrong, not ranked"])
    assert not (files / "private.txt").exists()


def test_clearml_gets_the_config_numbers_figures_tables_and_verdicts(run, tmp_path):
    done = report(tmp_path, "--to", "clearml", CLEARML_PROJECT="metrics")
    assert done.returncode == 0, done.stderr
    with ZipFile(re.search(r"^Sent:    ClearML task \S+, in (.*)$", done.stdout, re.MULTILINE)[1]) as session:
        files = {name: session.read(name) for name in session.namelist()}
    task = json.loads(files["task.json"])
    assert (task["name"], task["project_name"]) == ("test, 2026-01-01 00:00 UTC", "metrics")
    assert task["tags"] == ["Failed"]
    assert task["hyperparams"]["config"]["timing.rounds"]["value"] == "2"
    assert not any(task.get("script", {}).get(part) for part in ("diff", "repository", "requirements"))
    events = [event for line in files["metrics.jsonl"].splitlines() for event in json.loads(line)]
    check_numbers({one["variant"]: one["value"] for one in events if one["metric"] == "Summary"}, run)
    tables = {
        one["metric"]: json.loads(one["plot_str"])["data"][0]["cells"]["values"]
        for one in events
        if "plot_str" in one
    }
    assert tables["times"][0][0] == "custom-cpu"
    assert tables["verdicts"][5][:3] == ["wrong", "hang", "pass"]
    assert tables["verdicts"][1][1] == "&lt;script&gt;alert(1)&lt;/script&gt;"
    drawn = list(tmp_path.glob("run/report/figures/*.png"))
    assert {one["variant"] for one in events if one["metric"] == "figures"} == {one.stem for one in drawn}
    assert {one.read_bytes() for one in drawn} <= set(files.values())
    artifacts = {one["key"] for one in task["execution"]["artifacts"]}
    assert {"index.html", "verdicts.csv", "config.json", "tables.tex", "figures"} <= artifacts
    assert "private.txt" not in artifacts
    [figures] = (content for name, content in files.items() if name.endswith("figures.zip"))
    assert "overview.pdf" in ZipFile(BytesIO(figures)).namelist()


@pytest.mark.parametrize(
    ("tracker", "variables", "words"),
    [
        ("wandb", {}, 'no tracker "wandb". Choose from: clearml, mlflow.'),
        ("clearml", {"MISSING": "clearml"}, 'pip install ".[clearml]"'),
        ("mlflow", {"MISSING": "mlflow"}, 'pip install ".[mlflow]"'),
    ],
)
def test_a_missing_client_is_named_before_anything_is_drawn(run, tmp_path, tracker, variables, words):
    done = report(tmp_path, "--to", tracker, **variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert not (tmp_path / "run/report/index.html").exists()


@pytest.mark.parametrize(
    ("tracker", "variables", "words"),
    [
        (
            "mlflow",
            {"MLFLOW_TRACKING_URI": "store", "MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_EXPERIMENT_ID": "7"},
            "ID 7",
        ),
        ("clearml", {"CLEARML_CACHE_DIR": "run/run.json/cache"}, "Not a directory"),
    ],
)
def test_a_refusal_gives_its_cause_and_leaves_the_report(tmp_path, tracker, variables, words):
    stored(tmp_path / "run", [], state="running")
    done = report(tmp_path, "--to", tracker, **variables)
    assert done.returncode == 2, done.stderr
    assert f"error: {tracker} did not take the run: " in done.stderr
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.endswith("Report:  run/report/index.html\n")


def test_without_the_flag_no_client_is_loaded(tmp_path):
    stored(tmp_path / "run", [], state="running")
    done = report(tmp_path, MISSING="clearml mlflow")
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
