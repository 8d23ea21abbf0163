"""Holds all that differs between kinds of device, so that no other code has to ask which one it is on.

    backend = backend_for(rank.device)
    backend.synchronize(rank.device)

back end   An object that says how ranks join, where tensors live, how to wait for the device and whether a
           rank is waiting. `Backend` is the interface; `cpu`, `cuda`, `xla` and `horovod` each hold one.
framework  What a back end's ranks merge through, and so what `--backend` names and a run records: torch
           (torch.distributed), or another that is never chosen unless it, or its device, is asked for.
transport  The library that carries a group's collectives: gloo, NCCL or Horovod.
peers      A rank's connection to the other ranks, for the harness's own barriers and messages.

`process_group` joins ranks through torch.distributed, and `waits` finds its collectives in a stack. With CUDA
go `nvml`, which reads a card's state, and two models for machines without a card: `fake_cuda` and
`nccl_rules`. `xla_ranks` starts XLA's runtime in a rank. Only it, `process_group` and those models import
torch as they load.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import UsageError
from .backend import Backend
from .cpu import Cpu
from .cuda import Cuda
from .horovod import Horovod
from .xla import Xla

if TYPE_CHECKING:
    import torch

CPU, CUDA = Cpu(), Cuda()

BACKENDS: dict[str, Backend] = {one.device: one for one in (CPU, CUDA, Xla())}
"""The usual back end of each device."""
ALL_BACKENDS: tuple[Backend, ...] = (*BACKENDS.values(), Horovod())
DEVICES = tuple(BACKENDS)
FRAMEWORKS = tuple(dict.fromkeys(one.framework for one in ALL_BACKENDS))
_BY_BOTH = {(one.device, one.framework): one for one in ALL_BACKENDS}


def backend_for(device: torch.device | str, framework: str = "auto") -> Backend:
    """Return the framework's back end for a device, or for a name in `DEVICES`; or else the usual one."""
    kind = device if isinstance(device, str) else device.type
    return _BY_BOTH.get((kind, framework)) or BACKENDS[kind]


def choose_backend(device: str, framework: str = "auto") -> Backend:
    """Return the back end that `--device` and `--backend` ask for. `auto` takes a GPU if there is one."""
    if device != "auto" and framework == "auto":
        return BACKENDS[device]
    framework = CPU.framework if framework == "auto" else framework
    offered = {one.device: one for one in ALL_BACKENDS if one.framework == framework}
    if device == "auto":
        present = (one for one in offered.values() if not one.on_host and one.is_present())
        return next(present, next(iter(offered.values())))
    if device not in offered:
        raise UsageError(
            f"--backend {framework} works only with --device {' or '.join(offered)}, but the device is "
            f"{device}. Leave out --device or --backend."
        )
    return offered[device]


def backend_of_job(device: torch.device) -> Backend:
    """Return the back end of the job that this process has joined, as seen from a tensor on `device`."""
    usual = BACKENDS.get(device.type, CUDA)  # An accelerator without one, such as Apple's, counts as a GPU.
    others = [one for one in ALL_BACKENDS if one not in BACKENDS.values()]
    return next((one for one in (usual, *others) if one.place()), usual)


class Refusal(NamedTuple):
    reason: str
    advice: str


def refusal(devices: Sequence[str]) -> Refusal:
    """Say why an implementation for these devices is skipped on another, and how to get it to run."""
    if CPU.device in devices and len(devices) > 1:
        return Refusal(
            f"is registered only for the devices {' and '.join(devices)}",
            "To run it here, add this device to the devices= argument of its @mb.implementation.",
        )
    needed = CUDA if CUDA.device in devices else BACKENDS[devices[0]]
    return Refusal(needed.requirement, needed.advice)


def backend_in_use() -> Backend:
    """Return the back end of the accelerator that this process has initialised, or else the CPU's."""
    return next((one for one in BACKENDS.values() if one.is_initialized()), CPU)


__all__ = [
    "BACKENDS",
    "CPU",
    "CUDA",
    "DEVICES",
    "FRAMEWORKS",
    "Backend",
    "backend_for",
    "backend_in_use",
    "backend_of_job",
    "choose_backend",
    "refusal",
]
