"""Finds the known faults of the libraries' base classes that could explain a failure."""

from ..libraries import LIBRARIES, KnownFault
from .outcome import Outcome


def known_faults(outcome: Outcome, conditions: set[str], distributed: bool) -> list[KnownFault]:
    """List the faults that could explain a failure whose program holds these conditions."""
    stacks = "".join(rank.stack for rank in outcome.failure.ranks) if outcome.failure else ""
    stopped = outcome.status in ("hang", "crash")
    return [
        fault
        for library in LIBRARIES
        for fault in library.faults
        if fault.conditions & conditions and fault.distributed == distributed
        if (fault.apply or (stopped and fault.frame in stacks))
    ]
