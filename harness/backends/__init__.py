"""Holds all that differs between kinds of device, so that no other code has to ask which one it is on.

    backend = backend_for(rank.device)
    backend.synchronize(rank.device)

back end   An object that says how ranks join, where tensors live, how to wait for the device and whether a
           rank is waiting. `Backend` is the interface; `cpu` and `cuda` each hold one.
transport  The library that carries a group's collectives: gloo or NCCL.
peers      A rank's connection to the other ranks, for the harness's own barriers and messages.

`process_group` joins ranks through torch.distributed, and `waits` finds its collectives in a stack. With CUDA
go `nvml`, which reads a card's state, and two models for machines without a card: `fake_cuda` and
`nccl_rules`. Only `process_group` and those models import torch as they load.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .backend import Backend
from .cpu import Cpu
from .cuda import Cuda

if TYPE_CHECKING:
    import torch

CPU, CUDA = Cpu(), Cuda()

BACKENDS: dict[str, Backend] = {one.device: one for one in (CPU, CUDA)}
DEVICES = tuple(BACKENDS)


def backend_for(device: torch.device | str) -> Backend:
    """Return the back end of a device, or of a name in `DEVICES`."""
    return BACKENDS[device if isinstance(device, str) else device.type]


def choose_backend(device: str) -> Backend:
    """Return the named back end. For `auto`, that is an accelerator's if this machine has one."""
    if device != "auto":
        return BACKENDS[device]
    return next((one for one in BACKENDS.values() if not one.on_host and one.is_present()), CPU)


def backend_in_use() -> Backend:
    """Return the back end of the accelerator that this process has initialised, or else the CPU's."""
    return next((one for one in BACKENDS.values() if one.is_initialized()), CPU)


__all__ = ["BACKENDS", "CPU", "CUDA", "DEVICES", "Backend", "backend_for", "backend_in_use", "choose_backend"]
