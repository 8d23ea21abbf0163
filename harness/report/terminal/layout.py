"""Lay out text for a terminal so that no name, number or path is ever cut, however narrow it is.

Rich's own tables and wrapping shorten or fold what does not fit; a folded path cannot be copied.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..escape import printable
from ..tables.model import Cell, TextTable, Tone

STYLES: dict[Tone, str] = {"": "", "good": "green", "bad": "bold red", "warn": "yellow", "quiet": "dim"}

_WIDEST = 120
_ASCII = str.maketrans({"µ": "u", "×": "x", "±": "~", "†": "*", "‡": "+", "…": "...", "─": "-"})
_GAP = 2
_NARROWEST_NAMES = 14


class _Column(NamedTuple):
    width: int
    right: bool = False
    gap: int = _GAP


def width_of(console: Console) -> int:
    """Return the width to lay text out in. Longer lines are hard to read, however wide the window is."""
    return min(console.width, _WIDEST)


def write(lines: Iterable[Text], console: Console) -> None:
    for line in lines:
        console.print(_encodable(line, console.encoding), soft_wrap=True)


def heading(title: str, width: int) -> list[Text]:
    *above, last = paragraph(title, width, "bold", hang=2)
    rule = f" {'─' * (width - last.cell_len - 1)}".rstrip()
    return [Text(), *above, Text.assemble(last, (rule, "dim"))]


def paragraph(text: str, width: int, style: str = "", *, indent: int = 0, hang: int = 0) -> list[Text]:
    """Wrap text at spaces only. Lines after the first are indented by a further `hang` columns."""
    lines = textwrap.wrap(
        printable(text),
        max(width, indent + hang + 20),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [Text(line, style) for line in lines]


def table(source: TextTable, width: int) -> Iterator[Text]:
    """Lay out a table in `width` columns.

    Until it fits, this puts a long last cell below its row, narrows the gaps, puts long names above their
    rows, and splits the columns into groups.
    """
    rows = [list(map(_text, row)) for row in source.rows]
    widths = _widths(source, rows)
    unwrapped = [max(least, len(column)) for least, column in zip(widths, source.columns, strict=True)]
    if sum(unwrapped) + _GAP * (len(widths) - 1) <= width:
        widths = unwrapped
    elif sum(widths) + _GAP * (len(widths) - 1) > width and not source.numeric[-1]:
        widths[-1] = min(widths[-1], len(source.columns[-1]))
    gaps = [_GAP] * (len(widths) - 1) + [0]
    room = width - sum(widths[1:]) - sum(gaps)
    if 0 < (excess := widths[0] - room) < len(widths):
        gaps[:excess] = [1] * excess
    else:
        widths[0] = min(widths[0], room if room >= _NARROWEST_NAMES else width // 3)
    for number, part in enumerate(_parts(widths, gaps, width)):
        layout = [_Column(widths[index], source.numeric[index], gaps[index]) for index in part]
        headings = [textwrap.wrap(source.columns[index], max(widths[index], 1))[::-1] for index in part]
        for words in reversed(list(zip_longest(*headings, fillvalue=""))):
            yield _line([Text(word, "dim") for word in words], layout)
        for row in rows:
            if len(row) == len(widths):
                yield from _row([row[index] for index in part], layout, width)
            elif number == 0:
                yield from _remark(row[0], row[-1], widths[0], width)
    for note in source.notes:
        yield from paragraph(note, width, "dim", hang=2)


def aligned(rows: Sequence[Sequence[Text]], *, right: Sequence[bool]) -> list[Text]:
    """Align rows in columns, each row on one line however long that is."""
    widths = (max(text.cell_len for text in column) for column in zip(*rows, strict=True))
    layout = list(map(_Column, widths, right))
    return [_line(row, layout) for row in rows]


def descriptions(rows: Sequence[Sequence[Cell]], width: int) -> Iterator[Text]:
    """Lay out a table without headings, whose last column is a description that is wrapped to fit."""
    names = aligned([list(map(_text, row[:-1])) for row in rows], right=[False] * (len(rows[0]) - 1))
    widest = max(name.cell_len for name in names)
    for name, row in zip(names, rows, strict=True):
        yield from _remark(name, _text(row[-1]), widest, width) if row[-1].text.strip() else [name]


def _text(cell: Cell) -> Text:
    return Text(printable(cell.text), STYLES[cell.tone])


def _encodable(line: Text, encoding: str) -> Text:
    """Replace characters that the log's encoding lacks, which would crash a long run at its end."""
    try:
        line.plain.encode(encoding)
    except UnicodeEncodeError:
        return Text(line.plain.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding))
    return line


def _widths(source: TextTable, rows: Sequence[Sequence[Text]]) -> list[int]:
    """Return the least width of each column, with its heading wrapped at spaces."""
    widths = [max(map(len, column.split())) for column in source.columns]
    for row in rows:
        for index, text in enumerate(row if len(row) == len(widths) else row[:1]):
            widths[index] = max(widths[index], text.cell_len)
    return widths


def _parts(widths: Sequence[int], gaps: Sequence[int], width: int) -> list[list[int]]:
    """Split the columns into groups that fit, each starting with the column of names."""
    parts = [[0]]
    for index in range(1, len(widths)):
        used = sum(widths[each] + gaps[each] for each in parts[-1])
        if len(parts[-1]) > 1 and used + widths[index] > width:
            parts.append([0])
        parts[-1].append(index)
    return parts


def _row(texts: list[Text], layout: Sequence[_Column], width: int) -> Iterator[Text]:
    if texts[0].cell_len > layout[0].width:
        yield texts[0]
        texts = [Text(), *texts[1:]]
    line = _line(texts, layout)
    if line.cell_len <= width or texts[-1].cell_len <= layout[-1].width:
        yield line
    else:
        yield _line([*texts[:-1], Text()], layout)
        yield _line(texts[-1:], [_Column(sum(column.width + column.gap for column in layout), right=True)])


def _remark(name: Text, remark: Text, names: int, width: int) -> Iterator[Text]:
    first, *rest = paragraph(remark.plain, width, str(remark.style), indent=names + _GAP)
    yield from _row([name, first[names + _GAP :]], [_Column(names), _Column(first.cell_len)], width)
    yield from rest


def _line(texts: Sequence[Text], layout: Sequence[_Column]) -> Text:
    line = Text()
    for text, (width, right, gap) in zip(texts, layout, strict=True):
        padding = " " * (width - cell_len(text.plain))
        line.append_text(Text.assemble(padding, text) if right else Text.assemble(text, padding))
        line.append(" " * gap)
    line.rstrip()
    return line
