import json
import os
import py_compile
import sys

import pytest

from metricbench.gate import sides
from tests.gate.project import Project, both_sides, plugin, refusal, versions

EDITABLE = """
import sys
from importlib.util import spec_from_file_location


class Editable:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {file!r}) if name == "package" else None


sys.meta_path.append(Editable)
"""


@pytest.mark.parametrize("route", ["sys.path", "added to sys.path", "working folder", "editable install"])
def test_the_base_imports_its_own_copy_of_the_project_by_every_route(project, monkeypatch, route):
    source = project.root / "src"
    if route == "sys.path":
        monkeypatch.syspath_prepend(source)
    top = {
        "added to sys.path": f"import sys; sys.path.append({str(source)!r})",
        "working folder": "import sys; sys.path.append('src')",
        "editable install": EDITABLE.format(file=str(source / "package/__init__.py")),
    }.get(route, "")
    # The module is renamed, so only the base's own files can lead the base to its value.
    old = {"src/package/__init__.py": "from .old import VERSION", "src/package/old.py": "VERSION = 'base'"}
    new = {"src/package/__init__.py": "from .new import VERSION", "src/package/new.py": "VERSION = 'new'"}
    project.commit({"mine.py": plugin(top=f"{top}\nimport package"), **old})
    project.write({**new, "src/package/old.py": None})
    with both_sides(project) as setups:
        assert versions(setups, "package") == ["base", "new"]


@pytest.mark.parametrize("place", ["../copy", "copy", "../copy/plugins"])
def test_a_folder_serves_as_the_base_beside_the_project_within_it_or_with_the_plugins_alone(project, place):
    project.configure('"mine.py"', '"plugins/mine.py"')
    project.write({"plugins/mine.py": plugin(top="VERSION = 'new'")})
    project.write({f"{place.removesuffix('/plugins')}/plugins/mine.py": plugin(top="VERSION = 'base'")})
    with both_sides(project, place) as setups:
        assert versions(setups, "mine") == ["base", "new"]


def test_the_working_tree_imports_its_own_copy_although_the_install_leads_to_the_base(project, monkeypatch):
    for top, version in (("../main", "base"), (".", "new")):
        project.write({f"{top}/mine.py": plugin(), f"{top}/src/package.py": f"VERSION = {version!r}"})
    monkeypatch.syspath_prepend(project.root.parent / "main/src")
    with both_sides(project, "../main") as setups:
        assert versions(setups, "package") == ["base", "new"]


def test_stale_bytecode_is_not_run_and_none_is_left_in_the_checkout(project):
    project.commit({"mine.py": plugin(top="import other"), "part.py": "VERSION = 'old'", "other.py": ""})
    part = project.root / "part.py"
    before = part.stat()
    cached = py_compile.compile(part, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    part.write_text("VERSION = 'new'")
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    with both_sides(project) as setups:
        assert versions(setups, "part") == ["old", "new"]
    assert [str(file) for file in project.root.rglob("*.pyc")] == [str(cached)]


def test_each_side_builds_torch_extensions_in_a_folder_of_its_own(project):
    root = "import os; VERSION = os.environ['TORCH_EXTENSIONS_DIR']"
    project.commit({"mine.py": plugin(top=root)})
    with both_sides(project) as setups:
        assert len(set(versions(setups, "mine"))) == 2


def test_a_plugin_that_was_moved_is_compared_with_its_former_self(project):
    project.commit({"mine.py": plugin()})
    project.write({"mine.py": None, "metrics/moved.py": plugin()})
    project.configure('"mine.py"', '"metrics/moved.py"')
    with both_sides(project) as (base, new):
        assert base.plan.cases == new.plan.cases != []


def test_the_working_tree_is_refused_as_its_own_base(project, tmp_path):
    project.commit({"mine.py": plugin()})
    assert "is the working tree itself" in refusal(project, ".")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/mine.py").symlink_to(project.root / "mine.py")
    assert "leads to the working tree's" in refusal(project, tmp_path / "links")


def test_a_plugin_outside_the_working_tree_is_refused(project, tmp_path):
    project.commit({"mine.py": plugin(), "../outside.py": plugin("outside")})
    assert "both sides would run this same file" in refusal(project, plugins=[tmp_path / "outside.py"])


def test_a_project_without_code_under_test_is_refused(project, tmp_path, monkeypatch):
    project.configure('plugins = ["mine.py"]', "")
    project.commit({"../site/impls/__init__.py": ""})
    monkeypatch.setattr(sides, "SHIPPED_FILE", tmp_path / "site/impls/__init__.py")
    assert "has no implementations of its own" in refusal(project)


def test_a_base_that_runs_a_file_of_the_working_tree_by_its_path_is_refused(project):
    top = f"import runpy; runpy.run_path({str(project.root / 'part.py')!r})"
    project.commit({"mine.py": plugin(top=top), "part.py": ""})
    assert f"it runs {project.root / 'part.py'}" in refusal(project)


def test_a_plain_install_of_the_working_tree_is_refused(project, tmp_path, monkeypatch):
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    info = {"METADATA": "Name: package\nVersion: 1", "RECORD": "package.py,,", "direct_url.json": origin}
    project.write({f"../site/package-1.dist-info/{name}": text for name, text in info.items()})
    project.commit({"mine.py": plugin(top="import package"), "../site/package.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "is a copy of the project installed at" in refusal(project)


def test_another_copy_of_the_project_is_refused_but_not_a_library_of_the_same_name(project, monkeypatch):
    package = {"package/__init__.py": "VERSION = 1", "package/part.py": ""}
    project.write({f"../site/{name}": text for name, text in package.items()})
    project.commit({"mine.py": plugin(top="import package"), **{f"src/{n}": t for n, t in package.items()}})
    monkeypatch.syspath_prepend(project.root.parent / "site")
    assert "is a copy of the project installed at" in refusal(project)
    project.write({"../site/package/__init__.py": "VERSION = 'unrelated'"})
    with both_sides(project) as setups:
        assert versions(setups, "package") == ["unrelated", "unrelated"]


def test_another_checkouts_implementations_are_not_checked_in_place_of_this_one(project, monkeypatch):
    other = Project(project.root.parent / "other")
    other.commit({"impls/__init__.py": ""})
    monkeypatch.setattr(sides, "SHIPPED_FILE", other.root / "impls/__init__.py")
    project.configure('plugins = ["mine.py"]', "")
    assert "would test that checkout and not this one" in refusal(project)


def test_a_base_that_cannot_be_imported_is_named_with_the_cause(project):
    project.commit({"mine.py": "import no_such_module"})
    project.write({"mine.py": plugin()})
    message = refusal(project)
    assert message.startswith("the base HEAD (")
    assert "no_such_module" in message


def test_a_name_that_neither_side_knows_is_bad_input(project):
    project.commit({"mine.py": plugin()})
    assert 'Did you mean "mine"?' in refusal(project, impls=["mien"])
    assert "no such plug-in file" in refusal(project, plugins=["absent.py"])


@pytest.mark.parametrize(
    ("python", "message"), [("no/python", "is no program"), ("false", "cannot start ranks")]
)
def test_a_base_python_that_does_not_work_is_bad_input(project, python, message):
    project.commit({"mine.py": plugin()})
    assert message in refusal(project, python=python)


def test_with_another_python_the_working_tree_may_be_its_own_base(project):
    project.write({"mine.py": plugin(top="VERSION = 'same'")})
    with both_sides(project, ".", sys.executable) as setups:
        assert [setup.launcher.python for setup in setups] == [sys.executable, None]
        assert versions(setups, "mine") == ["same", "same"]
