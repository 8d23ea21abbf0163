"""Each command under `--backend horovod`, with planted faults, the libraries and our own implementations."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from tests.program import metricbench
from tests.study.test_cluster import torchrun

pytestmark = [pytest.mark.backend("horovod"), pytest.mark.usefixtures("in_tmp_path")]

PLANTED = Path(__file__).with_name("planted") / "on_horovod.py"
OURS = ["python-float", "cpu-tensor", "custom-cpu", "module"]
BRIEF = """
backend = "horovod"
timing = { launches = 1, rounds = 2, batches = 3 }
verify = { shrink_seconds = 0, scenarios = [] }
gate = { threshold = 0.9, budget_seconds = 1 }
axes = { world_size = 2, batch_size = 16 }
"""


def brief(folder):
    (folder / "brief.toml").write_text(BRIEF)
    return folder / "brief.toml"


def verify(folder, **selection):
    (folder / "unshrunk.toml").write_text("verify.shrink_seconds = 0")
    config, out = folder / "unshrunk.toml", folder / "run"
    return mb.verify(config, backend="horovod", world_sizes=2, out=out, quiet=True, **selection)


def statuses(run):
    return {(one.impl, one.scenario): one.status for one in run.records.verdicts}


def reproduce(run, verdict):
    """Runs the reproducer with a short wait for a hang. Returns its exit code and its output."""
    command = [sys.executable, run.path / verdict.reproducer, "2"]
    ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=200)
    return ended.returncode, ended.stdout


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, impls = tmp_path_factory.mktemp("planted"), ["right", "unmerged", "hangs", "leaves-one-behind"]
    return verify(folder, plugins=PLANTED, impls=impls, scenarios=["even", "empty-rank"])


def first_failure(run, impl):
    return next(one for one in run.records.verdicts if one.impl == impl and one.failed)


def test_planted_faults_are_caught_and_a_right_metric_passes(planted):
    assert planted.manifest.environment.backend == "horovod"
    assert "horovod" in planted.manifest.environment.versions
    found = statuses(planted)
    assert [found[impl, "even"] for impl in ("right", "unmerged", "hangs")] == ["pass", "wrong", "pass"]
    assert [found[impl, "empty-rank"] for impl in ("right", "hangs")] == ["pass", "hang"]
    assert first_failure(planted, "unmerged").distributed
    assert "waited for hvd.allreduce in compute()" in first_failure(planted, "hangs").reason
    assert "timed out" not in first_failure(planted, "hangs").reason
    assert first_failure(planted, "leaves-one-behind").cause.startswith("unfinished")


@pytest.mark.parametrize(("impl", "shown"), [("unmerged", "rank 0: got"), ("hangs", "in allreduce")])
def test_a_reproducer_shows_the_fault_in_horovod_workers(planted, impl, shown):
    code, output = reproduce(planted, first_failure(planted, impl))
    assert (code, shown in output) == (1, True), output


def test_the_subgroup_scenario_gives_process_sets(tmp_path):
    impls, scenarios = ["right", "ignores-its-set"], ["subgroup", "uneven-rows", "nccl-rules"]
    assert statuses(verify(tmp_path, plugins=PLANTED, impls=impls, scenarios=scenarios)) == {
        ("right", "subgroup"): "pass",
        ("right", "uneven-rows"): "pass",
        ("ignores-its-set", "subgroup"): "wrong",
        ("ignores-its-set", "uneven-rows"): "pass",
    }


def test_the_libraries(tmp_path):
    impls = ["ignite", "torchmetrics", "torchmetrics-horovod", "torcheval"]
    run = verify(tmp_path, metrics="accuracy", impls=impls, scenarios="even")
    ignite, plain, hooked, torcheval = (
        next(v for v in run.records.verdicts if v.impl == one) for one in impls
    )
    assert [one.status for one in (ignite, plain, hooked, torcheval)] == ["pass", "wrong", "pass", "skipped"]
    assert plain.cause == "torchmetrics does not see Horovod's ranks"
    assert all(hook in plain.remedy for hook in ("dist_sync_fn", "distributed_available_fn"))
    assert "only through torch.distributed" in torcheval.reason

    script = run.path / plain.reproducer
    assert "metricbench" not in script.read_text()
    assert reproduce(run, plain)[0] == 1
    remedy = ", ".join(plain.remedy.partition("Pass ")[2].split(" and "))
    script.write_text(script.read_text().replace("process_group=ctx.group", remedy))
    code, output = reproduce(run, plain)
    assert (code, "passed" in output) == (0, True), output


def test_our_fixed_size_metrics_pass_the_quick_scenarios(tmp_path):
    metrics = [name for name, one in DEFINITIONS.items() if one.fixed_size]
    run = verify(tmp_path, metrics=metrics, impls=OURS, scenarios="quick")
    assert [(one.metric, one.impl, one.reason) for one in run.records.verdicts if one.failed] == []
    passed = {(one.metric, one.impl) for one in run.records.verdicts if one.status == "pass"}
    assert passed >= {(metric, impl) for metric in metrics for impl in ("cpu-tensor", "module")}
    assert {impl for _, impl in passed} == set(OURS)


def test_verify_metric_names_the_remedy_for_a_torchmetrics_object():
    from torchmetrics import MeanMetric

    batches = [(torch.arange(size, dtype=torch.float64), torch.ones(size)) for size in (3, 8, 5, 2)]
    options = {"backend": "horovod", "world_sizes": 2, "scenarios": "even", "quiet": True}
    [verdict] = mb.verify_metric(MeanMetric(), batches, out="plain", **options).records.verdicts
    assert (verdict.status, verdict.inherited) == ("wrong", "torchmetrics.Metric")
    assert mb.verify_metric(mb.module("mean"), batches, out="ours", **options).ok


def test_a_run_times_loops_and_counts_horovods_collectives(tmp_path):
    selection = {"metrics": "accuracy", "impls": ["cpu-tensor", "ignite"]}
    run = mb.run(brief(tmp_path), workloads=["metric-only", "train-loop"], out="run", quiet=True, **selection)
    assert run.ok
    timed = run.samples[run.samples.role == "metric"]
    assert set(timed.workload) == {"metric-only", "train-loop"}
    assert (timed.seconds > 0).all()
    counted = {one.contender: one.collectives for one in run.records.profiles if "metric-only" in one.case}
    assert counted == {"cpu-tensor": {"all_gather": 1}, "ignite": {"all_reduce": 2}}
    assert "back end horovod" in (run.path / "report/index.html").read_text()


def test_check_fails_a_change_that_stops_merging(tmp_path, monkeypatch):
    for side, edit in (("base", ""), ("new", "Right.merged = Unmerged.merged\n")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "mine.py").write_text(PLANTED.read_text() + edit)
    monkeypatch.chdir(tmp_path / "new")
    words = ["--plugin", "mine.py", "--impl", "right", "--base", "../base", "--out", "checked"]
    assert metricbench("check", str(brief(tmp_path)), *words) == 1
    assert "broken" in {one["outcome"] for one in json.loads(Path("checked/gate.json").read_text())["checks"]}


def test_doctor(capsys):
    assert metricbench("doctor", "--backend", "horovod") == 0
    lines = {line.split()[0]: " ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line}
    assert lines["two"] == "two ranks ready over horovod"
    assert lines["torchmetrics-horovod"] == "torchmetrics-horovod ready"
    assert lines["torcheval"].startswith("torcheval skipped")


def test_a_job_spans_two_nodes_with_unequal_numbers_of_workers(tmp_path):
    nodes = [tmp_path / "first", tmp_path / "second"]
    for folder in nodes:
        folder.mkdir()
    words = ["--metric", "mse", "--impl", "cpu-tensor", "--scenario", "even", "--scenario", "subgroup"]
    with torchrun(nodes, "verify", "--backend", "horovod", "--world-size", "3", *words) as agents:
        assert [agent.wait(300) for agent in agents] == [0, 0], (nodes[0] / "output.txt").read_text()
    run = mb.load(nodes[0] / "out")
    assert (run.manifest.environment.nodes, set(statuses(run).values())) == (2, {"pass"})
