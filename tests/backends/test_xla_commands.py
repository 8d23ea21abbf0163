"""Each command under `--device xla`, with planted faults and costs, and with the libraries."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import metricbench as mb
from tests.program import metricbench

on_xla = pytest.mark.backend("xla")
pytestmark = pytest.mark.usefixtures("in_tmp_path", "xla_on_the_cpu")

PLANTED = Path(__file__).with_name("planted") / "on_xla.py"
BRIEF = """
device = "xla"
timing = { launches = 1, rounds = 2, batches = 3 }
verify = { shrink_seconds = 0, scenarios = [] }
gate = { threshold = 0.9, budget_seconds = 1 }
axes = { world_size = 2, batch_size = 32 }
"""


def brief(folder):
    (folder / "brief.toml").write_text(BRIEF)
    return folder / "brief.toml"


def verify(folder, **selection):
    return mb.verify(brief(folder), out=folder / "run", quiet=True, **selection)


def first_failure(run, impl):
    return next(one for one in run.records.verdicts if one.impl == impl and one.failed)


@pytest.mark.skipif(bool(find_spec("torch_xla")), reason="torch_xla is installed")
def test_a_missing_package_is_bad_input_and_the_error_says_how_to_install_it(in_tmp_path, capsys):
    assert metricbench("verify", "--device", "xla") == 2
    assert "pip install torch==2.9.1 torch_xla==2.9.0" in " ".join(capsys.readouterr().err.split())
    assert not list(in_tmp_path.iterdir())


@pytest.fixture(scope="module")
def planted(tmp_path_factory, xla_on_the_cpu):
    impls = ["right", "through-xm", "needs-a-tpu", "unmerged", "hangs"]
    scenarios = ["even", "empty-rank", "nccl-rules", "busy-device"]
    folder = tmp_path_factory.mktemp("planted")
    return verify(folder, plugins=PLANTED, impls=impls, scenarios=scenarios, world_sizes=2)


@on_xla
def test_planted_faults_are_caught_and_right_metrics_pass(planted):
    machine = planted.manifest.environment
    assert (machine.device, machine.backend, "torch_xla" in machine.versions) == ("xla", "xla", True)
    found = {}
    for one in planted.records.verdicts:
        found.setdefault(one.impl, []).append(one.status)
    assert found == {
        "right": ["pass", "pass"],
        "through-xm": ["pass", "pass"],
        "needs-a-tpu": ["skipped", "skipped"],
        "unmerged": ["wrong", "wrong"],
        "hangs": ["pass", "hang"],
    }
    assert first_failure(planted, "unmerged").distributed
    assert "waited for all_reduce in compute()" in first_failure(planted, "hangs").reason


@on_xla
def test_reproducers_show_the_faults_on_xla_and_pass_once_they_are_mended(planted):
    def reproduce(impl, as_impl):
        text = (planted.path / first_failure(planted, impl).reproducer).read_text()
        # A second round in new interpreters would only take time.
        Path("script.py").write_text(
            text.replace(repr(impl), repr(as_impl)).replace("hash_seeds=[", "hash_seeds=0 * [")
        )
        ended = subprocess.run(
            [sys.executable, "script.py", "5"], capture_output=True, text=True, timeout=200
        )
        return ended.returncode, ended.stdout + ended.stderr

    for impl, as_impl, code, shown in [
        ("unmerged", "unmerged", 1, "rank 0: got"),
        ("hangs", "hangs", 1, "in all_reduce"),
        ("unmerged", "through-xm", 0, "passed"),
    ]:
        ended, output = reproduce(impl, as_impl)
        assert (ended, shown in output) == (code, True), output


@on_xla
def test_the_libraries_pass_or_are_skipped_with_the_reason(tmp_path):
    impls = ["ignite", "ignite-device", "torchmetrics", "torchmetrics-fused", "torcheval"]
    run = verify(
        tmp_path, metrics="accuracy", impls=impls, scenarios=["even", "no-group"], world_sizes=[1, 2]
    )
    assert {(one.impl, one.status) for one in run.records.verdicts} == {
        *((impl, "pass") for impl in ("ignite", "torchmetrics", "torcheval")),
        *((impl, "skipped") for impl in ("ignite-device", "torchmetrics-fused")),
    }
    assert "ignite refuses" in next(one.reason for one in run.records.verdicts if one.impl == "ignite-device")


@on_xla
@pytest.mark.parametrize("device", ["xla", "cpu"])
def test_verify_metric_does_not_blame_ignite_for_the_version_of_torch_xla(device):
    from ignite.metrics import MeanAbsoluteError

    batches = [(torch.arange(size) / 3, torch.ones(size)) for size in (3, 8, 5, 2)]
    run = mb.verify_metric(
        MeanAbsoluteError, batches, device=device, scenarios=["even", "no-group"], quiet=True
    )
    assert run.manifest.environment.device == device
    assert {one.status for one in run.records.verdicts} == {"pass"}


@on_xla
def test_profiles_count_graphs_and_the_report_names_each_cause_of_recompiling(tmp_path):
    impls = ["right", "reads", "masks", "grows"]
    run = mb.run(
        brief(tmp_path), plugins=PLANTED, impls=impls, workloads="metric-only", world_sizes=1, quiet=True
    )
    assert run.ok
    counts = ["compilations_per_update", "executions_per_update", "host_copies_per_update"]
    profiles = run.profiles.set_index("contender")
    assert profiles.loc["right", counts].tolist() == [0, 1, 0]
    assert profiles.loc["reads", counts].tolist() == [0, 2, 1]
    assert profiles.loc["grows", counts].tolist() == [1, 1, 0]
    assert profiles.loc["masks", "compilations_per_update"] > 0
    assert profiles.host_syncs_per_update.to_dict() == {"right": 0, "reads": 1, "masks": 1, "grows": 0}
    assert ".item()" in profiles.loc["reads", "sync_sites"][0]["source"]
    assert set(profiles.note) == {""}
    page = (run.path / "report/index.html").read_text()
    assert "compilations per update" in page
    assert "XLA recompiles mae in masks and grows although the batches keep their shape" in page
    assert "more ranks than GPUs" not in page


@on_xla
def test_a_short_last_batch_is_shown_to_recompile_and_ranks_draw_rows_of_their_own(tmp_path):
    impls = ["right", "unmerged"]
    run = mb.run(brief(tmp_path), plugins=PLANTED, impls=impls, workloads="short-last-batch", quiet=True)
    assert {one.impl: one.status for one in run.records.verdicts} == {"right": "pass", "unmerged": "wrong"}
    [profile] = run.records.profiles
    assert (profile.recompiled_for_new_shapes, profile.recompiled_for_known_shapes) == (1, 0)
    assert profile.collectives == {"all_reduce": 1}
    assert "in right for each new shape of batch" in (run.path / "report/index.html").read_text()


@on_xla
def test_loops_with_a_model_are_timed_and_checked(tmp_path):
    workloads = ["train-loop", "ignite-engine"]
    run = mb.run(brief(tmp_path), metrics="accuracy", impls="gpu-tensor", workloads=workloads, quiet=True)
    assert [(one.status, one.reason) for one in run.records.verdicts] == [("pass", "")] * 2
    assert set(run.samples.workload) == set(workloads)
    assert [(one.host_copies_per_update, one.note) for one in run.records.profiles] == [(0, "")] * 2


@on_xla
def test_check_fails_a_change_that_copies_to_the_host_and_recompiles(tmp_path, monkeypatch):
    for side, edit in (("base", ""), ("new", "Right.error_of = Masks.error_of\n")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "mine.py").write_text(PLANTED.read_text() + edit)
    monkeypatch.chdir(tmp_path / "new")
    words = ["--plugin", "mine.py", "--impl", "right", "--workload", "metric-only", "--world-size", "1"]
    assert metricbench("check", str(brief(tmp_path)), *words, "--base", "../base", "--out", "checked") == 1
    checks = json.loads(Path("checked/gate.json").read_text())["checks"]
    risen = {one["what"] for one in checks if one["outcome"] == "increased"}
    assert risen >= {"compilations an update", "executions an update", "copies to the host an update"}


@on_xla
def test_doctor(capsys):
    assert metricbench("doctor", "--device", "xla") == 0
    lines = {line.split()[0]: " ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line}
    assert lines["two"] == "two ranks ready over gloo"
    assert lines["gpu-tensor"] == "gpu-tensor ready"
    assert lines["custom-cpu"].startswith("custom-cpu skipped")


def in_a_job_of_two_replicas(rank):
    """As `torch_xla.launch` sets a job up. XLA's own collectives would abort on a CPU."""
    os.environ["CPU_NUM_DEVICES"] = "2"
    import torch_xla
    import torch_xla.core.xla_model as xm

    made = [mb.module("mse", **options) for options in ({"sync_on_compute": False}, {})]
    made.append(mb.create("mse", "cpu-tensor"))
    for metric in made:
        metric.update(torch.ones(2), torch.zeros(2))
    assert [float(metric.compute()) for metric in made] == [1, 1, 1]
    xm.set_replication(torch_xla.device(), xm.get_xla_supported_devices())
    for metric in made[1:]:
        with pytest.raises(mb.UsageError, match="several replicas"):
            metric.compute()
    return float(made[0].compute())


@on_xla
def test_a_replica_without_torch_distributed_never_gives_its_own_value_for_the_jobs(launcher):
    assert launcher.run(1, in_a_job_of_two_replicas, distributed=False) == [1]
