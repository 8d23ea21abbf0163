"""Define a table that is independent of any output format. Nothing in it is escaped yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ...analysis.estimates import Estimate
from ...analysis.ranking import Claim
from .. import units

Tone = Literal["", "good", "bad", "warn", "quiet"]

_TONES: dict[Claim, Tone] = {"faster": "good", "slower": "warn"}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    order: float | None = None
    """The number to sort by."""
    tone: Tone = ""


@dataclass(frozen=True)
class TextTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """A row with fewer cells than there are columns ends in a remark, which spans the rest."""
    notes: Sequence[str] = ()
    name: str = ""
    """What `report --table` and the LaTeX label call it, such as `checks` or `times.<the case's id>`."""

    def texts(self) -> list[list[str]]:
        """Return the headings and then each row, filled up to the same length."""
        rows = ([cell.text for cell in row] + [""] * (len(self.columns) - len(row)) for row in self.rows)
        return [list(self.columns), *rows]

    @cached_property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        full = [row for row in self.rows if len(row) == len(self.columns)]
        return [any(row[index].order is not None for row in full) for index in range(len(self.columns))]

    def without_empty_columns(self) -> "TextTable":
        full = [row for row in self.rows if len(row) == len(self.columns)]
        kept = [index for index in range(len(self.columns)) if any(row[index].text for row in full)]
        if len(kept) < 3 and len(full) < len(self.rows):
            return self  # A remark needs two columns to span.
        rows = [[row[index] for index in kept] if len(row) == len(self.columns) else row for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows)


def time_cell(seconds: float) -> Cell:
    return Cell(units.duration(seconds), seconds)


def ratio_cell(ratio: Estimate | None) -> Cell:
    return Cell(units.ratio(ratio.value, *ratio.interval or ()), ratio.value) if ratio else Cell()


def claim_cell(claim: Claim | None) -> Cell:
    return Cell(claim, tone=_TONES.get(claim, "")) if claim else Cell("no interval", tone="quiet")
