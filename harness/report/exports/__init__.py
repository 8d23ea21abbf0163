"""Export the results for other programs: a spreadsheet, a pull request, a paper and pytest-benchmark."""

from ..data import ReportData
from ..tables.contents import sections
from . import csv, latex, markdown, pytest_benchmark


def export(data: ReportData) -> dict[str, bytes]:
    """Return the content of each export, by its file name."""
    tables = sections(data)
    texts = {
        "summary.md": markdown.summary(data),
        "tables.md": markdown.tables(tables),
        "tables.tex": latex.tables(tables),
        **csv.files(data),
        "pytest-benchmark.json": pytest_benchmark.document(data),
    }
    return {name: text.encode() for name, text in texts.items()}
