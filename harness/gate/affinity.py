"""Pins the ranks of both sides to the same cores.

The scheduler would keep each side on a core of its own for a whole launch, and the cores of a shared machine
differ in speed.
"""

import os
from contextlib import suppress

import psutil

from ..launch import Rank
from ..store import Case
from ..workloads.specs import SPECS


def cores_for(case: Case, launch: int) -> list[set[int]]:
    """Choose each rank's cores. One that may start threads or workers gets all, since they inherit them."""
    if not hasattr(os, "sched_getaffinity"):
        return []
    cores = sorted(os.sched_getaffinity(0))
    alone = case.device == "cpu" and case.threads == 1 and case.workload in SPECS and not case.loader
    if not alone or case.world_size > len(cores):
        return [set(cores)] * case.world_size
    return [{cores[(launch + rank) % len(cores)]} for rank in range(case.world_size)]


def pin_to_cores(rank: Rank, cores: list[set[int]]) -> None:
    """Pin every thread, gloo's too, since waking a thread on another core takes an unsteady time."""
    for thread in psutil.Process().threads() if cores else ():
        with suppress(OSError):  # Some containers forbid it, which only costs precision.
            os.sched_setaffinity(thread.id, cores[rank.index])
