"""Measure and fit text, so that a figure can be laid out before it is drawn."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from ..escape import printable

# This font ships with matplotlib, so figures come out the same on every machine.
FONT = "DejaVu Sans"
SIZE = 8.0
SMALL = 7.0
SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"

_LONGEST_LABEL = 44
_LATIN = frozenset([*map(chr, range(32, 256)), *"†‡…–", *SUPERSCRIPTS])


def _drawable(text: str) -> str:
    """Replace letters that the font lacks with their codes, since empty boxes make names look alike."""
    known = _letters()
    return "".join(letter if ord(letter) in known else ascii(letter)[1:-1] for letter in printable(text))


@lru_cache(maxsize=4096)
def inches(text: str, size: float = SIZE) -> float:
    font = FontProperties(family=FONT, size=size)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]) / 72


def labels(texts: Sequence[str]) -> list[str]:
    """Cut the middle out of very long names, and number those that would then read the same."""
    whole = [_drawable(text) for text in texts]
    short = [_shortened(text) for text in whole]
    return [
        f"{text} ({number})" if text != full and short.count(text) > 1 else text
        for number, (text, full) in enumerate(zip(short, whole, strict=True), 1)
    ]


def halves(text: str) -> list[str]:
    """Split text in two at the comma that makes the lines most even, unless it is short or has none."""
    parts = [_shortened(part) for part in _drawable(text).split(", ")]
    if len(parts) < 2 or len(text) < 18:
        return [", ".join(parts)]
    pairs = ([", ".join(parts[:cut]) + ",", ", ".join(parts[cut:])] for cut in range(1, len(parts)))
    return min(pairs, key=lambda pair: max(map(len, pair)))


def wrapped(text: str, width: float, size: float) -> list[str]:
    """Wrap text between sentences or before a bracket where the parts fit, and else between words."""
    lines: list[str] = []
    for clause in re.split(r"(?<=\.) | (?=\()", " ".join(map(_shortened, _drawable(text).split()))):
        for part in [clause] if inches(clause, size) <= width else clause.split():
            if lines and inches(f"{lines[-1]} {part}", size) <= width:
                lines[-1] += f" {part}"
            elif part:
                lines.append(part)
    return lines


@contextmanager
def subset_font() -> Iterator[Callable[[Figure], None]]:
    """Yield a function that sets a figure's Latin text in a copy of the font with those letters alone.

    Each PDF embeds a subset of its font, and cutting that from the whole font takes longer than the drawing.
    """
    options = subset.Options(layout_features=[], legacy_kern=True, glyph_names=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    with TemporaryDirectory() as folder:
        file = Path(folder, "slim.ttf")
        with subset.load_font(str(findfont(FontProperties(family=FONT))), options) as font:
            subsetter = subset.Subsetter(options)
            subsetter.populate(text="".join(_LATIN))
            subsetter.subset(font)
            font.save(file)

        def apply(figure: Figure) -> None:
            for text in figure.findobj(Text):
                if _LATIN.issuperset(text.get_text()):
                    text.get_fontproperties().set_file(file)

        yield apply


def _shortened(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


@cache
def _letters() -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties(family=FONT))).get_charmap())
