"""The results for other programs: a spreadsheet, a pull request, a paper, pytest-benchmark."""

from collections.abc import Sequence

from ...store import Run
from ..data import ReportData
from ..tables.contents import sections
from . import csv, latex, markdown, pytest_benchmark


def export(data: ReportData, runs: Sequence[Run]) -> dict[str, bytes]:
    """Contents by file name."""
    tables = sections(data, runs)
    texts = {
        "summary.md": markdown.summary(data, runs),
        "tables.md": markdown.tables(tables),
        "tables.tex": latex.tables(tables),
        **csv.files(data),
        "pytest-benchmark.json": pytest_benchmark.document(data),
    }
    return {name: text.encode() for name, text in texts.items()}
