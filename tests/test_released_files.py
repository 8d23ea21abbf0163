"""What users stored with a released commit, and its implementations, still work with today's code."""

import gzip
import hashlib
import io
import json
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

import metricbench as mb
from metricbench.analysis.ranking import rank
from metricbench.catalog import DEFINITIONS
from metricbench.gate import sides
from metricbench.inputs.tensors import to_numpy, to_tensors
from tests.gate.project import Project, failures, plugin
from tests.program import metricbench
from tests.report import runs

FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = {commit: FIXTURES / f"release-{commit}" for commit in ("a8a7404", "34d0bd2")}
PLUGIN = RELEASES["a8a7404"] / "own_metrics.py"
AUDIT = RELEASES["34d0bd2"] / "audit"
STORED = {
    commit: pickle.loads(gzip.decompress((folder / "metrics.pickle.gz").read_bytes()))
    for commit, folder in RELEASES.items()
}
ONE_PROCESS = {
    f"{commit}/{name}": [one]
    for commit, stored in STORED.items()
    for name, one in stored["one process"].items()
    if name != "recall/torcheval"  # It raises where a class has no row, pickled or not.
}
TWO_RANKS = {
    f"{commit}/{name}": [rank[name] for rank in stored["two ranks"]]
    for commit, stored in STORED.items()
    for name in stored["two ranks"][0]
}
holds_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")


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


@pytest.mark.parametrize("name", ONE_PROCESS)
def test_a_pickled_metric_loads_and_goes_on_updating(one_process, name):
    if name.endswith("torch-compile"):  # An update would compile, which takes many seconds.
        [stored] = ONE_PROCESS[name]
        assert_right(stored["metric"], load(name, stored).compute(), stored)
    else:
        assert_goes_on_updating(one_process, name, ONE_PROCESS[name])


@pytest.mark.parametrize("name", TWO_RANKS)
def test_a_metric_that_was_pickled_in_a_job_goes_on_merging(two_ranks, name):
    assert_goes_on_updating(two_ranks, name, TWO_RANKS[name])


def assert_right(metric, value, stored, times=1):
    """The value is that of the stored rows, each seen so many times."""
    rows = tuple(np.concatenate([column] * times) for column in rows_of(stored))
    comparison = DEFINITIONS[metric].expect(rows, stored["params"], "float32").compare(to_numpy(value))
    assert comparison.passed, comparison.reason


@pytest.mark.parametrize("name", STORED["34d0bd2"]["state_dict"])
def test_a_modules_checkpoint_loads(name):
    stored = STORED["34d0bd2"]["state_dict"][name]
    model = torch.nn.ModuleDict({"metric": mb.module(name, **stored["params"])})
    model.load_state_dict(torch.load(io.BytesIO(stored["saved"])))
    assert_right(name, model.metric.compute(), stored)


def test_a_collection_that_was_pickled_with_its_compute_group_goes_on_updating():
    stored = STORED["34d0bd2"]["collection"]
    collection = pickle.loads(stored["saved"])
    collection.update(*to_tensors(rows_of(stored), "float32", "cpu"))
    for name, value in collection.compute().items():
        assert_right(name.lower(), value, stored, times=2)
    assert [int(member.rows) for member in collection.values()] == [24] * 3


@pytest.mark.parametrize("impl", STORED["34d0bd2"]["ignored setting"])
def test_a_metric_whose_changed_setting_was_ignored_keeps_the_one_that_it_counted_with(impl):
    stored = STORED["34d0bd2"]["ignored setting"][impl]
    metric = pickle.loads(stored["saved"])
    metric.update(*to_tensors(rows_of(stored), "float32", "cpu"))
    assert_right("binary_recall", metric.compute(), stored, times=2)


def own_attribute(rank, stored):
    return pickle.loads(stored["saved"]).batches


@pytest.mark.parametrize("commit", RELEASES)
def test_a_users_metric_keeps_its_own_attributes(one_process, commit):
    assert one_process.call(own_attribute, STORED[commit]["one process"]["mae/ragged"]) == [2]


def test_a_pickle_loads_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(round(float(pickle.load(sys.stdin.buffer).compute()) * 12))"
    stored = STORED["a8a7404"]["one process"]["accuracy/custom-cpu"]
    ended = subprocess.run([sys.executable, "-c", program], input=stored["saved"], capture_output=True)
    scores, labels = rows_of(stored)
    assert ended.stdout.strip() == b"%d" % (scores.argmax(1) == labels).sum(), ended.stderr.decode()


