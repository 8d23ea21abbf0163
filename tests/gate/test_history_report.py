import json
import re
from io import StringIO

import pytest
from rich.console import Console

from metricbench import UsageError
from metricbench.cli.report import report
from metricbench.report import commits
from metricbench.store.history import HISTORY, load_history, save
from tests.gate.simulated import Repository, commit_id

HOSTILE = "[red]<script>$x_1$ a|b \x1b[2J"


def short(number):
    return commit_id(number)[:7]


@pytest.fixture(scope="module")
def history():
    factors = dict.fromkeys(range(22, 41), 1.01) | {6: 1.2, 20: 0.7}
    files = dict.fromkeys([1, 2, 3, 9], "README.md")
    faults = {"wrong": range(11, 15), "unimportable": range(19, 20)}
    return Repository(40, factors=factors, files=files, title=HOSTILE, **faults).search()


def shown(history):
    console = Console(file=StringIO(), width=200)
    commits.show(history, console)
    return " ".join(console.file.getvalue().split())


def test_the_terminal_names_each_step_and_says_why_a_commit_has_no_time(history):
    text = shown(history)
    assert re.search(
        rf'slower at {short(6)} "\[red\].*?": mine \(mse\), in the case \S+ update\(\) takes 1\.\d\d× \[1\.',
        text,
    )
    assert f"faster at one of {short(19)} and {short(20)}: mine (mse)" in text
    assert f"{short(19)} cannot be imported: mine.py: line 1: SyntaxError." in text
    assert "4 commits 3 skipped: no file that the metric uses changed; 1 not needed" in text
    assert "gradual changes that no single commit explains" in text
    assert f"Passed. The last commit, {short(40)}, passes against the start, {short(0)}." in text
    assert "of the 40 commits, and found 4 steps (a change at one commit) and 1 drift" in text
    assert "\x1b" not in text


def test_an_unfinished_history_is_not_called_passed(history):
    assert "Incomplete. The search measured 3 of the 40 commits" in shown(Repository(40).search(stop_after=3))


@pytest.mark.slow
def test_report_draws_a_stored_history_and_one_figure_or_table_of_it(history, tmp_path):
    save(history, tmp_path / HISTORY)
    report([tmp_path])
    page = (tmp_path / "report/index.html").read_text()
    assert "[red]&lt;script&gt;" in page
    assert page.count("<script>") == 1
    drawn = (tmp_path / "report/figures/history.svg").read_text()
    marks = [
        f"{short(6)} slower",
        f"{short(11)} broken",
        f"{short(15)} fixed",
        f"{short(20)}? faster",
        "gradual change (drift)",
    ]
    assert [mark for mark in marks if f">{mark}<" not in drawn] == []
    report([tmp_path], table="steps", title="Regressions")
    assert f"| {short(6)} | slower | mine | mse |" in (tmp_path / "items/steps.md").read_text()
    report([tmp_path], figure="history", title="A year of commits")
    assert "A year of commits" in (tmp_path / "items/history.svg").read_text()


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2}, "Upgrade"), ({"commits": 3}, "is damaged: commits")]
)
def test_a_newer_or_damaged_history_is_refused(history, tmp_path, change, message):
    (tmp_path / HISTORY).write_text(json.dumps(history.model_dump(mode="json") | change))
    with pytest.raises(UsageError, match=message):
        load_history(tmp_path)
