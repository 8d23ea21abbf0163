"""Nothing that runs a script's metrics again changes the script's files or reaches the test's server."""

import pickle
import select
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import metricbench as mb
from metricbench.audit import saving
from metricbench.audit.snapshots import MetricPickler, load_parts
from metricbench.launch import Launcher, confinement
from metricbench.plugins.sources import Sources
from metricbench.study.preload import PRELOAD
from tests.audit.auditing import SCRIPTS, TORCHRUN, audit


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@pytest.fixture(scope="module")
def audited(tmp_path_factory, server):
    found = audit(
        tmp_path_factory.mktemp("saves"), TORCHRUN, SCRIPTS / "saves.py", str(server.getsockname()[1])
    )
    assert "the script" not in set(found.run.verdicts.impl)
    server.accept()[0].close()  # The script's own.
    return found


@pytest.fixture
def found(audited, server):
    yield audited
    now, before = (
        {file.name: file.read_bytes() for file in (audited.run.path.parent / "work" / name).iterdir()}
        for name in ("saved", "as-the-script-left-it")
    )
    assert (len(now), now) == (4, before)
    assert not select.select([server], [], [], 0)[0]


@pytest.fixture(scope="module")
def with_namespaces():
    launcher = Launcher(preload=PRELOAD)
    outside = Path("/proc/self/ns/mnt").readlink() if sys.platform == "linux" else pytest.skip("needs Linux")
    confined = launcher.replace(confinement=confinement.Confinement())
    if confined.run(1, lambda _: Path("/proc/self/ns/mnt").readlink(), distributed=False) == [outside]:
        pytest.skip("this system allows no namespaces")


class WithoutNamespaces(confinement.Confinement):
    def __reduce__(self):
        """Arrive in the node agent, which cannot import the tests, with a first step that does nothing."""
        steps = {
            "enter_namespaces": int,
            "join_namespaces": bool,
            "restrict": confinement.Confinement().restrict,
        }
        return SimpleNamespace, (), steps


@pytest.mark.usefixtures("with_namespaces")
def test_a_metric_that_saves_files_is_judged(found):
    assert (found.verdict("saves").status, found.verdict("saves").expected) == ("pass", 37)
    assert found.verdict("saves, and is not merged").cause == "not-merged"


@pytest.mark.usefixtures("with_namespaces")
@pytest.mark.parametrize(
    ("name", "why"),
    [("sends", "may not change files or use the network"), ("merges by files", "reads saved/part-")],
)
def test_a_metric_that_needs_the_world_outside_is_not_blamed(found, name, why):
    assert found.verdict(name).status == "skipped"
    assert why in found.verdict(name).reason


@pytest.mark.usefixtures("with_namespaces")
def test_verify_and_its_reproducer_are_confined(found, tmp_path):
    chosen = {"metrics": ["Saver", "Saver-2"], "scenarios": "even", "world_sizes": 2, "device": "cpu"}
    run = mb.verify(plugins=found.run.path / "recording", **chosen, out=tmp_path / "verify", quiet=True)
    assert dict(zip(run.verdicts.metric, run.verdicts.status, strict=True)) == {
        "Saver": "wrong",
        "Saver-2": "pass",
    }
    (reproducer,) = (run.path / "reproducers").glob("*.py")
    ended = subprocess.run([sys.executable, reproducer], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "rank 0: got " in ended.stdout, ended.stderr


def test_under_landlock_a_metric_that_saves_is_skipped_and_others_are_verified(found, tmp_path, monkeypatch):
    if not confinement._landlock_works() or not (found.run.path / "recording" / "metric-2.metric").exists():
        pytest.skip("this needs both Landlock and, to make the recording, namespaces")
    monkeypatch.setattr(Sources, "confinement", lambda _: WithoutNamespaces())
    chosen = {
        "metrics": ["Saver-2", "MulticlassAccuracy"],
        "scenarios": "even",
        "world_sizes": 2,
        "device": "cpu",
    }
    run = mb.verify(plugins=found.run.path / "recording", **chosen, out=tmp_path / "verify", quiet=True)
    saver, accuracy = sorted(run.records.verdicts, key=lambda one: one.metric, reverse=True)
    assert (saver.status, accuracy.status) == ("skipped", "pass")
    assert "may not change files" in saver.reason


@pytest.mark.usefixtures("with_namespaces")
def test_a_process_that_is_not_confined_runs_only_the_libraries_classes(found, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    load = partial(saved_parts, found.run.path / "recording")
    with pytest.raises(mb.Unsupported, match=r"metric holds __main__\.Saver, which might change files"):
        load(2)
    assert type(load(5)[0]).__name__ == "MulticlassAccuracy"


def saved_parts(recording, number):
    return saving.SavedMetric(*pickle.loads((recording / f"metric-{number}.metric").read_bytes())).parts()


def test_each_librarys_metrics_load_without_confinement_but_not_with_a_function_of_the_script():
    import ignite.metrics
    import torch
    import torcheval.metrics
    import torchmetrics

    def again(metric):
        return load_parts(MetricPickler(metric, lambda _: False, lambda _: None).pickled(), {})[0]

    for metric in (
        torchmetrics.MetricCollection([torchmetrics.MaxMetric(), torchmetrics.AUROC("binary", thresholds=5)]),
        ignite.metrics.Fbeta(1.0),
        ignite.metrics.Loss(torch.nn.CrossEntropyLoss()),
        torcheval.metrics.MulticlassAccuracy(),
        mb.module("accuracy", num_classes=4),
    ):
        assert type(again(metric)) is type(metric)
    for function in (lambda *_: 0.0, saved_parts, torch.save):
        with pytest.raises(mb.Unsupported, match="might change files"):
            again(ignite.metrics.Loss(function))
