"""`metricbench history` on real repositories. tests/checks/history.py has a long one with real times."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from metricbench import UsageError
from metricbench.gate.history import measuring
from metricbench.gate.history.ranges import read_range
from metricbench.gate.history.search import Wanted
from metricbench.report import commits as report
from tests.gate.project import plugin
from tests.gate.test_base import snapshot
from tests.program import metricbench


def commit_ids(project):
    log = subprocess.check_output(
        ["git", "rev-list", "--reverse", "--first-parent", "HEAD"], cwd=project.root
    )
    return log.decode().split()


def test_a_history_is_interrupted_resumed_and_extended_and_names_its_commits(project, monkeypatch, capsys):
    """No commit has the plug-in, which finds the project in the checkout, as with an editable install."""
    monkeypatch.syspath_prepend(project.root / "src")
    monkeypatch.setattr(report, "write", lambda *_: "the page")  # test_history_report.py draws it.
    project.configure('scenarios = ["even"]', "scenarios = []")
    costs = "SECONDS, ERROR, READS = {}, {}, {}".format
    for files in (
        {"src/cost.py": costs(1, 0, 0)},
        {"README": "a"},
        {"src/cost.py": costs(1.2, 0, 1)},
        {"src/cost.py": "def broken(:"},
        {"src/cost.py": costs(1.2, 9, 1)},
    ):
        project.commit(files)
    uses = {"seconds": "cost.SECONDS", "update": "cost.READS and self.sums[0].item()"}
    project.write({"mine.py": plugin(top="import cost", compute="sums[0] += cost.ERROR", **uses)})
    project.write({"src/cost.py": "raise SystemExit('the working tree was run')"})
    before, ids, made = snapshot(project.root), commit_ids(project), []

    def compare(bench, wanted, *arguments, real=measuring.CommitChecker.compare):
        made.append(wanted[:2])
        if made == [(0, 2), (1, 2)]:
            raise KeyboardInterrupt
        return real(bench, wanted, *arguments)

    def history(given, *flags):
        code = metricbench("history", given, "gate.toml", "--out", str(project.out), *flags)
        return code, json.loads((project.out / "history.json").read_text())

    monkeypatch.setattr(measuring.CommitChecker, "compare", compare)
    code, found = history("HEAD~4..HEAD~2")
    assert (code, found["state"]) == (130, "interrupted")
    assert history("HEAD~4..HEAD~2")[0] == history("HEAD~4..", "--resume", "--world-size", "2")[0] == 2
    assert "the config or its flags changed" in capsys.readouterr().err
    code, found = history("HEAD~4..", "--resume")
    assert (code, found["passed"], made.count((0, 2))) == (1, False, 1)
    steps = {step["outcome"]: step for step in found["steps"]}
    assert {outcome: (step["commit"], step["suspects"]) for outcome, step in steps.items()} == {
        "slower": (ids[2], [ids[2]]),
        "increased": (ids[2], [ids[2]]),
        "broken": (ids[4], ids[3:]),
    }
    assert steps["slower"]["ratio"]["interval"] == pytest.approx([1.2, 1.2])
    assert (project.out / steps["broken"]["folder"] / "gate.json").is_file()
    assert [one["commit"] for one in found["commits"]] == ids
    assert [one["ratio"]["value"] if one["ratio"] else one["reason"][:43] for one in found["commits"]] == [
        1,
        "no used file changed",
        pytest.approx(1.2),
        "cannot be imported: mine.py: line 11: Synta",
        "broken: mine (mse)",
    ]
    assert "checking a suspected commit" in capsys.readouterr().err
    assert snapshot(project.root) == before


def test_commits_that_would_quietly_do_without_a_built_file_are_refused(project, capsys):
    optional = "try:\n    import fast\nexcept ImportError:\n    pass"
    project.commit({"mine.py": plugin(top=optional), ".gitignore": "fast.py"})
    project.commit({"kernel.c": ""})
    project.write({"fast.py": "def update(): pass"})
    assert metricbench("history", "HEAD^..", "gate.toml") == 2
    assert f"only the working tree has {project.root / 'fast.py'}" in capsys.readouterr().err
    assert not (project.root / "results").exists()


@contextmanager
def checker(project, **overrides):
    with ExitStack() as stack:
        commits = read_range(project.root, "HEAD^..", [])
        yield measuring.CommitChecker(project.request(**overrides), commits, stack)


def test_a_retiming_runs_only_its_case_with_the_plugin_as_it_was_when_the_search_began(project):
    """The plug-in is new, and so is its entry in the config, of which each commit has an older copy."""
    project.configure("batch_size = 8", "batch_size = [8, 9]")
    project.configure('["mine.py"]', "[]")
    for seconds in (1, 1.2):
        project.commit({"cost.py": f"SECONDS = {seconds}"})
    project.configure("plugins = []", 'plugins = ["mine.py"]')
    project.write({"mine.py": plugin(top="import cost", seconds="cost.SECONDS")})
    with checker(project) as checking:
        project.write({"mine.py": plugin(seconds="5")})
        case = checking.setup.cases[1].id
        wanted = Wanted(0, 1, "retiming", only=frozenset([(case, "mine")]))
        found = checking.compare(wanted, project.out, print)
    assert [(one.where, one.what, one.outcome) for one in found.observations] == [
        (case, "", "same"),
        (case, "update", "slower"),
        (case, "compute", "same"),
    ]
    assert found.observations[1].ratio.value == pytest.approx(1.2)


def test_a_plugin_is_not_copied_through_a_link_in_a_commit(project):
    (theirs := project.root.parent / "theirs").mkdir()
    (project.root / "bench").symlink_to(theirs)
    project.commit({})
    project.commit({"README": ""})
    (project.root / "bench").unlink()
    project.write({"mine.py": "", "bench/more.py": ""})
    with pytest.raises(UsageError, match="is a link"), checker(project, plugins=["bench/more.py"]):
        pass
    assert not list(theirs.iterdir())


def test_a_plugin_that_exists_nowhere_is_refused_rather_than_passed(merged, capsys):
    assert metricbench("history", "HEAD^..", "gate.toml") == 2
    assert "mine.py: no such plug-in file" in capsys.readouterr().err


@pytest.fixture
def merged(project):
    """Four commits along the first parents, of which the third merges the branch `side`."""
    project.commit({"a": ""})
    project.git("checkout", "-b", "side")
    project.commit({"b ü": ""})
    project.git("checkout", "-")
    project.commit({"c": ""})
    project.git("merge", "side", "--message", "Merge it")
    project.commit({"a": None, "renamed": ""})
    return project


def test_a_range_follows_first_parents_and_a_merge_changes_all_that_its_branch_did(merged):
    found = read_range(merged.root, "HEAD~3..", [])
    assert [one.id for one in found.commits] == commit_ids(merged)
    assert [one.changed_files for one in found.commits] == [set(), {"c"}, {"b ü"}, {"a", "renamed"}]
    assert (found.commits[2].title, found.asked, found.notes) == ("Merge it", (0, 3), [])


def test_a_start_that_is_no_first_parent_gives_way_to_the_last_one_before_it(merged):
    found = read_range(merged.root, "side..HEAD", [])
    assert [one.id for one in found.commits] == commit_ids(merged)
    assert found.notes[0].startswith("side is not among the first parents of HEAD")


def test_a_later_range_extends_a_stored_one_and_no_other_does(merged):
    ids = commit_ids(merged)
    found = read_range(merged.root, "HEAD^..HEAD", ids[:2])
    assert ([one.id for one in found.commits], found.asked) == (ids, (2, 3))
    for given, stored in (("HEAD~3..HEAD", ids[1:]), ("HEAD~3..side", ids[:2])):
        with pytest.raises(UsageError, match="nor continues it"):
            read_range(merged.root, given, stored)


def test_what_is_no_range_is_bad_input(merged):
    messages = {
        "HEAD": "Write A..B",
        "a...b": "Write A..B",
        "HEAD..HEAD^": "older commit first",
        "--all..": "no commit",
    }
    for given, message in messages.items():
        with pytest.raises(UsageError, match=message):
            read_range(merged.root, given, [])
