"""Reads a GPU's clocks, throttling and other users through NVML, on a rank. It changes no setting."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# NVML's other reasons for a low clock, such as an idle card or a clock that was set, disturb nothing.
_THROTTLING = {
    "its power limit": ("SwPowerCap", "HwPowerBrakeSlowdown"),
    "its temperature": ("SwThermalSlowdown", "HwThermalSlowdown"),
    "a hardware slowdown": ("HwSlowdown",),
}
_CONTEXT_BYTES = 128 << 20
"""The memory that no listed process holds must exceed this to be taken for a hidden process's context."""
_SETTLING_POLLS, _POLL_SECONDS = 25, 0.1
"""NVML's utilisation is that of its last period, of up to a second. After two, it holds no work of ours."""


@dataclass(frozen=True)
class Reading:
    """One card at one moment. What NVML does not tell is None."""

    card: int
    cards: int
    sm_mhz: int | None
    memory_mhz: int | None
    throttled_by: list[str] | None
    processes: int | None
    """The processes that the driver lists, ours among them."""
    hidden_process: bool | None
    """Whether an unlisted process uses the card. In a container, the driver may hide those of the others."""


def read(card: int, cards: int, *, at_rest: bool) -> Reading:
    """Read a card. If its memory cannot show a hidden process, its utilisation can, but only `at_rest`."""
    hidden = _ask(card, _has_unlisted_memory)
    if hidden is None and at_rest:
        hidden = _ask(card, _stays_busy) or None  # A process that rests now may work during the rounds.
    return Reading(
        card,
        cards,
        _ask(card, lambda nvml, handle: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)),
        _ask(card, lambda nvml, handle: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM)),
        _ask(card, _throttling),
        _ask(card, lambda nvml, handle: len(nvml.nvmlDeviceGetComputeRunningProcesses(handle))),
        hidden,
    )


def is_exclusive(card: int) -> bool:
    """Tell whether the card is set to admit one process at a time."""
    mode = _ask(card, lambda nvml, one: nvml.nvmlDeviceGetComputeMode(one) != nvml.NVML_COMPUTEMODE_DEFAULT)
    return bool(mode)


def _throttling(nvml: Any, handle: Any) -> list[str]:
    bits = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    return [
        cause
        for cause, names in _THROTTLING.items()
        if any(bits & getattr(nvml, f"nvmlClocksThrottleReason{name}") for name in names)
    ]


def _has_unlisted_memory(nvml: Any, handle: Any) -> bool | None:
    """Compare the memory in use with that of the listed processes, if the driver lists even this one's."""
    computing = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
    listed = [*computing, *nvml.nvmlDeviceGetGraphicsRunningProcesses(handle)]
    sizes = [
        size for _, size in {(one.pid, one.usedGpuMemory) for one in listed}
    ]  # One may be on both lists.
    if not computing or not all(sizes):
        return None
    # Only the second version of this answer leaves out the memory that the driver reserves for itself.
    return bool(nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2).used - sum(sizes) > _CONTEXT_BYTES)


def _stays_busy(nvml: Any, handle: Any) -> bool:
    for _ in range(_SETTLING_POLLS):
        if not nvml.nvmlDeviceGetUtilizationRates(handle).gpu:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _ask(card: int, question: Callable[[Any, Any], T]) -> T | None:
    """Return None if the package or the library is missing, or the card does not answer this question."""
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            return question(pynvml, _handle(card))
    return None


@cache
def _handle(card: int) -> Any:
    import pynvml
    import torch

    pynvml.nvmlInit()
    # NVML numbers the cards differently from CUDA, and ignores CUDA_VISIBLE_DEVICES.
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(card).uuid}")
