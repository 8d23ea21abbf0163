"""Reads the columns of a CSV file as people and spreadsheets save one, and parses its cells as numbers."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import webencodings
from numpy.typing import NDArray

from ...errors import UsageError
from ...inputs import InputKind
from ...inputs.saved import MISSING, Parts, SavedColumn
from .contents import Contents
from .names import (
    SAVE_AS_UTF8,
    UNDECODED,
    asked_family,
    asked_places,
    clarity,
    named_families,
    numbered_families,
    quoted,
    wanted,
)

DELIMITERS = (",", ";", "\t", "|", " ")
MOST_ROWS_ABOVE_HEADER = 50
SUMMARY = re.compile(r"\s*((grand|sub)\W?)?(totals?|sum|mean|average|avg)\W*", re.IGNORECASE)
REMARK = re.compile(r"\s*(#\s|```)")  # Not "#N/A" or "####", which stand for values.
_NOT_TEXT = f"this is not a text file in UTF-8 or UTF-16. {SAVE_AS_UTF8}"
_TEXT_SUITS = ". Class names suit metrics such as accuracy and f1, and sentences suit wer and cer."
_QUOTING = "Put such a sentence in quotation marks, and double each quotation mark inside it."

Row = tuple[int, list[str]]
"""A line number and its cells."""

_TRUTH = {"true": "1", "false": "0"}
# Maps the minus sign and full-width forms to ASCII. NFKC would also turn a superscript 2 into a digit.
_TO_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")
# For each decimal mark, a number in which the other mark separates thousands.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?%?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?%?"),
}
# The bytes A0 and 92 are the no-break space and the apostrophe of Windows' code pages.
_NO_BREAK_SPACE = "\udca0"
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’\udca0\udc92](?=\d{3}(\D|$)|%)")


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    delimiter: str
    verbatim: bool = False
    """Whether the cells below it are sentences, in which every character counts."""


class _DelimitedFile(Contents):
    is_table = True

    def __init__(self, text: str, header: Header, class_names: bool) -> None:
        super().__init__(header.names)
        self._text, self._header, self._class_names = text, header, class_names

    @cached_property
    def _rows(self) -> list[Row]:
        if not (rows := list(_data_rows(self._text, self._header))):
            raise UsageError(f"there are no rows below the header on line {self._header.line}")
        return rows

    def _preview(self, place: int) -> NDArray[Any]:
        return _preview_cells([cells[place] if place < len(cells) else "" for _, cells in self._rows])

    def load(self, inputs: Sequence[Sequence[int]]) -> Parts:
        lines = [line for line, _ in self._rows]
        single = (places[0] for places in inputs if len(places) == 1 and self._class_names)
        text = [place for place in single if self.preview(place).dtype.kind == "U"]
        self._refuse_summaries(text)
        used = [place for places in inputs for place in places if place not in text]
        numbers, start, columns = self._numbers(used), 0, []
        for places in inputs:
            if places[0] in text:
                values = self.preview(places[0])
            else:
                values = numbers[:, start : start + len(places)] if len(places) > 1 else numbers[:, start]
                start += len(places)
            ends = dict.fromkeys((places[0], places[-1]))
            columns.append(SavedColumn(" to ".join(quoted([self.names[end]]) for end in ends), values, lines))
        return [columns]

    def texts(self, places: Sequence[int]) -> list[list[str]]:
        self._refuse_summaries(places)
        for line, cells in self._rows:
            # A letter takes one byte in some code pages and two in others, so it cannot even be counted.
            if undecoded := [self.names[place] for place in places if UNDECODED.search(cells[place])]:
                what = f"{quoted(undecoded[:1])} holds a character that is not UTF-8"
                raise UsageError(f"line {line}: {what}. {SAVE_AS_UTF8}")
        return [[cells[place] for _, cells in self._rows] for place in places]

    def _numbers(self, places: Sequence[int]) -> NDArray[Any]:
        """Parse these columns together, so that all have one decimal mark."""
        cells = [row[place] for _, row in self._rows for place in places]
        try:
            return _parse_numbers(cells, self._header.delimiter).reshape(len(self._rows), len(places))
        except _BadCell as bad:
            row, column = divmod(bad.index, len(places))
            is_text = self.preview(places[column]).dtype.kind == "U" and not self._class_names
            advice = _TEXT_SUITS if is_text else ""
            raise UsageError(
                f"line {self._rows[row][0]}: {quoted([self.names[places[column]]])} {bad}{advice}"
            ) from None

    def _refuse_summaries(self, text: Sequence[int]) -> None:
        """Refuse a row such as "Total". In a first column of classes, "average" may be one of them."""
        for line, cells in self._rows:
            if SUMMARY.fullmatch(cells[0]) and not (0 in text and self._is_class(cells, text)):
                what = (
                    f"{quoted(cells[:1])} looks like a summary of the other rows, and not like a prediction"
                )
                raise UsageError(f"line {line}: {what}. Remove the row.")

    def _is_class(self, cells: list[str], text: Sequence[int]) -> bool:
        word = cells[0].strip()
        return (
            cells is not self._rows[-1][1] or sum((self.preview(place) == word).sum() for place in text) > 1
        )


@contextmanager
def open_table(path: Path, kind: InputKind, asked: Mapping[str, str]) -> Iterator[Contents]:
    if kind.model == "autoencoder":
        raise UsageError(f"a table cannot hold images. Save {wanted(kind)} as .npz or .pt.")
    try:
        # Digits and the usual names are ASCII in every legacy code page, so its other bytes can stay.
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "surrogateescape")
    except UnicodeDecodeError:
        raise UsageError(_NOT_TEXT) from None
    if "\0" in text:
        raise UsageError(_NOT_TEXT)
    # Files that were joined end to end each bring a byte-order mark; old Windows tools end one with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    header = replace(_find_header(text, kind, asked), verbatim=kind.saved_as_text)
    yield _DelimitedFile(text, header, kind.class_names)


def _rows(text: str, delimiter: str, *, strict: bool = False, skip_spaces: bool = True) -> Iterator[Row]:
    """Split the text into cells. Unless `strict`, a stray quotation mark is dropped without a word."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(_stripped, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = f" Does a sentence start with one? {_QUOTING}" if strict else ""
        raise UsageError(f"line {line}: {error}. Is a quotation mark left open?{advice}") from None


