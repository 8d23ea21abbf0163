"""In metricbench's own repository the code under test is impls/, which an editable install would share."""

import shutil

import pytest

from metricbench.gate import sides
from tests.gate.project import failures

IMPLS = sides.SHIPPED_FILE.parent
PYTHON = ("metrics/regression.py", "(target - preds).square_()", "(target - preds).abs_()")
KERNEL = (
    "kernels/common/pairs.h",
    "sums[0] += (pred - target) * (pred - target);",
    "sums[0] += pred * pred;",
)


def copy_impls(folder):
    return shutil.copytree(IMPLS, folder / "impls", ignore=shutil.ignore_patterns("__pycache__"))


def plant(impls, file, right, wrong):
    text = (impls / file).read_text()
    assert right in text
    (impls / file).write_text(text.replace(right, wrong, 1))


@pytest.mark.parametrize(("impl", "fault"), [("cpu-tensor", PYTHON), ("custom-cpu", KERNEL)])
def test_a_fault_planted_in_the_working_trees_implementations_is_caught(project, monkeypatch, impl, fault):
    impls = copy_impls(project.root)
    monkeypatch.setattr(sides, "SHIPPED_FILE", impls / "__init__.py")
    project.configure('plugins = ["mine.py"]', "")
    project.commit({})
    plant(impls, *fault)
    result = project.check(impls=[impl])
    assert [check["outcome"] for check in failures(result)] == ["broken", "broken"]
    assert f"these differ from the base's: {fault[0].rpartition('/')[2]}." in " ".join(result["notes"])


def test_the_base_runs_its_own_implementations_although_the_installed_ones_are_the_working_trees(
    project, tmp_path
):
    plant(copy_impls(tmp_path / "old"), *PYTHON)
    project.configure('plugins = ["mine.py"]', "")
    result = project.check(tmp_path / "old", impls=["cpu-tensor"])
    assert {check["outcome"] for check in result["checks"]} == {"fixed"}
    assert all(
        file.startswith(str(tmp_path / "old")) for file in result["base"]["sources"] if "/impls/" in file
    )
