"""`report --figure` and `--table`."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from metricbench.cli.report import report
from metricbench.errors import UsageError
from metricbench.report import figures
from metricbench.report.data import ReportData
from metricbench.report.folder import ReportFolder
from metricbench.report.tables.contents import named_tables
from tests.records import verdict
from tests.report.runs import simple, stored
from tests.report.test_write import WITHOUT_TORCH

CASE = "accuracy, metric-only, 2 ranks, 4 identical batches of 64×10 per rank, 512 rows in all, float32"


def texts(svg):
    return [text for text in ElementTree.parse(svg).getroot().itertext() if text.strip()]


def test_the_command_writes_one_panel_under_the_users_title_without_torch(full, tmp_path):
    name, title = f"speedup.{full.manifest.cases[0].id}", "<b>100% of $x$ & more"
    arguments = ["report", full.path, "--figure", name, "--title", title, "--out", "paper"]
    command = [sys.executable, "-c", WITHOUT_TORCH, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split() == [f"paper/{name}.{suffix}" for suffix in ("png", "svg", "pdf")]
    assert sorted(tmp_path.glob("paper/[!.]*")) == sorted(tmp_path / file for file in done.stdout.split())
    shown = texts(tmp_path / f"paper/{name}.svg")
    assert title in shown
    assert " ".join(shown).count(f"{CASE}.") == 1


def test_a_title_goes_above_several_panels_which_keep_theirs(full, tmp_path):
    report([full.path], tmp_path, figure="speedup.accuracy", title="Mine")
    shown = texts(tmp_path / "speedup.accuracy.svg")
    assert (shown.count("Mine"), sum(text.startswith("accuracy, ") for text in shown)) == (1, 3)


@pytest.mark.slow
def test_without_a_title_an_item_is_the_reports_own(full, full_report, tmp_path):
    report([full.path], tmp_path, figure="overview")
    assert (tmp_path / "overview.png").read_bytes() == (full_report / "figures/overview.png").read_bytes()
    name = f"times.{full.manifest.cases[0].id}"
    report([full.path], tmp_path, table=name)
    assert (tmp_path / f"{name}.tex").read_text().partition("\n")[2] in (
        full_report / "tables.tex"
    ).read_text()
    assert {file.stem for file in full_report.glob("figures/*")} <= figures.by_name(ReportData(full)).keys()


def test_a_table_keeps_its_label_and_says_what_was_run_under_the_users_title(tmp_path):
    run = simple(tmp_path)
    report([run.path], table="times", title=r"50% \faster?")
    name = f"times.{run.manifest.cases[0].id}"
    source = (tmp_path / f"items/{name}.tex").read_text()
    assert (
        r"\caption{50\% \textbackslash{}faster? accuracy, metric-only, 2 ranks, 4 identical batches" in source
    )
    assert re.findall(r"\\label\{(.*?)\}", source) == [f"tab:{name}"]
    assert (tmp_path / f"items/{name}.md").read_text().startswith("**50% \\\\faster?**\n\n| implementation |")
    assert not (tmp_path / "report").exists()


def test_a_long_table_has_a_label_for_each_part(tmp_path):
    report([stored(tmp_path, [], *(verdict(f"impl-{number}") for number in range(41))).path], table="checks")
    labels = re.findall(r"\\label\{(.*?)\}", (tmp_path / "items/checks.tex").read_text())
    assert labels == ["tab:checks", "tab:checks:2"]


def test_two_runs_give_before_and_after(tmp_path):
    old, new = simple(tmp_path / "old"), simple(tmp_path / "new", {"custom-cpu": (4e-6, 4e-5)}, seed=1)
    report([old.path, new.path], table="before-after")
    [table] = tmp_path.glob("new/items/*.md")
    assert re.search(r"\| custom-cpu .* slower \|", table.read_text())


@pytest.mark.parametrize(("kind", "names"), [("figure", figures.by_name), ("table", named_tables)])
def test_an_unknown_name_lists_the_names_and_a_shared_start_lists_those(full, tmp_path, kind, names):
    known = sorted(names(ReportData(full)))
    for asked, expected in (("nothing", known), ("", known), ("times", [n for n in known if "times" in n])):
        with pytest.raises(UsageError, match=f'"{asked}". Choose from:') as raised:
            report([full.path], tmp_path, **{kind: asked})
        assert str(raised.value).split("\n  ")[1:] == expected
    assert not any(tmp_path.iterdir())


def test_every_name_is_a_safe_file_name(hostile):
    data = ReportData(hostile)
    names = [*figures.by_name(data), *named_tables(data)]
    assert all(re.fullmatch(r"[a-z][a-z0-9_.-]{1,200}", name) for name in names)
    assert any(name.startswith("timeline.") for name in names)


def test_an_item_replaces_itself_and_survives_a_redraw_but_overwrites_nothing_else(full, tmp_path):
    for title in ("First", "Second"):
        report([full.path], tmp_path, table="checks", title=title)
    report([full.path], tmp_path, table="skipped")
    for _ in range(2):
        ReportFolder(tmp_path, full.path).replace({"index.html": b""})
    assert (tmp_path / "checks.md").read_text().startswith("**Second**")
    (tmp_path / "fastest.tex").write_text("mine")
    with pytest.raises(UsageError, match=r"fastest\.tex: exists, and no report wrote it"):
        report([full.path], tmp_path, table="fastest")
    assert (tmp_path / "fastest.tex").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"figure": "overview", "table": "checks"}, "--figure and --table cannot be used together"),
        ({"table": "checks", "to": "mlflow"}, "--table and --to cannot be used together"),
        ({"title": "Mine"}, "--title needs --figure, --table or --to"),
        ({"figure": "overview"}, "overview.pdf: give a folder"),
    ],
)
def test_flags_that_do_not_fit_are_refused(full, tmp_path, flags, words):
    with pytest.raises(UsageError, match=words):
        report([full.path], tmp_path / "overview.pdf", **flags)
