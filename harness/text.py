"""Makes text that came from tested code safe to store and to show."""

import re
import unicodedata

# The Unicode categories of control, format and unassigned characters, surrogates and line separators.
_HIDDEN = {"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"}


def printable(text: str, *, lines: bool = False) -> str:
    """Replace what could steer a terminal, or is not allowed in XML, with Python's escape sequences.

    Line breaks become spaces unless `lines` is set.
    """
    if text.isprintable():
        return text
    parts = (part.expandtabs(4) for part in re.split(r"\r?\n", text))
    shown = (part if part.isprintable() else "".join(map(_visible, part)) for part in parts)
    return ("\n" if lines else " ").join(shown)


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with their escape sequences."""
    return text.encode(errors="backslashreplace").decode()


def _visible(character: str) -> str:
    return ascii(character)[1:-1] if unicodedata.category(character) in _HIDDEN else character
