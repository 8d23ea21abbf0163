"""Measures and fits text, so that a figure can be laid out before it is drawn."""

from collections.abc import Sequence
from functools import cache, lru_cache

from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.textpath import text_to_path

from ..escape import printable

# It ships with matplotlib, so figures come out the same on every machine.
FONT = "DejaVu Sans"
SIZE = 8.0
SMALL = 7.0

_LONGEST_LABEL = 44


def drawable(text: str) -> str:
    """A letter that the font lacks is spelled by its code: empty boxes would make names look alike."""
    known = _letters()
    return "".join(letter if ord(letter) in known else ascii(letter)[1:-1] for letter in printable(text))


@lru_cache(maxsize=4096)
def inches(text: str, size: float = SIZE) -> float:
    font = FontProperties(family=FONT, size=size)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]) / 72


def labels(texts: Sequence[str]) -> list[str]:
    """Very long names lose their middle, and are numbered if they would then read the same."""
    whole = [drawable(text) for text in texts]
    short = [_shortened(text) for text in whole]
    return [
        f"{text} ({number})" if text != full and short.count(text) > 1 else text
        for number, (text, full) in enumerate(zip(short, whole, strict=True), 1)
    ]


def wrapped(text: str, width: float, size: float) -> list[str]:
    lines: list[str] = []
    for word in map(_shortened, drawable(text).split()):
        if lines and inches(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _shortened(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


@cache
def _letters() -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties(family=FONT))).get_charmap())
