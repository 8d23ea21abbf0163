"""The phrases that `check`, `compare` and `history` share for what a check is about, and what it measured."""

from ..analysis.estimates import Estimate
from .tables.model import ratio_cell

_WORLD_SIZE = ", world size "


def scenario_place(scenario: str, world_size: int) -> str:
    """Return the `where` of a scenario's check. That of any other check is the id of a timed case."""
    return f"{scenario}{_WORLD_SIZE}{world_size}"


def place(where: str) -> str:
    """Put a check's `where` into words, as `the scenario "even" at 2 ranks`."""
    scenario, found, size = where.rpartition(_WORLD_SIZE)
    if not found:
        return f"the case {where}"
    return f'the scenario "{scenario}" at {size} {"rank" if size == "1" else "ranks"}'


def subject(contender: str, metric: str) -> str:
    return f"{contender} ({metric})"


def takes(call: str, ratio: Estimate) -> str:
    """Begin a sentence such as `update() takes 1.21× [1.07, 1.36] as long`."""
    return f"{call}() takes {ratio_cell(ratio).text} as long"
