"""Parses the cells of a table as numbers, inferring the decimal mark, and tells class names from numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...inputs.saved import MISSING

_TRUTH = {"true": "1", "false": "0"}
# Maps the minus sign and full-width forms to ASCII. NFKC would also turn a superscript 2 into a digit.
_TO_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")
# For each decimal mark, a number in which the other mark separates thousands.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?%?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?%?"),
}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(\D|$))")


class BadCell(Exception):
    """The cell at `index` is not a number. The message continues a sentence that starts with its column."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def parse_numbers(cells: Sequence[str], delimiter: str) -> NDArray[np.float64]:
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
                raise BadCell(index, "is empty. Fill it in or drop the row.") from None
            known = f' with "{mark}" as the decimal mark' if re.fullmatch(r"[\d.,+-]+", text) else ""
            raise BadCell(index, f"is {cells[index].strip()[:40]!r}, which is not a number{known}") from None
    return numbers


def preview_cells(cells: Sequence[str]) -> NDArray[Any]:
    """Read a column as class names if most cells are text, and else as numbers, with NaN for the others."""
    with suppress(ValueError):
        return np.fromiter(map(float, cells), np.float64, len(cells))
    counts = Counter(cells)
    numbers = {cell: _either_way(_normalise(cell)) for cell in counts}
    filled = [cell for cell in counts if not MISSING.fullmatch(cell.strip())]
    if sum(counts[cell] * (1 if numbers[cell] is None else -1) for cell in filled) > 0:
        trimmed = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in counts}
        return np.array([trimmed[cell] for cell in cells])
    return np.array([numbers[cell] for cell in cells], np.float64)


def _either_way(text: str) -> float | None:
    for mark in ".,":
        with suppress(ValueError):
            return _number(text, mark)
    return None


def _normalise(cell: str) -> str:
    text = _SPACED_THOUSANDS.sub("", cell.strip().translate(_TO_ASCII))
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
            raise BadCell(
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
