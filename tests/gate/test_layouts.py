"""However a project is laid out and installed, each side runs its own code or the check is refused."""

import shutil
import subprocess
import sys

import pytest

from tests.gate.project import Project, both_sides, plugin, refusal, versions

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "team-metrics"
version = "1"

[tool.setuptools]
packages = ["team"]
package-dir = {{ {folders} }}
"""
IGNORED = {".gitignore": "build/\n*.egg-info/\n.venv/\n"}
OLD, NEW = "VERSION = 'base'", "VERSION = 'new'"


def pip(*words):
    offline = ("--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check")
    subprocess.run([sys.executable, "-m", "pip", *map(str, (*words, *offline))], check=True)


def site_packages(prefix):
    return prefix / f"lib/python3.{sys.version_info.minor}/site-packages"


def using(site, module="team.metric"):
    """A plug-in that imports `module` as if `site`, with its .pth files, were its environment's."""
    return plugin(top=f"import site; site.addsitedir({str(site)!r}); import {module}")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The package `team`, as it was released some time ago."""
    source = Project(tmp_path_factory.mktemp("release") / "source")
    files = {"python/team/__init__.py": "", "python/team/metric.py": "VERSION = 'released'"}
    source.write({**files, "pyproject.toml": PYPROJECT.format(folders='"" = "python"')})
    pip("wheel", source.root, "--wheel-dir", source.out)
    pip("install", *source.out.iterdir(), "--target", source.out / "site-packages")
    return source.out / "site-packages"


@pytest.mark.parametrize("folder", ["python/team", "src/team", "libs/metrics/team", "lib"])
def test_a_wheel_of_the_project_is_refused_wherever_its_package_lies(project, wheel, folder):
    files = {f"{folder}/metric.py": OLD, "pyproject.toml": PYPROJECT.format(folders=f'team = "{folder}"')}
    project.commit({"mine.py": using(wheel), f"{folder}/__init__.py": "", **files})
    project.write({f"{folder}/metric.py": NEW})
    assert f"is a copy of the project installed at {wheel}/team/" in refusal(project)


def test_an_environment_within_the_project_is_not_taken_for_its_code(project, wheel):
    site = shutil.copytree(wheel, site_packages(project.root / ".venv"))
    project.commit({"mine.py": using(site), "python/team/metric.py": OLD, **IGNORED})
    project.write({"python/team/metric.py": NEW})
    assert f"is a copy of the project installed at {site}/team/metric.py" in refusal(project)


def test_the_way_out_that_a_refusal_names_leads_to_a_right_comparison(project, wheel, monkeypatch):
    project.commit({"mine.py": using(wheel), "python/team/__init__.py": "", "python/team/metric.py": OLD})
    project.write({"python/team/metric.py": NEW})
    assert f"put {project.root / 'python'} on PYTHONPATH" in refusal(project)
    monkeypatch.syspath_prepend(project.root / "python")
    with both_sides(project) as setups:
        assert versions(setups, "team.metric") == ["base", "new"]


def test_a_copy_is_refused_although_the_base_python_is_named(project, wheel):
    project.commit({"mine.py": using(wheel), "python/team/metric.py": OLD})
    project.write({"python/team/metric.py": NEW})
    assert "is a copy of the project" in refusal(project, python=sys.executable)


def test_a_copy_of_an_earlier_commit_is_refused_although_the_package_has_not_changed(project, wheel):
    project.commit({"mine.py": using(wheel), "python/team/metric.py": "VERSION = 'released'"})
    project.commit({"python/team/metric.py": OLD})
    assert "is a copy of the project" in refusal(project)


@pytest.mark.parametrize("copied", [OLD, NEW])
def test_a_copy_under_another_name_is_known_by_its_content(project, tmp_path, copied):
    project.commit({"mine.py": using(tmp_path / "site"), "lib/metric.py": OLD})
    project.write({"lib/metric.py": NEW, "../site/team/metric.py": copied})
    assert "is a copy of the project" in refusal(project)


def test_a_library_is_not_taken_for_a_copy_because_of_its_name(project, wheel):
    adapter = {"ours/__init__.py": "", "ours/team/__init__.py": "", "ours/team/metric.py": OLD}
    project.commit(
        {"mine.py": using(wheel), "examples/team.py": OLD, "tests/team/__init__.py": "", **adapter}
    )
    project.write({"examples/team.py": NEW, "ours/team/metric.py": NEW, "tests/team/test_it.py": NEW})
    with both_sides(project) as setups:
        assert versions(setups, "team.metric") == ["released", "released"]


# setuptools installs the first with a path in a .pth file, and the second with an import hook.
@pytest.mark.parametrize(("folder", "folders"), [("src/team", '"" = "src"'), ("lib", 'team = "lib"')])
def test_an_editable_namespace_package_is_compared_in_its_checkout_and_refused_in_a_worktree(
    project, tmp_path, monkeypatch, folder, folders
):
    main, prefix = project.root, tmp_path / "environment"
    files = {f"{folder}/metric.py": OLD, "pyproject.toml": PYPROJECT.format(folders=folders), **IGNORED}
    project.commit({"mine.py": using(site_packages(prefix)), **files})
    pip("install", "--editable", main, "--prefix", prefix)
    project.write({f"{folder}/metric.py": NEW})
    with both_sides(project) as setups:
        assert versions(setups, "team.metric") == ["base", "new"]

    project.write({f"{folder}/metric.py": OLD})
    project.git("worktree", "add", tmp_path / "feature")
    project.root = tmp_path / "feature"
    monkeypatch.chdir(project.root)
    project.write({f"{folder}/metric.py": NEW})
    assert f"{main / folder}/metric.py" in refusal(project)
    with both_sides(project, main) as setups:
        assert versions(setups, "team.metric") == ["base", "new"]


def test_another_checkout_is_refused_although_it_shares_no_name_or_text_with_this_one(project, tmp_path):
    project.commit({"mine.py": using(tmp_path / "other", "built"), "csrc/kernel.c": "old"})
    project.git("clone", ".", tmp_path / "other")
    project.write({"csrc/kernel.c": "new", "../other/built.py": OLD})
    assert f"{tmp_path / 'other'}, another checkout" in refusal(project)


@pytest.fixture
def superproject(project, tmp_path, monkeypatch):
    """The plug-in is in the submodule `bench`, and the metric has changed in the project around it."""
    bench = Project(tmp_path / "bench")
    bench.commit({"mine.py": plugin(top="import metric")})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", bench.root, "bench")
    project.configure('"mine.py"', '"bench/mine.py"')
    project.commit({"metric.py": OLD})
    project.write({"metric.py": NEW})
    monkeypatch.syspath_prepend(project.root)
    return project


def test_a_plugin_in_a_submodule_is_compared_with_the_metric_of_the_superproject(superproject):
    with both_sides(superproject) as setups:
        assert versions(setups, "metric") == ["base", "new"]


def test_a_base_of_the_submodule_alone_is_refused_if_the_metric_is_in_the_superproject(
    superproject, monkeypatch
):
    monkeypatch.chdir(superproject.root / "bench")
    assert f"both sides run {superproject.root / 'metric.py'}" in refusal(superproject)


def test_a_folder_with_the_plugins_alone_is_refused_if_they_import_the_project(project, monkeypatch):
    project.configure('"mine.py"', '"plugins/mine.py"')
    text = plugin(top="import metric")
    project.write({"plugins/mine.py": text, "../old/mine.py": text, "metric.py": NEW})
    monkeypatch.syspath_prepend(project.root)
    assert f"both sides run {project.root / 'metric.py'}" in refusal(project, "../old")


@pytest.mark.parametrize("link", ["../site/team", "team"])
def test_a_link_into_the_working_tree_leads_each_side_to_its_own_copy(project, tmp_path, link):
    (tmp_path / "site").mkdir()
    (project.root / link).symlink_to(project.root / "python/team")
    project.commit({"mine.py": using(tmp_path / "site"), "python/team/metric.py": OLD})
    project.write({"python/team/metric.py": NEW})
    with both_sides(project) as setups:
        assert versions(setups, "team.metric") == ["base", "new"]


def test_with_two_environments_each_may_hold_a_copy_of_its_own_version_only(project, tmp_path):
    def using_environment(name):
        return using(tmp_path / name / "site-packages")

    project.commit({"mine.py": using_environment("old"), "python/team/metric.py": OLD})
    project.write({"mine.py": using_environment("new"), "python/team/metric.py": NEW})
    project.write({"../old/site-packages/team/metric.py": OLD, "../new/site-packages/team/metric.py": NEW})
    with both_sides(project, python=sys.executable) as setups:
        assert versions(setups, "team.metric") == ["base", "new"]
    project.write({"../new/site-packages/team/metric.py": "VERSION = 'not installed again'"})
    assert "so the working tree does not run its own code" in refusal(project, python=sys.executable)
