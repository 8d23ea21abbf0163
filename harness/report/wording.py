"""The phrases that all outputs share."""

from collections.abc import Iterable
from typing import Any

ONE_PROCESS = (
    "A metric that has no reference is compared with its own value in one process. That shows "
    "consistency, but not that its formula is right."
)
NO_VALUE_COMPARED = (
    "No value could be compared, since each one changes from run to run or is neither numbers nor text."
)
COMMAND_FOLLOWS = "\n$ "
"""Comes before a command that ends a note. A terminal shows that unwrapped, so that it can be copied."""


def listed(names: Iterable[str], most: int | None = None, *, conjunction: str = "and") -> str:
    """Join the distinct names as `a, b and c`, or with `most=2` as `a, b and 5 more`."""
    items = list(dict.fromkeys(names))
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def as_sentences(*clauses: str) -> str:
    """Give each clause a capital letter and a full stop, and join them. Empty ones are left out."""
    return " ".join(f"{one[0].upper()}{one[1:].removesuffix('.')}." for one in clauses if one)


def ranks(world_sizes: Iterable[int]) -> str:
    """Format world sizes as `1 rank` or `2 and 3 ranks`."""
    sizes = sorted(set(world_sizes))
    return f"{listed(map(str, sizes))} {'rank' if sizes == [1] else 'ranks'}"


def format_value(value: Any) -> str:
    """Format a stored value with enough digits to show an error at the tolerance."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
