"""scripts/install.py, with stand-ins for nvidia-smi, pip and torch that download nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import install

ROOT = Path(__file__).parents[2]
NVIDIA_SMI = """#!/bin/sh
case "$1" in
  *driver_version) echo "$DRIVER" ;;
  *) [ -n "$CARDS" ] || exit 2; [ "$3" = --id=0 ] && CARDS=${CARDS%% *}; printf '%s\\n' $CARDS ;;
esac
"""
PIP = """
import json, pathlib, sys
words = sys.argv[1:]
kept = [pathlib.Path(words[at + 1]).read_text() for at, word in enumerate(words) if word == "-c"]
with open("pip.jsonl", "a") as log:
    print(json.dumps({"words": words, "constraints": kept}), file=log)
if "torch==2.13.0" in words:
    pathlib.Path("torch-0.dist-info").mkdir(exist_ok=True)
    pathlib.Path("torch-0.dist-info/METADATA").write_text("Name: torch\\nVersion: 2.13.0")
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "pip.py").write_text(PIP)
    (tmp_path / "pip.jsonl").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(install, "AMD_DEVICE", tmp_path / "kfd")

    def having(driver="", cards="", torch=None, cuda=None):
        monkeypatch.setenv("DRIVER", driver)
        monkeypatch.setenv("CARDS", cards)
        if torch:
            (tmp_path / "torch.py").write_text(f"class version: cuda, hip = {cuda!r}, None")
            (tmp_path / "torch-0.dist-info").mkdir()
            (tmp_path / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {torch}")

    return having


@pytest.fixture
def run(tmp_path):
    """Runs the script beside the stand-ins alone. Returns its errors and pip's calls."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)

    def script(*words):
        command = [tmp_path / "env/bin/python", ROOT / "scripts/install.py", *words]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert bool(ended.returncode) == bool(ended.stderr), ended.stderr
        return ended.stderr, [json.loads(line) for line in (tmp_path / "pip.jsonl").read_text().splitlines()]

    return script


@pytest.mark.parametrize(
    ("driver", "cards", "tag"),
    [
        ("580.65.06", "9.0 9.0", ""),
        ("590.44", "12.0", ""),
        ("580.65.06", "7.0", "cu126"),
        ("580.65.06", "8.0 6.1", "cu126"),
        ("535.183.01", "8.0", "cu126"),
    ],
)
def test_the_build_suits_the_driver_and_every_card(machine, run, driver, cards, tag):
    machine(driver, cards)
    errors, (torch, rest) = run("--pinned", "torcheval")
    assert not errors
    assert torch["words"][2:] == ["torch==2.13.0", *["--index-url", f"{install.WHEELS}/{tag}"] * bool(tag)]
    assert rest["constraints"] == ["torch==2.13.0\n", install.PINS.read_text()]


@pytest.mark.parametrize(
    ("driver", "cards", "command"),
    [
        ("570.86", "10.0", "pip install torch==2.11.0 --index-url"),
        ("470.82", "", "pip install torch==2.7.1 --index-url"),
        ("580.65", "12.0 6.1", "CUDA_VISIBLE_DEVICES=0 make bench"),
    ],
)
def test_where_no_build_suits_nothing_is_downloaded(machine, run, driver, cards, command):
    machine(driver, cards)
    errors, calls = run("--pinned", "torcheval")
    assert (command in errors, f"driver {driver}" in errors, calls) == (True, True, [])


def test_cards_that_are_left_out_do_not_count(machine, monkeypatch):
    machine("580.65", "12.0 6.1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert install.choose_build().tag == ""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert install.choose_build() is None


def test_an_amd_card_is_not_passed_over(machine, monkeypatch):
    machine()
    assert install.choose_build() is None
    install.AMD_DEVICE.touch()
    with pytest.raises(install.Stop, match=r"AMD GPU(.|\n)*rocm"):
        install.choose_build()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert install.choose_build() is None


def test_the_wrong_build_in_our_own_environment_is_replaced(machine, run):
    machine("580.65", "12.0", torch="2.13.0+cu126", cuda="12.6")
    assert [call["words"][0] for call in run("--pinned")[1]] == ["uninstall", "install", "install"]


def test_make_installs_again_when_the_cards_change(machine):
    def stamp():
        recipe = subprocess.check_output(["make", "-nB", "bench"], cwd=ROOT, text=True, env=environment())
        return recipe.partition("touch ")[2].split()[0]

    def environment():
        return {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}

    machine("580.65", "9.0")
    assert stamp() == ".venv/ready-cuda"
    machine("580.65", "7.0")
    assert stamp() == ".venv/ready-cu126"


@pytest.mark.parametrize(
    ("version", "cuda", "extras"), [("2.8.0+cu128", "12.8", "[dev]"), ("2.6.0", None, "[nvrtc,dev]")]
)
def test_a_users_torch_is_held_at_its_version(machine, run, version, cuda, extras):
    machine("580.65", "9.0", torch=version, cuda=cuda)
    _, [call] = run("nvrtc", "dev")
    assert (call["constraints"], call["words"][-1]) == ([f"torch=={version}\n"], f"{ROOT}{extras}")


def test_a_users_torch_that_is_too_old_or_unknown_to_pip_is_left_alone(machine, run, tmp_path):
    machine(torch="2.5.1")
    errors, calls = run("dev")
    assert ("has torch 2.5.1" in errors, calls) == (True, [])
    (tmp_path / "torch-0.dist-info").rename(tmp_path / "gone")
    errors, calls = run("dev")
    assert ("pip does not know" in errors, calls) == (True, [])
