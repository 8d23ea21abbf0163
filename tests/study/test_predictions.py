"""A file's columns and class names, from the flags to the ranks and the output."""

import re
from pathlib import Path

import pytest

import metricbench as mb
from metricbench.config import Overrides, read
from metricbench.study.plan import make_plan
from metricbench.study.setup import discover
from tests.program import metricbench

FILE = """\
label,groundtruth,probability
dog,dog,0.9
cat,cat,0.2
cat,dog,0.4
dog,dog,0.7
dog,cat,0.6
"""
BRIEF = "verify.scenarios = []\nimpls = 'cpu-tensor'\naxes.world_size = 2\ndevice = 'cpu'\n"


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    Path("pets.csv").write_text(FILE)
    Path("brief.toml").write_text(BRIEF)


@pytest.fixture(scope="module")
def plan():
    inventory = discover(read(None, Overrides(device="cpu")))[1]

    def plan(text="", **flags):
        Path("c.toml").write_text(BRIEF + text)
        return make_plan(read("c.toml", Overrides(**flags)), inventory, "run")

    return plan


def test_the_flags_reach_the_ranks_and_the_output_states_the_classes(capsys):
    flags = "--predictions pets.csv --metric roc_auc --column preds=probability --column target=groundtruth"
    assert metricbench("verify", "brief.toml", *flags.split(), "--out", "out") == 0
    run, text = mb.load("out"), " ".join(capsys.readouterr().out.split())
    assert run.verdicts.expected.tolist() == [pytest.approx(5 / 6)]
    assert run.manifest.command[-4:] == flags.split()[-4:]
    assert 'pets.csv: preds is read from "probability" and target is read from "groundtruth"' in text
    assert "the classes are numbered cat = 0, dog = 1" in text
    assert re.search(r"Values on the 5 rows of pets.csv.* roc_auc 0.833333 the reference", text)
    assert "correct, but not timed" not in text


def test_the_api_takes_columns_and_verbose(capsys):
    columns = {"preds": "label", "target": "groundtruth"}
    run = mb.verify("brief.toml", predictions="pets.csv", columns=columns, verbose=True)
    assert run.verdicts[["metric", "expected"]].values.tolist() == [["accuracy", pytest.approx(3 / 5)]]
    text = " ".join(capsys.readouterr().out.split())
    assert "correct, but not timed" in text
    assert "pets.csv: mse is not run on it. To see why, pass --metric mse." in text


def test_sentences_are_scored_on_every_row_once_although_the_ranks_are_padded(capsys):
    Path("heard.csv").write_text("hypothesis,reference\nthe cat,the cat sat\n,a dog\nit ran far,it ran\n")
    Path("padded.toml").write_text(f"{BRIEF}axes.padding = true\n")
    run = mb.verify("padded.toml", predictions="heard.csv", metrics="wer")
    assert run.verdicts[["status", "expected"]].values.tolist() == [["pass", pytest.approx(5 / 10)]]
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(r"Values on the 3 rows of heard.csv.* wer 0.571429 the reference", text)


def test_studies_that_read_other_columns_have_their_own_cases(plan):
    text = "metrics = 'roc_auc'\npredictions = 'pets.csv'\naxes.workload = 'predictions'\n"
    studies = "".join(f"[[study]]\ncolumns.target = '{name}'\n" for name in ("label", "groundtruth"))
    assert [case.columns for case in plan(text + studies).cases] == [
        {"target": "label"},
        {"target": "groundtruth"},
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"metrics": ["accuracy", "mse"], "columns": {"preds": "label"}}, "which is not a number"),
        (
            {"metrics": ["accuracy"], "columns": {"preds": "label", "values": "x"}},
            'no metric here takes "values"',
        ),
        ({"columns": {"preds": "label"}, "predictions": None}, "--column: no saved predictions are read"),
    ],
)
def test_nothing_that_was_asked_for_is_dropped(plan, flags, message):
    with pytest.raises(mb.UsageError, match=message):
        plan(**{"predictions": "pets.csv"} | flags)
