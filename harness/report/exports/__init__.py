"""Export the results for other programs: a spreadsheet, a pull request, a paper and pytest-benchmark."""

from ..data import ReportData
from ..tables.contents import sections


def export(data: ReportData) -> dict[str, bytes]:
    """Return the content of each export, by its file name."""
    # This is late so that the gate, which needs only Markdown, does not wait for pandas and pytest.
    from . import csv, latex, markdown, pytest_benchmark

    tables = sections(data)
    texts = {
        "summary.md": markdown.summary(data),
        "tables.md": markdown.tables(tables),
        "tables.tex": latex.tables(tables),
        **csv.files(data),
        "pytest-benchmark.json": pytest_benchmark.document(data),
    }
    return {name: text.encode() for name, text in texts.items()}
