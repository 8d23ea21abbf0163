"""Describes the hardware and the installed versions. This initialises CUDA, so it runs in a rank."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..errors import UsageError
from ..launch.linux import memory_bytes
from ..store import Environment

_PACKAGES = ("metricbench", "torchmetrics", "pytorch-ignite", "torcheval", "numpy", "cuda-bindings")
_ADVICE = "Install a CUDA build of torch that suits the driver, or pass --device cpu."


def describe_machine(device: str) -> Environment:
    """Describe this machine. With the device `auto`, a GPU that does not work is an error, not a CPU run."""
    import torch

    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    gpus = [] if device == "cpu" else _usable_gpus(required=device == "cuda")
    if gpus:
        versions["cuda"] = str(torch.version.cuda)
        if torch.distributed.is_nccl_available():
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return Environment(
        device="cuda" if gpus else "cpu",
        cpu=_cpu_name(),
        cores=_usable_cores(),
        memory_bytes=memory_bytes(),
        gpus=gpus,
        system=platform.system(),
        machine=platform.machine(),
        versions=versions,
    )


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def _usable_gpus(*, required: bool) -> list[str]:
    import torch

    if not torch.cuda.is_available():
        listed = _listed_gpus()
        if not listed and not required:
            return []
        cause = "this is a CPU build" if torch.version.cuda is None else "it finds no working driver or card"
        seen = f"nvidia-smi lists {listed[0]}" if listed else "the device is cuda"
        raise UsageError(f"{seen}, but torch {torch.__version__} cannot use a GPU: {cause}. {_ADVICE}")
    try:
        # A card that is too old or too new for this build is listed, and fails at its first kernel.
        torch.ones(2, device="cuda").sum().item()
        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"torch {torch.__version__} cannot run on the GPU: {cause}. {_ADVICE}") from None


def _listed_gpus() -> list[str]:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return []
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return re.findall(r"^GPU \d+: (.+?)(?: \(UUID.*)?$", listing, re.MULTILINE)


def _cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return named[1].strip()
    return platform.processor() or platform.machine()
