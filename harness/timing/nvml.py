"""Reads a GPU's clocks, throttling and processes through NVML, on a rank. It changes no setting."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from ..launch import Group, Rank
from ..launch.launcher import ranks_on_card
from ..store.timings import GpuState

T = TypeVar("T")

# NVML's other reasons for a low clock, such as an idle card or a clock that was set, disturb nothing.
_THROTTLING = {
    "its power limit": ("SwPowerCap", "HwPowerBrakeSlowdown"),
    "its temperature": ("SwThermalSlowdown", "HwThermalSlowdown"),
    "a hardware slowdown": ("HwSlowdown",),
}


@dataclass(frozen=True)
class Reading:
    """One card at one moment. What NVML does not tell is None."""

    card: int
    cards: int
    sm_mhz: int | None
    memory_mhz: int | None
    throttled_by: list[str] | None
    processes: int | None


def read(rank: Rank) -> Reading:
    card = rank.device.index

    def throttling(nvml: Any, handle: Any) -> list[str]:
        bits = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        return [
            cause
            for cause, names in _THROTTLING.items()
            if any(bits & getattr(nvml, f"nvmlClocksThrottleReason{name}") for name in names)
        ]

    return Reading(
        card,
        torch.cuda.device_count(),
        _ask(card, lambda nvml, handle: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)),
        _ask(card, lambda nvml, handle: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM)),
        _ask(card, throttling),
        _ask(card, lambda nvml, handle: len(nvml.nvmlDeviceGetComputeRunningProcesses(handle))),
    )


def is_exclusive(card: int) -> bool:
    """Tell whether the card is set to admit one process at a time."""
    mode = _ask(card, lambda nvml, one: nvml.nvmlDeviceGetComputeMode(one) != nvml.NVML_COMPUTEMODE_DEFAULT)
    return bool(mode)


class GpuLog:
    """Sums up, in the supervisor, the readings of one launch of a case."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._seen: dict[int, list[tuple[Reading, int | None]]] = {}

    def add(self, readings: Iterable[Reading]) -> None:
        for rank, one in enumerate(readings):
            # In a container NVML gives the host's process ids, so ours are counted and not recognised.
            ours = ranks_on_card(self._group, rank, one.card, one.cards)
            others = None if one.processes is None else max(0, one.processes - ours)
            self._seen.setdefault(rank, []).append((one, others))

    def states(self) -> list[GpuState]:
        return [
            GpuState(
                rank=rank,
                sm_mhz=_range(one.sm_mhz for one, _ in seen),
                memory_mhz=_range(one.memory_mhz for one, _ in seen),
                throttled_by=sorted({cause for one, _ in seen for cause in one.throttled_by or ()}),
                other_processes=max((others for _, others in seen if others is not None), default=None),
            )
            for rank, seen in self._seen.items()
        ]


def _range(values: Iterable[int | None]) -> tuple[int, int] | None:
    known = [value for value in values if value is not None]
    return (min(known), max(known)) if known else None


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

    pynvml.nvmlInit()
    # NVML numbers the cards differently from CUDA, and ignores CUDA_VISIBLE_DEVICES.
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(card).uuid}")
