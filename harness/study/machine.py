"""Describes the hardware and the installed versions. This initialises CUDA, so it runs in a rank."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..errors import UsageError
from ..launch.cgroups import memory_bytes, usable_cores
from ..store import Environment

_PACKAGES = ("metricbench", "torchmetrics", "pytorch-ignite", "torcheval", "numpy", "cuda-bindings")
_ADVICE = "Install a build of torch that suits the card and its driver, or pass --device cpu."
_AMD_DEVICE = Path("/dev/kfd")


def describe_machine(device: str) -> Environment:
    """Describe this machine. With the device `auto`, a GPU that does not work is an error, not a CPU run."""
    import torch

    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    gpus = [] if device == "cpu" else _usable_gpus(required=device == "cuda")
    if gpus:
        versions["hip" if torch.version.hip else "cuda"] = str(torch.version.hip or torch.version.cuda)
        if torch.distributed.is_nccl_available():
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return Environment(
        device="cuda" if gpus else "cpu",
        cpu=_cpu_name(),
        cores=usable_cores(),
        memory_bytes=memory_bytes(),
        gpus=gpus,
        system=platform.system(),
        machine=platform.machine(),
        versions=versions,
    )


def shareable_gpu_bytes() -> int:
    """Return the first card's free memory, or 0 if some card admits only one process."""
    import torch

    from ..timing.nvml import is_exclusive

    return 0 if any(map(is_exclusive, range(torch.cuda.device_count()))) else torch.cuda.mem_get_info(0)[0]


def _usable_gpus(*, required: bool) -> list[str]:
    import torch

    if not torch.cuda.is_available():
        seen = _nvidia_card() or _amd_card()
        if not seen and not required:
            return []
        built = "ROCm" if torch.version.hip else torch.version.cuda and "CUDA"
        cause = f"this {built} build finds no working driver or card" if built else "this is a CPU build"
        seen = seen or "the device is cuda"
        raise UsageError(f"{seen}, but torch {torch.__version__} cannot use a GPU: {cause}. {_ADVICE}")
    try:
        # A card that is too old or too new for this build is listed, and fails at its first kernel.
        torch.ones(2, device="cuda").sum().item()
        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"torch {torch.__version__} cannot run on the GPU: {cause}. {_ADVICE}") from None


def _nvidia_card() -> str | None:
    if _hidden("CUDA_VISIBLE_DEVICES"):
        return None
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    first = re.search(r"^GPU \d+: (.+?)(?: \(UUID.*)?$", listing, re.MULTILINE)
    return f"nvidia-smi lists {first[1]}" if first else None


def _amd_card() -> str | None:
    hidden = any(map(_hidden, ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")))
    return f"{_AMD_DEVICE} shows an AMD GPU" if _AMD_DEVICE.exists() and not hidden else None


def _hidden(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() in ("", "-1")


def _cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return named[1].strip()
    return platform.processor() or platform.machine()
