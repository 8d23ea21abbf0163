"""Lay out the tables of values: where implementations differ, and on saved predictions."""

from collections.abc import Iterator

from rich.text import Text

from ..data import ReportData
from ..tables.values import for_summary
from . import layout


def section(data: ReportData, width: int, *, verbose: bool = False) -> Iterator[Text]:
    for table in for_summary(data, every_case=verbose):
        yield from layout.heading(table.title, width)
        yield from layout.table(table, width)
