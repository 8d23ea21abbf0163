"""Choosing a back end, and keeping the runs of two apart. None of this needs XLA or Horovod."""

import json
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import metricbench as mb
from metricbench.backends import choose_backend
from metricbench.config import Overrides, read
from metricbench.plugins.adapters import adapt
from metricbench.plugins.building import build
from metricbench.plugins.registry import find_implementation
from tests.program import metricbench

STORED = Path(__file__).parents[1] / "fixtures/format-2"


def test_the_flag_wins_over_the_config_and_a_wrong_name_is_refused(tmp_path):
    (config := tmp_path / "mine.toml").write_text('backend = "Horovod"')
    assert read(config).config.backend == "horovod"
    assert read(config, Overrides(backend="torch")).config.backend == "torch"
    with pytest.raises(mb.UsageError, match=r"--backend.*horovod"):
        read(None, Overrides(backend="mpi"))


def test_horovod_is_chosen_only_by_name_and_only_for_the_cpu():
    assert choose_backend("cpu").framework == choose_backend("auto").framework == "torch"
    assert (choose_backend("auto", "horovod").framework, choose_backend("auto", "horovod").device) == (
        "horovod",
        "cpu",
    )
    with pytest.raises(mb.UsageError, match="horovod works only with --device cpu, but the device is cuda"):
        choose_backend("cuda", "horovod")


@pytest.mark.skipif(bool(find_spec("horovod")), reason="Horovod is installed")
def test_a_missing_package_is_bad_input_and_the_error_says_how_to_install_it(in_tmp_path, capsys):
    assert metricbench("verify", "--backend", "horovod") == 2
    assert "python scripts/install_horovod.py" in capsys.readouterr().err
    assert not list(in_tmp_path.iterdir())


def test_a_library_that_cannot_run_on_a_back_end_says_why():
    made = {"mean": pytest.importorskip("torcheval.metrics").Mean()}
    with pytest.raises(mb.Unsupported, match=r"torcheval .* only through torch\.distributed"):
        adapt(made, mb.Context(device=torch.device("cpu"), backend="horovod"))


@pytest.mark.parametrize("names", [("wer", "jiwer"), ("ssim", "pytorch-msssim")])
def test_no_adapter_that_calls_torch_distributed_itself_is_run_under_horovod(names):
    entry, params = find_implementation(*names), {"data_range": 1.0}
    ctx = mb.Context(device=torch.device("cpu"), params=params)
    assert hasattr(build(entry, ctx), "compute")
    with pytest.raises(mb.Unsupported, match=rf"{entry.name} .* only through torch\.distributed"):
        build(entry, replace(ctx, backend="horovod"))


def test_an_implementation_is_skipped_on_a_back_end_that_it_does_not_claim():
    with pytest.raises(mb.Unsupported, match="runs only with --backend horovod"):
        mb.create("mse", "torchmetrics-horovod")
    with pytest.raises(mb.UsageError, match="backends must be among torch"):
        mb.implementation("mse", name="mine", backends="mpi")


@pytest.mark.parametrize("command", [["compare"], ["report"], ["report", "--table", "verdicts"]])
def test_runs_of_two_back_ends_never_mix(tmp_path, capsys, command):
    assert mb.load(STORED).manifest.environment.backend == "torch"
    other = shutil.copytree(STORED, tmp_path / "other")
    manifest = json.loads((other / "run.json").read_text())
    manifest["environment"]["backend"] = "horovod"
    (other / "run.json").write_text(json.dumps(manifest))
    assert metricbench(*command, str(STORED), str(other), "--out", str(tmp_path / "out")) == 2
    assert f"ran on torch and {other} ran on horovod" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