def _find_header(text: str, kind: InputKind, asked: Mapping[str, str]) -> Header:
    """Find the first row that names every input or, failing that, the first that names most."""
    rows = [Header(line, cells, delimiter) for line, delimiter, cells in _top_rows(text) if len(cells) > 1]
    rows = [header for header in rows if header.delimiter != " " or not kind.saved_as_text]
    best, most = None, 0
    for header in rows:
        count = sum(_names_input(header.names, kind, column, asked.get(column)) for column in kind.columns)
        if count == len(kind.columns):
            return header
        # A title has fewer cells than the header, unless it is split at its spaces.
        if count and (
            not best or (header.delimiter != " " and (count, _filled(header)) > (most, _filled(best)))
        ):
            best, most = header, count
    if best:
        return best
    opening = text.lstrip().partition("\n")[0].strip()
    if not opening:
        raise UsageError("the file is empty")
    per_class = ' (class scores may be "score_0", "score_1", ...)' if kind.has_classes else ""
    names = " and ".join(quoted([asked.get(column, column)]) for column in kind.columns)
    flags = " ".join(f"--column {column}=NAME" for column in kind.columns)
    raise UsageError(
        f"no header was found: no row names the columns {names}{per_class}. The file begins with "
        f"{opening[:80]!r}. Add such a header, or give the names that your header uses with: {flags}"
    )


def _filled(header: Header) -> int:
    return sum(bool(name.strip()) for name in header.names)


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


def _names_input(names: list[str], kind: InputKind, column: str, asked: str | None) -> bool:
    if asked and (asked_places(asked, names) or asked_family(asked, names)):
        return True
    if any(clarity(column, name, text=kind.saved_as_text) is not None for name in names):
        return True
    scores = column == kind.columns[0] and (kind.has_classes or kind.binary_labels)
    families = (*numbered_families(names), *named_families(names)) if scores else ()
    return any(len(family.classes) > 1 for family in families)


def _data_rows(text: str, header: Header) -> Iterator[Row]:
    width = max(place for place, name in enumerate(header.names) if name.strip()) + 1
    skip_spaces = not header.verbatim or _is_spaced(text, header)
    for line, cells in _rows(text, header.delimiter, strict=header.verbatim, skip_spaces=skip_spaces):
        if line <= header.line or (REMARK.match(cells[0]) and (len(cells) < width or not any(cells[1:]))):
            continue
        # Files from several ranks, joined end to end, repeat the header.
        if cells == header.names:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            advice = _on_extra_cells(header) if len(cells) > width else ""
            counts = f"the header has {width} cells, but this row has {len(cells)}"
            raise UsageError(f"line {line}: {counts}.{advice}")
        yield line, cells


