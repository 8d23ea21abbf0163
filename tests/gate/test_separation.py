"""The gate judges the files that the ranks used in the whole check, also late or without an import."""

import shutil
import subprocess
import sysconfig

import pytest

from metricbench import UsageError
from tests.gate.project import plugin, refusal

OPTIONAL = "try:\n    import fast\nexcept ImportError:\n    fast = None"
EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


def headline(project):
    return (project.out / "summary.md").read_text().splitlines()[0]


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    built = tmp_path_factory.mktemp("extension") / "fast.so"
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", built]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    return built


def test_a_copy_that_is_first_imported_in_update_is_refused(project, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    project.commit({"mine.py": plugin(update="import cost"), "python/cost.py": "SECONDS = 1"})
    project.write({"python/cost.py": "SECONDS = 2", "../site-packages/cost.py": "SECONDS = 0"})
    with pytest.raises(UsageError, match="cost is a copy of the project"):
        project.check()
    assert not (project.out / "gate.json").exists()


def test_a_file_of_the_working_tree_that_compute_runs_by_its_path_is_refused(project):
    run = f"import runpy; runpy.run_path({str(project.root / 'part.py')!r})"
    project.commit({"mine.py": plugin(compute=run), "part.py": ""})
    with pytest.raises(UsageError, match=f"it runs {project.root / 'part.py'}"):
        project.check()


def test_changed_data_that_both_sides_read_from_the_working_tree_is_refused(project):
    project.commit({"mine.py": plugin(top=f"open({str(project.root / 'table.txt')!r})"), "table.txt": "1"})
    project.write({"table.txt": "2"})
    assert f"it reads {project.root / 'table.txt'}" in refusal(project)


def test_data_that_git_does_not_hold_may_be_shared_by_its_absolute_path(project):
    read = f"open({str(project.root / 'data.txt')!r}).close()"
    project.commit({"mine.py": plugin(init=read), "data.txt": "1", ".gitignore": "data.txt"})
    assert project.check()["passed"]
    assert headline(project).endswith(", whose code is identical")


def test_changed_data_and_a_module_that_only_a_scenario_imports_are_not_called_identical(project):
    late = "if self.ctx.world_size == 2: import merging"
    text = plugin(top="open(__file__.replace('mine.py', 'table.txt'))", compute=late)
    project.configure("shrink_seconds = 0", "shrink_seconds = 0, world_size = 2")
    project.commit({"mine.py": text, "table.txt": "1", "merging.py": "A = 1"})
    project.write({"table.txt": "2", "merging.py": "A = 2"})
    assert "differ from the base's: merging.py and table.txt." in " ".join(project.check()["notes"])
    assert "identical" not in headline(project)


def test_a_change_that_no_rank_used_and_code_from_elsewhere_are_named(project, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    project.commit({"mine.py": plugin(top="import helpers"), "csrc/kernel.cu": "old", "README": "old"})
    project.write({"csrc/kernel.cu": "new", "README": "new", "../elsewhere/helpers.py": "A = 1"})
    notes = project.check()["notes"]
    assert "since neither side used them: csrc/kernel.cu." in " ".join(notes)
    assert "the same copy from outside the project: helpers." in " ".join(notes)
    assert headline(project).endswith(", but no changed code was run")


@pytest.mark.parametrize(
    "use", [OPTIONAL, "import ctypes, glob\nfor file in glob.glob('./*.so'): ctypes.CDLL(file)"]
)
def test_a_base_that_quietly_does_without_a_compiled_extension_is_refused(project, extension, use):
    project.commit({"mine.py": plugin(top=use), ".gitignore": "*.so"})
    shutil.copy(extension, project.root)
    assert f"only the working tree has {project.root / 'fast.so'}" in refusal(project)


@pytest.mark.parametrize(("built", "side"), [("work", "the working tree"), ("old", "the base")])
def test_an_extension_that_was_built_in_one_folder_only_is_refused(project, tmp_path, extension, built, side):
    project.write(dict.fromkeys(["mine.py", "../old/mine.py"], plugin(top=OPTIONAL)))
    shutil.copy(extension, tmp_path / built)
    assert f"only {side} has {tmp_path / built / 'fast.so'}" in refusal(project, "../old")


@pytest.mark.parametrize(
    ("file", "use"),
    [("fast.py", OPTIONAL), ("table.txt", "import os\nif os.path.exists('table.txt'): open('table.txt')")],
)
def test_a_base_that_quietly_does_without_generated_code_or_data_is_refused(project, file, use):
    project.commit({"mine.py": plugin(top=use), ".gitignore": file})
    project.write({file: "def update(): pass"})
    assert f"only the working tree has {project.root / file}" in refusal(project)


def test_a_generated_version_number_and_a_cache_in_the_project_are_no_obstacle(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root / ".cache"))
    cached = f"import runpy; runpy.run_path({str(project.root / '.cache/kernel.py')!r})"
    project.commit({"mine.py": plugin(top=f"{OPTIONAL}\n{cached}"), ".gitignore": "fast.py\n.cache"})
    project.write({"fast.py": "version = '1.2'", ".cache/kernel.py": "def kernel(): pass"})
    assert project.check()["passed"]
