import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from metricbench import report
from metricbench.errors import UsageError
from metricbench.report import figures
from metricbench.report.data import ReportData
from metricbench.report.folder import ReportFolder
from metricbench.report.tables.history import before_and_after
from metricbench.store import Commit
from tests.records import verdict
from tests.report.runs import case, simple, stored, timed

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from metricbench.cli import main; main()"


def changes(*runs):
    [table] = before_and_after(ReportData(runs[-1], runs[:-1]))
    return {row[0].text: row[-1].text for row in table.rows}, table


def test_the_command_draws_before_and_after_without_torch(tmp_path):
    simple(tmp_path / "old")
    simple(tmp_path / "new", {"custom-cpu": (4e-6, 4e-5)}, seed=1)
    command = [sys.executable, "-c", WITHOUT_TORCH, "report", "old", "new", "--out", "both"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Report:  both/index.html\n")
    assert len(list(tmp_path.glob("both/figures/before-after.accuracy.*"))) == 3
    assert re.search(
        r"\| custom-cpu .* 0\.(49|50)\d× .* slower \|", (tmp_path / "both/summary.md").read_text()
    )


def test_a_slower_machine_is_not_a_slower_implementation(tmp_path):
    costs = {"custom-cpu": (1e-5, 1e-5), "ignite": (4e-5, 4e-5), "torchmetrics": (1e-4, 1e-4)}
    doubled = {name: (2 * update, 2 * compute) for name, (update, compute) in costs.items()}
    after = simple(tmp_path / "new", doubled | {"ignite": costs["ignite"]}, seed=1)
    verdicts, _ = changes(simple(tmp_path / "old", costs), after)
    assert verdicts == {"custom-cpu": "no detectable difference", "ignite": "faster", "torchmetrics": ""}


def test_each_run_is_labelled_with_its_commit_and_date_in_the_table_and_the_figure(tmp_path):
    def run(name, commit, day, hour=0):
        started = datetime(2026, 3, day, hour, tzinfo=UTC)
        return stored(tmp_path / name, [case()], timed(case()), commit=commit, started=started)

    clean, dirty = Commit(id="a1" * 20), Commit(id="b2" * 20, dirty=True)
    runs = [run("first", clean, 1), run("second", dirty, 2), run("no-git", None, 3)]
    labels = ["a1a1a1a, 2026-03-01", "b2b2b2b-dirty, 2026-03-02", "no-git, 2026-03-03"]
    assert changes(*runs)[1].columns[1:4] == labels
    [panel] = figures.panels(ReportData(runs[-1], runs[:-1]))["before-after"]["accuracy"]
    assert [name.removesuffix(", in colour") for name, _ in panel.legend] == labels
    again = changes(runs[0], run("again", clean, 1, hour=9))[1].columns[1:3]
    assert again == ["a1a1a1a, 2026-03-01 00:00 UTC", "a1a1a1a, 2026-03-01 09:00 UTC"]


def test_runs_without_a_common_yardstick_get_no_verdicts(tmp_path):
    _, table = changes(simple(tmp_path / "old", impls=["ignite"]), simple(tmp_path / "new", impls=["mine"]))
    assert "result" not in table.columns
    assert "no common yardstick" in table.notes[0]


@pytest.mark.parametrize("state", ["running", "finished"])
def test_a_run_without_records_still_gets_a_page(tmp_path, state):
    page = report.write([stored(tmp_path, [case()], state=state)]).read_text()
    assert "No check has failed, but" in page
    assert "<figure" not in page


def test_a_page_on_which_all_failed_has_no_empty_table(tmp_path):
    page = report.write([simple(tmp_path, impls=["ignite"], statuses={"ignite": "wrong"})]).read_text()
    assert re.findall("<button>(.*?)</button>", page) == [
        "implementation",
        "outcome",
        "implementation",
        "wrong",
    ]


def test_a_redraw_removes_stale_files_and_keeps_the_users(tmp_path):
    ReportFolder(tmp_path, tmp_path / "run").replace({"index.html": b"old", "figures/stale.png": b""})
    (tmp_path / "figures/mine.png").touch()
    ReportFolder(tmp_path, tmp_path / "run").replace({"index.html": b"new"})
    assert (tmp_path / "index.html").read_text() == "new"
    assert [file.name for file in (tmp_path / "figures").iterdir()] == ["mine.png"]


def test_a_file_that_no_report_wrote_is_not_overwritten(tmp_path):
    run = stored(tmp_path / "run", [], verdict())
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UsageError, match=r"index\.html: exists, and no report wrote it"):
        report.write([run], tmp_path)
    with pytest.raises(UsageError, match="is a file"):
        report.write([run], tmp_path / "index.html")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["index.html", "run"]
    assert (tmp_path / "index.html").read_text() == "mine"


def test_a_run_from_someone_else_cannot_touch_files_outside_it(tmp_path):
    folder, outside = ReportFolder(None, tmp_path / "run"), tmp_path / "precious"
    outside.write_text("mine")
    folder.replace({})
    with (folder.path / "contents.txt").open("a") as listing:
        listing.write(f"../../precious\n{outside}\n")
    (folder.path / "index.html").symlink_to(outside)
    folder.replace({"index.html": b"page"})
    assert outside.read_text() == "mine"
    (folder.path / "figures").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="is a link that leaves"):
        folder.replace({"figures/precious": b""})
