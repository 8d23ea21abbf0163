import pytest

from metricbench import UsageError
from metricbench.gate.base import open_base
from tests.gate.project import Project


def snapshot(folder):
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()
    }


def test_a_ref_is_exported_whole_without_touching_the_checkout(project):
    inner = Project(project.root / "vendor")
    inner.commit({"part.py": "pinned"})
    project.commit({"mine.py": "old", "tests/ünï.py": "kept", ".gitattributes": "tests export-ignore"})
    inner.commit({"part.py": "moved on"})
    project.write({"mine.py": "staged", "untracked.py": ""})
    project.git("add", "mine.py")
    before = snapshot(project.root)
    with open_base("HEAD", [project.root / "mine.py"]) as base:
        copy = base.path_map.base
        texts = [(copy / name).read_text() for name in ("mine.py", "tests/ünï.py", "vendor/part.py")]
        assert texts == ["old", "kept", "pinned"]
        assert not (copy / "untracked.py").exists()
    assert not copy.exists()
    assert snapshot(project.root) == before


@pytest.mark.parametrize("ref", ["no-such-branch", "HEAD~5", "--all", "", "HEAD:mine.py"])
def test_an_unknown_ref_is_bad_input(project, ref):
    project.commit({"mine.py": ""})
    with (
        pytest.raises(UsageError, match="neither a folder nor a commit"),
        open_base(ref, [project.root / "mine.py"]),
    ):
        pass


def test_a_plugin_that_git_ignores_is_refused_rather_than_being_new_for_ever(project):
    project.commit({"mine.py": "", ".gitignore": "mine.py"})
    with pytest.raises(UsageError, match="git ignores it"), open_base("HEAD", [project.root / "mine.py"]):
        pass


def test_a_name_that_is_both_a_folder_and_a_ref_is_not_guessed(project):
    project.commit({"mine.py": "", "old/mine.py": ""})
    project.git("branch", "old")
    with (
        pytest.raises(UsageError, match="both a folder and a git ref"),
        open_base("old", [project.root / "mine.py"]),
    ):
        pass


def test_an_unrelated_folder_is_refused_rather_than_making_every_case_new(project, tmp_path):
    project.write({"mine.py": "", "../other/notes.txt": ""})
    with (
        pytest.raises(UsageError, match="has no copy of"),
        open_base("../other", [project.root / "mine.py"]),
    ):
        pass
