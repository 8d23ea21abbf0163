"""Describes the hardware and the installed versions. This initialises the device, so it runs in a rank."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..backends import choose_backend
from ..launch.resources import memory_bytes, usable_cores
from ..libraries import LIBRARIES
from ..store import Environment

_PACKAGES = (
    "metricbench",
    *(one.distribution for one in LIBRARIES if one.distribution),
    "numpy",
    "cuda-bindings",
)


def describe_machine(device: str, framework: str = "auto") -> Environment:
    """Describe this machine. With the device `auto`, a GPU that does not work is an error, not a CPU run."""
    import torch

    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    backend = choose_backend(device, framework)
    hardware = backend.describe()
    return Environment(
        device=backend.device,
        backend=backend.framework,
        cpu=_cpu_name(),
        cores=usable_cores(),
        memory_bytes=memory_bytes(),
        gpus=hardware.gpus,
        system=platform.system(),
        machine=platform.machine(),
        versions=versions | hardware.versions,
    )


def _cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return named[1].strip()
    return platform.processor() or platform.machine()