@pytest.fixture
def run_reproducer(run_script, tmp_path):
    def run(commit, name):
        text = (RELEASES[commit] / f"reproducer_of_a_{name}.py").read_text()
        return run_script(text.replace("/srv/project", str(tmp_path)))

    return run


@pytest.mark.parametrize(("commit", "wrong"), [("a8a7404", "got 0.886"), ("34d0bd2", "got ")])
def test_a_plugins_reproducer_shows_the_fault_and_then_its_fix(run_reproducer, tmp_path, commit, wrong):
    copy = Path(shutil.copy(PLUGIN, tmp_path))
    code, output = run_reproducer(commit, "plugin")
    assert (bool(code), f"rank 0: {wrong}" in output) == (True, True), output
    copy.write_text(copy.read_text().replace("weight = 1", "weight = len(target)"))
    code, output = run_reproducer(commit, "plugin")
    assert (bool(code), "rank 0: as expected" in output) == (False, True), output


@holds_bytecode
@pytest.mark.parametrize(
    ("commit", "wrong"), [("a8a7404", "got 0.453"), ("34d0bd2", "got 0.0, expected 2.0")]
)
def test_a_scripts_reproducer_shows_the_fault(run_reproducer, commit, wrong):
    code, output = run_reproducer(commit, "script")
    assert (bool(code), f"rank 0: {wrong}" in output) == (True, True), output


@holds_bytecode
@pytest.mark.slow
def test_a_recordings_reproducer_shows_the_fault(tmp_path):
    """It confines itself as it starts, and so must be a program of its own."""
    shutil.copytree(AUDIT, tmp_path / "audit")
    text = (RELEASES["34d0bd2"] / "reproducer_of_a_recording.py").read_text()
    (script := tmp_path / "reproducer.py").write_text(text.replace("/srv/project", str(tmp_path)))
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (ended.returncode, "expected 0.5" in ended.stdout) == (1, True), ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("metric", "yours", "family"),
    [("accuracy", False, "custom-cpu"), ("accuracy", True, "module (yours)"), ("own", False, "module")],
)
def test_a_run_that_does_not_name_variants_is_read_by_the_shipped_names(tmp_path, metric, yours, family):
    only = runs.case(metric, ("module", "custom-cpu"))
    runs.stored(tmp_path, [only], runs.timed(only))
    manifest = json.loads((tmp_path / "run.json").read_text())
    for contender in manifest["cases"][0]["contenders"]:
        del contender["variant_of"], contender["registered_in"]
        contender["replaces_shipped"] = yours and contender["impl"] == "module"
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    assert rank(mb.load(tmp_path))[0].entry("module").family == family


def test_an_audits_run_opens_whole(tmp_path):
    run = mb.load(AUDIT)
    assert (run.ok, run.manifest.kind, run.verdicts.status.tolist()) == (True, "audit", ["pass"] * 5)
    assert run.verdicts.expected[0] == pytest.approx(8 / 18)
    assert run.costs.updates.tolist() == [3, 3, 3, 3, 6]
    assert "mb.create('recall', 'custom-cpu'" in run.costs.faster[0]
    assert metricbench("report", str(AUDIT), "--out", str(tmp_path)) == 0
    assert "evaluate.py:31" in (tmp_path / "index.html").read_text()


@holds_bytecode
def test_an_audits_recording_can_be_verified(tmp_path):
    recording = shutil.copytree(AUDIT / "recording", tmp_path / "recording")
    run = mb.verify(plugins=recording, scenarios="even", world_sizes=1, out=tmp_path / "run", quiet=True)
    even = run.verdicts[run.verdicts.scenario == "even"].set_index("metric")
    kinds = ("MulticlassAccuracy", "MetricCollection", "Meter", "F1", "MetricsLambda")
    assert even.status.to_dict() == dict.fromkeys(kinds, "pass")


@pytest.fixture(params=RELEASES)
def project(request, tmp_path, monkeypatch):
    """A working folder, and beside it `released/`, which holds the released implementations."""
    with tarfile.open(RELEASES[request.param] / "impls.tar.gz") as archive:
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
    assert str(tmp_path / "released/impls/placements/python.py") in result["base"]["sources"]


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
    released = hashlib.sha256((tmp_path / "released/impls/placements/python.py").read_bytes()).hexdigest()
    assert released in result["base"]["sources"].values()
