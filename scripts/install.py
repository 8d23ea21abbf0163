"""Installs metricbench for `make`, with a torch that the machine can run, and never in place of the user's.

It runs in the environment to install into while that is still empty, so it uses the standard library alone.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / ".ci/constraints.txt"
AMD_DEVICE = Path("/dev/kfd")
WHEELS = os.environ.get("TORCH_WHEELS", "https://download.pytorch.org/whl")
"""Where torch's builds other than the default one are."""
OLDEST_TORCH = (2, 6)


class Stop(Exception):
    """Nothing suitable can be installed. The message says what to do."""


class Build(NamedTuple):
    """A CUDA build of the pinned torch. Compute capabilities are written as in sm_75."""

    tag: str
    """The name of its index, which is also its version's suffix. The default build has none."""
    driver: int
    capabilities: range


BUILDS = (Build("", 580, range(75, 1000)), Build("cu126", 525, range(50, 91)))


def choose_build() -> Build | None:
    """Return the build that the driver and all cards can run, or None if there is no card."""
    drivers = _query("driver_version")
    if not drivers:
        if AMD_DEVICE.exists() and not _hidden("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
            raise Stop(
                f"{AMD_DEVICE} shows an AMD GPU, on which metricbench is untried. To try it:\n"
                f"{_own_environment('torch', 'rocm7.2')}\nTo use the CPU: CUDA_VISIBLE_DEVICES= make bench"
            )
        return None
    driver = int(drivers[0].partition(".")[0])
    cards = [round(10 * float(one)) for one in _query("compute_cap")]
    for build in BUILDS:
        if cards and driver >= build.driver and all(card in build.capabilities for card in cards):
            return build
    found = f"driver {drivers[0]}" + "".join(f", sm_{card}" for card in sorted(set(cards)))
    update = "Update the driver to {} or later, or use an older torch:\n{}"
    if cards and min(cards) >= 75 and driver >= 570:
        way = update.format(580, _own_environment("torch==2.11.0", "cu128"))
    elif driver < 525:
        way = update.format(525, _own_environment("torch==2.7.1", "cu118"))
    else:
        way = "Leave out the oldest cards, as in: CUDA_VISIBLE_DEVICES=0 make bench"
    raise Stop(f"no build of torch {_pinned_torch()} runs on {found}. {way}")


def install(extras: list[str], *, pinned: bool) -> None:
    """`pinned` means that the environment is make's own. Any other keeps the torch that it has."""
    if pinned or not util.find_spec("torch"):
        _install_torch(choose_build())
    version = _installed_torch()
    if version is None:
        raise Stop(f"{sys.executable} imports a torch that pip does not know of, and pip would add another")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise Stop(
            f"{sys.executable} has torch {version}, and 2.6 is the oldest that works. Run plain `make`"
        )
    # A GPU build brings its own NVRTC, and the extra's version could conflict with it.
    if "nvrtc" in extras and _is_gpu_build():
        extras = [extra for extra in extras if extra != "nvrtc"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as kept:
        print(f"torch=={version}", file=kept, flush=True)
        pins = ["-c", str(PINS)] if pinned else []
        _pip("install", "-c", kept.name, *pins, "-e", f"{ROOT}[{','.join(extras)}]")


def _install_torch(build: Build | None) -> None:
    tag, installed = build.tag if build else "", _installed_torch()
    if build and installed and installed.partition("+")[2] != tag:
        _pip("uninstall", "--yes", "torch")  # To pip, any build of the right version would do.
    index = ["--index-url", f"{WHEELS}/{tag}"] if tag else []
    _pip("install", f"torch=={_pinned_torch()}", *index)


def _query(field: str) -> list[str]:
    """Ask nvidia-smi for a field of each card that CUDA may use. It gives nothing where it fails."""
    if _hidden() or not shutil.which("nvidia-smi"):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    only = [f"--id={visible}"] if re.fullmatch(r"(\d+|GPU-[\w-]{36})(,(\d+|GPU-[\w-]{36}))*", visible) else []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *only]
    answer = subprocess.run(command, capture_output=True, text=True)
    return re.findall(r"^\d[\d.]*", answer.stdout, re.MULTILINE) if answer.returncode == 0 else []


def _hidden(*variables: str) -> bool:
    return any(os.environ.get(one, "0").strip() in ("", "-1") for one in ("CUDA_VISIBLE_DEVICES", *variables))


def _own_environment(requirement: str, tag: str) -> str:
    return (
        f"  python3 -m venv ../env && ../env/bin/pip install {requirement} --index-url {WHEELS}/{tag}\n"
        "  make bench PYTHON=../env/bin/python"
    )


def _pinned_torch() -> str:
    return PINS.read_text().partition("\ntorch==")[2].split()[0]


def _installed_torch() -> str | None:
    return next((one.version for one in metadata.distributions(name="torch")), None)


def _is_gpu_build() -> bool:
    code = "import torch; print(bool(torch.version.cuda or torch.version.hip))"
    return subprocess.check_output([sys.executable, "-c", code], text=True).endswith("True\n")


def _pip(command: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments], check=True)


def _stamp() -> str:
    """Name the build, so that `make` installs again when the driver or the cards have changed."""
    try:
        build = choose_build()
    except Stop:
        return "-none"
    return f"-{build.tag or 'cuda'}" if build else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", help="the extras of pyproject.toml to install")
    parser.add_argument("--pinned", action="store_true", help="install the versions of .ci/constraints.txt")
    parser.add_argument("--stamp", action="store_true", help="only print a suffix for the chosen build")
    arguments = parser.parse_args()
    try:
        if arguments.stamp:
            print(_stamp())
        else:
            install(arguments.extras, pinned=arguments.pinned)
    except Stop as reason:
        sys.exit(f"Nothing was installed: {reason}")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