def _is_spaced(text: str, header: Header) -> bool:
    """Tell whether the header has spaces after its delimiters. In the rows they then belong to no cell."""
    rows = _rows(text, header.delimiter, skip_spaces=False)
    return next((cells for line, cells in rows if line == header.line), None) != header.names


def _on_extra_cells(header: Header) -> str:
    if header.verbatim:
        return f" Does a sentence contain {header.delimiter!r}? {_QUOTING}"
    return " A number with a decimal comma must be in quotation marks." if header.delimiter == "," else ""


class _BadCell(Exception):
    """The cell at `index` is not a number. The message continues a sentence that starts with its column."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def _parse_numbers(cells: Sequence[str], delimiter: str) -> NDArray[np.float64]:
    # Semicolons come from the locales in which 1.234 is over a thousand, so those files skip this fast path.
    if delimiter != ";":
        with suppress(ValueError):
            return np.fromiter(map(float, cells), np.float64, len(cells))
    texts = [_normalise(cell) for cell in cells]
    mark = _decimal_mark(texts, delimiter)
    numbers = np.empty(len(cells))
    for index, text in enumerate(texts):
        try:
            numbers[index] = _number(text, mark)
        except ValueError:
            if not text:
                raise _BadCell(index, "is empty. Fill it in, or remove the row.") from None
            if UNDECODED.search(text):
                raise _BadCell(index, f"holds a character that is not UTF-8. {SAVE_AS_UTF8}") from None
            known = f' with "{mark}" as the decimal mark' if re.fullmatch(r"[+-]?[\d.,]+", text) else ""
            raise _BadCell(index, f"is {cells[index].strip()[:40]!r}, which is not a number{known}") from None
    return numbers


def _preview_cells(cells: Sequence[str]) -> NDArray[Any]:
    """Read a column as class names if most cells are text, and else as numbers, with NaN for the others."""
    with suppress(ValueError):
        return np.fromiter(map(float, cells), np.float64, len(cells))
    counts = Counter(cells)
    numbers = {cell: _either_way(_normalise(cell)) for cell in counts}
    filled = [cell for cell in counts if not MISSING.fullmatch(_stripped(cell))]
    if sum(counts[cell] * (1 if numbers[cell] is None else -1) for cell in filled) > 0:
        trimmed = {cell: unicodedata.normalize("NFC", _stripped(cell)) for cell in counts}
        return np.array([trimmed[cell] for cell in cells])
    return np.array([numbers[cell] for cell in cells], np.float64)


def _either_way(text: str) -> float | None:
    for mark in ".,":
        with suppress(ValueError):
            return _number(text, mark)
    return None


def _stripped(cell: str) -> str:
    return cell.strip().strip(_NO_BREAK_SPACE).strip()


def _normalise(cell: str) -> str:
    text = _SPACED_THOUSANDS.sub("", _stripped(cell).translate(_TO_ASCII))
    return _TRUTH.get(text.lower(), text)


def _decimal_mark(texts: Sequence[str], delimiter: str) -> str:
    """Return the decimal mark of the first unambiguous cell. Cells that disagree then fail to parse."""
    for text in texts:
        marks = re.findall(r"[.,]", text)
        if marks and not _AMBIGUOUS.fullmatch(text):
            if len(marks) > 1 and len(set(marks)) == 1:  # A mark that repeats separates thousands.
                return "," if marks[0] == "." else "."
            return str(marks[-1])
    usual = "," if delimiter == ";" else "."
    for index, text in enumerate(texts):
        if usual not in text and _AMBIGUOUS.fullmatch(text):
            raise _BadCell(
                index,
                f"is {text!r}, and no cell shows whether that is a decimal mark or separates thousands. "
                "Save the file with commas between cells, decimal points and no thousands separators.",
            )
    return usual


def _number(text: str, mark: str) -> float:
    thousands = "." if mark == "," else ","
    if thousands in text and not _GROUPED[mark].fullmatch(text):
        raise ValueError(text)
    digits = text.replace(thousands, "").replace(mark, ".")
    # An exponent, unlike a division, makes 12.3% exactly the same float as 0.123.
    return float(digits.removesuffix("%").rstrip() + "e-2" if digits.endswith("%") else digits)
