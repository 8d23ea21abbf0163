"""Reads the columns of a CSV file, as people and spreadsheets save one."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...errors import UsageError
from ...inputs import InputKind
from ...inputs.saved import Parts, SavedColumn
from .names import find, find_numbered, listed, wanted
from .numbers import BadCell, parse_numbers

DELIMITERS = (",", ";", "\t", "|", " ")
MOST_ROWS_ABOVE_HEADER = 50
SUMMARY = re.compile(r"\s*((grand|sub)\W?)?(totals?|sum|mean|average|avg)\W*", re.IGNORECASE)
REMARK = re.compile(r"\s*(#\s|```)")  # Not "#N/A" or "####", which stand for values.

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    delimiter: str
    places: list[list[int]]
    """For each argument of `update()`, the table's columns that hold it: one, or one for each class."""


def read_table(path: Path, kind: InputKind) -> Parts:
    if kind.model == "autoencoder":
        raise UsageError(f"a table cannot hold images. Save {wanted(kind)} as .npz or .pt.")
    text = _decode(path.read_bytes())
    header = _find_header(text, kind)
    used = [place for places in header.places for place in places]
    lines, cells = [], []
    for line, row in _data_rows(text, header):
        lines.append(line)
        cells.extend([row[place] for place in used])
    if not lines:
        raise UsageError(f"there are no rows below the header on line {header.line}")
    try:
        numbers = parse_numbers(cells, header.delimiter).reshape(len(lines), len(used))
    except BadCell as bad:
        row_index, column = divmod(bad.index, len(used))
        raise UsageError(f"line {lines[row_index]}: {listed([header.names[used[column]]])} {bad}") from None

    columns, start = [], 0
    for places in header.places:
        values = numbers[:, start : start + len(places)] if len(places) > 1 else numbers[:, start]
        name = " to ".join(listed([header.names[place]]) for place in dict.fromkeys((places[0], places[-1])))
        columns.append(SavedColumn(name, values, lines))
        start += len(places)
    return [columns]


def _decode(data: bytes) -> str:
    not_text = UsageError('this is not a text file. From a spreadsheet, save it as "CSV UTF-8".')
    try:
        # Digits and the names that matter are ASCII in every legacy code page, so its other bytes can stay.
        text = data.decode(json.detect_encoding(data), errors="surrogateescape")
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    # Files that were joined end to end each bring a byte-order mark; old Windows tools end one with Ctrl-Z.
    # Windows' code pages separate thousands by a no-break space or an apostrophe, with these two bytes.
    return text.translate({0xFEFF: None, 0xDCA0: "\xa0", 0xDC92: "’"}).rstrip("\x1a")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line}: {error}. Is a quotation mark left open?") from None


def _find_header(text: str, kind: InputKind) -> Header:
    for line, delimiter, names in _top_rows(text):
        # The other inputs come first, so that numbers in a title are not taken for badly numbered scores.
        others = [[place] for column in kind.columns[1:] if (place := find(column, names)) is not None]
        if len(others) == len(kind.columns) - 1 and (first := _first_input(names, kind)):
            return Header(line, names, delimiter, [first, *others])
    opening = text.lstrip().partition("\n")[0].strip()
    if not opening:
        raise UsageError("the file is empty")
    per_class = ', with "score_0", "score_1", ... for a score a class' if kind.has_classes else ""
    raise UsageError(
        f"no row names the columns {wanted(kind)}{per_class}. "
        f"Add such a header; the file begins {opening[:80]!r}."
    )


def _top_rows(text: str) -> list[tuple[int, str, list[str]]]:
    """List the rows that could be the header, as each delimiter splits them, the likeliest first."""
    rows = []
    for delimiter in (delimiter for delimiter in DELIMITERS if delimiter in text):
        with suppress(UsageError):  # Under the wrong delimiter, quotation marks need not pair up.
            for line, cells in islice(_rows(text, delimiter), MOST_ROWS_ABOVE_HEADER):
                # numpy.savetxt writes "# " before its header.
                rows.append((line, delimiter, cells[1:] if delimiter == " " and cells[0] == "#" else cells))
    # Spaces come last, since they would split a title such as "predictions and labels" into a header.
    return sorted(rows, key=lambda row: (row[1] == " ", row[0]))


def _first_input(names: list[str], kind: InputKind) -> list[int]:
    # A row of whole numbers is data, though its cells look like the numbers of classes.
    numbered = any(re.search(r"[^\W\d]", name) for name in names) or _counts_from_zero(names)
    if kind.has_classes and numbered and (places := find_numbered(names)):
        return places
    place = find(kind.columns[0], names)
    return [] if place is None else [place]


def _counts_from_zero(names: list[str]) -> bool:
    filled = [name.strip() for name in names if name.strip()]
    # A bare 0,1 could as well be a first row of probabilities.
    return len(names) > 2 and filled == [str(number) for number in range(len(filled))]


def _data_rows(text: str, header: Header) -> Iterator[Row]:
    width = max(place for place, name in enumerate(header.names) if name.strip()) + 1
    for line, cells in _rows(text, header.delimiter):
        if line <= header.line or (REMARK.match(cells[0]) and (len(cells) < width or not any(cells[1:]))):
            continue
        # Files from several ranks, joined end to end, repeat the header.
        if cells == header.names:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            advice = (
                " Is a decimal comma not in quotes?" if len(cells) > width and header.delimiter == "," else ""
            )
            raise UsageError(f"line {line}: the header has {width} cells, and this row {len(cells)}.{advice}")
        if SUMMARY.fullmatch(cells[0]):
            raise UsageError(
                f"line {line}: {listed(cells[:1])} looks like a summary, not a prediction. Remove the row."
            )
        yield line, cells
