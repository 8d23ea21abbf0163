"""The error for bad input, and the wording that such errors share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """Bad usage or input. The message names the place, the cause and the way out; commands exit with 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Write the advice for an unknown name: the nearest known name, or else all of them."""
    names = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{names[nearest[0]]}"?'
    return f"Choose from: {', '.join(sorted(names.values()))}." if names else "There are none."
