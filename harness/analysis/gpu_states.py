"""Decides from NVML's readings whether a GPU disturbed the timing of a case."""

from collections.abc import Iterator, Sequence

from ..store.timings import GpuState
from .grouping import group_by

_STEADY_CLOCK = 1.1
"""A clock is steady if its highest reading is within this multiple of its lowest."""


def disturbances(states: Sequence[GpuState]) -> Iterator[str]:
    """Yield the start of a sentence for each disturbance in the states of all launches of one case."""
    if any(state.other_processes for state in states):
        yield "Another process was on the GPU, so these times may include its work"
    for cause in sorted({cause for state in states for cause in state.throttled_by}):
        yield f"The GPU was throttled by {cause}, so these times may not repeat"
    for of_rank in group_by(states, lambda state: state.rank).values():
        for name, ranges in (("clock", "sm_mhz"), ("memory clock", "memory_mhz")):
            clocks = [clock for state in of_rank for clock in getattr(state, ranges) or ()]
            if clocks and max(clocks) > _STEADY_CLOCK * min(clocks):
                yield f"The GPU's {name} moved by more than a tenth, so these times may not repeat"
    if any(state.sm_mhz is None or state.other_processes is None for state in states):
        yield "NVML did not tell the GPU's clocks or processes, so a disturbance would have gone unseen"
