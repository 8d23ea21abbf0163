"""Pickled metrics, reproducers and implementations of a released commit still work with today's code."""

import gzip
import io
import pickle
import shutil
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from metricbench.catalog import DEFINITIONS
from metricbench.gate import sides
from metricbench.inputs.tensors import to_numpy, to_tensors
from tests.gate.project import Project, failures, plugin

RELEASE = Path(__file__).with_name("fixtures") / "release-a8a7404"
PLUGIN = RELEASE / "own_metrics.py"
STORED = pickle.loads(gzip.decompress((RELEASE / "metrics.pickle.gz").read_bytes()))


def rows_of(stored):
    return to_numpy(to_tensors(tuple(map(np.array, stored["rows"])), "float32", "cpu"))


def load(name, stored):
    if name.endswith("torch.save"):
        return torch.load(io.BytesIO(stored["saved"]), weights_only=False)
    return pickle.loads(stored["saved"])


def values_along_the_way(rank, name, stored):
    """As loaded, after five more rows, after pickling it again and five more, and after a reset."""
    stored = stored[rank.index]
    metric, rows = load(name, stored), rows_of(stored)
    more = to_tensors(tuple(column[:5] for column in rows), "float32", "cpu")
    values = [to_numpy(metric.compute())]
    metric.update(*more)
    values.append(to_numpy(metric.compute()))
    metric = pickle.loads(pickle.dumps(metric))
    metric.update(*more)
    values.append(to_numpy(metric.compute()))
    metric.reset()
    metric.update(*to_tensors(rows, "float32", "cpu"))
    return [*values, to_numpy(metric.compute())]


def assert_goes_on_updating(group, name, stored):
    if "torcheval" in name and not find_spec("torcheval"):
        pytest.skip("torcheval is not installed")
    definition = DEFINITIONS[stored[0]["metric"]]
    for values in group.call(values_along_the_way, name, stored):
        for value, repeats in zip(values, (0, 1, 2, 0), strict=True):
            seen = [*range(12), *[*range(5)] * repeats]
            columns = zip(*map(rows_of, stored), strict=True)
            rows = tuple(np.concatenate([shard[seen] for shard in column]) for column in columns)
            comparison = definition.expect(rows, stored[0]["params"], "float32").compare(value)
            assert comparison.passed, (repeats, comparison.reason)


@pytest.fixture(scope="module")
def one_process(launcher_with):
    with launcher_with(PLUGIN).start(1, distributed=False) as group:
        yield group


@pytest.fixture(scope="module")
def two_ranks(launcher_with):
    with launcher_with(PLUGIN).start(2) as group:
        yield group


# torcheval's recall raises where a class has no row, pickled or not.
@pytest.mark.parametrize("name", [name for name in STORED["one process"] if name != "recall/torcheval"])
def test_a_pickled_metric_loads_and_goes_on_updating(one_process, name):
    assert_goes_on_updating(one_process, name, [STORED["one process"][name]])


@pytest.mark.parametrize("name", STORED["two ranks"][0])
def test_a_metric_that_was_pickled_in_a_job_goes_on_merging(two_ranks, name):
    assert_goes_on_updating(two_ranks, name, [rank[name] for rank in STORED["two ranks"]])


def own_attribute(rank, stored):
    return pickle.loads(stored["saved"]).batches


def test_a_users_metric_keeps_its_own_attributes(one_process):
    assert one_process.call(own_attribute, STORED["one process"]["mae/ragged"]) == [2]


def test_a_pickle_loads_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(round(float(pickle.load(sys.stdin.buffer).compute()) * 12))"
    stored = STORED["one process"]["accuracy/custom-cpu"]
    ended = subprocess.run([sys.executable, "-c", program], input=stored["saved"], capture_output=True)
    scores, labels = rows_of(stored)
    assert ended.stdout.strip() == b"%d" % (scores.argmax(1) == labels).sum(), ended.stderr.decode()


def run_reproducer(name, folder):
    script = folder / name
    script.write_text((RELEASE / name).read_text().replace("/srv/project", str(folder)))
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    return ended.returncode, ended.stdout + ended.stderr


def test_a_plugins_reproducer_shows_the_fault_and_then_its_fix(tmp_path):
    copy = Path(shutil.copy(PLUGIN, tmp_path))
    code, output = run_reproducer("reproducer_of_a_plugin.py", tmp_path)
    assert (code, "rank 0: got 0.886" in output) == (1, True), output
    copy.write_text(copy.read_text().replace("weight = 1", "weight = len(target)"))
    code, output = run_reproducer("reproducer_of_a_plugin.py", tmp_path)
    assert (code, "rank 0: as expected" in output) == (0, True), output


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")
def test_a_scripts_reproducer_shows_the_fault(tmp_path):
    code, output = run_reproducer("reproducer_of_a_script.py", tmp_path)
    assert (code, "rank 0: got 0.453" in output) == (1, True), output


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder, and beside it `released/`, which holds the released implementations."""
    with tarfile.open(RELEASE / "impls.tar.gz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    made = Project(tmp_path / "work")
    monkeypatch.chdir(made.root)
    return made


def test_check_compares_with_the_released_implementations(project, tmp_path):
    project.configure('plugins = ["mine.py"]', "")
    result = project.check(tmp_path / "released", impls=["python-float", "cpu-tensor", "torchmetrics"])
    assert not [check for check in failures(result) if check["rule"] != "time"]
    timed = {check["contender"] for check in result["checks"] if check["rule"] == "time"}
    assert timed == {"python-float", "cpu-tensor", "torchmetrics"}
    assert str(tmp_path / "released/impls/ledger.py") in result["base"]["sources"]


def test_a_plugin_finds_the_declared_state_of_the_released_implementations(project, tmp_path, monkeypatch):
    """The base's ranks take `mb.State` and `mb.StatefulMetric` from the base's own `impls/`."""
    ours = sides.SHIPPED_FILE.parent
    uses_state = plugin(init='mb.StatefulMetric(ctx, {"rows": mb.State(0)}).add(rows=1)')
    shutil.copytree(tmp_path / "released/impls", project.root / "impls")
    project.commit({"mine.py": uses_state})
    shutil.rmtree(project.root / "impls")
    shutil.copytree(ours, project.root / "impls", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sides, "SHIPPED_FILE", project.root / "impls/__init__.py")
    result = project.check()
    assert {check["outcome"] for check in result["checks"]} == {"same"}
    assert any(file.endswith("impls/ledger.py") for file in result["base"]["sources"])
