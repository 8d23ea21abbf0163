import os
from pathlib import Path

import pytest
import torch

from metricbench import UsageError
from metricbench.config import Overrides, read
from metricbench.study.setup import discover

REGISTERS = 'import metricbench as mb\nmb.implementation("{metric}", name="{name}")(lambda ctx: None)\n'

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def stock(*plugins, device="cpu"):
    return discover(read(None, Overrides(plugins=plugins, device=device)))[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef broken(:\n", "mine.py: line 2: SyntaxError"),
        (
            "\n\nimport no_such_module\n",
            "mine.py: line 3: ModuleNotFoundError: No module named 'no_such_module'",
        ),
        ("raise SystemExit(0)\n", "mine.py: line 1: SystemExit"),
        ("import os\nos.abort()\n", "mine.py: cannot be loaded: rank 0 died of SIGABRT"),
        (REGISTERS.format(metric="acuracy", name="mine"), 'Did you mean "accuracy"?'),
        (REGISTERS.format(metric="mse", name="x") * 2, 'line 4: mse already has an implementation "x"'),
    ],
)
def test_a_broken_plug_in_is_bad_input(source, message):
    Path("mine.py").write_text(source)
    with pytest.raises(UsageError) as caught:
        stock("mine.py")
    assert message in str(caught.value)


def test_a_missing_plug_in_is_bad_input():
    with pytest.raises(UsageError, match=r"absent\.py: no such plug-in file"):
        stock("absent.py")


def test_a_plug_in_may_import_its_neighbours_and_be_named_like_a_library():
    Path("lib").mkdir()
    Path("lib/neighbour.py").write_text(REGISTERS.format(metric="mse", name="next-door"))
    Path("lib/torch.py").write_text("import neighbour, torch\ntorch.ones(1)")
    found = stock("lib/torch.py", "lib/neighbour.py")
    assert [offer.name for offer in found.implementations if not offer.shipped] == ["next-door"]
    assert {"neighbour.py", "torch.py"} <= {Path(file).name for file in found.sources}


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):

    if torch.cuda.device_count():
        pytest.skip("torch can use this machine's GPU")
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'GPU 0: Some Card (UUID: GPU-1)'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.usefixtures("unusable_gpu")
def test_a_gpu_that_torch_cannot_use_stops_the_run_unless_it_is_not_wanted(monkeypatch):
    with pytest.raises(UsageError, match=r"nvidia-smi lists Some Card, but torch .* --device cpu"):
        stock(device="auto")
    assert stock(device="cpu").environment.device == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert stock(device="auto").environment.device == "cpu"
    with pytest.raises(UsageError, match="the device is cuda, but torch"):
        stock(device="cuda")
