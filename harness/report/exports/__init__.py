"""The results for other programs: a spreadsheet, a pull request, a paper, pytest-benchmark."""

from collections.abc import Sequence

from ...store import Run
from ..digest import Digest
from ..tables.contents import sections
from . import csv, latex, markdown, pytest_benchmark


def export(digest: Digest, runs: Sequence[Run]) -> dict[str, bytes]:
    """Contents by file name."""
    tables = sections(digest, runs)
    texts = {
        "summary.md": markdown.summary(digest, runs),
        "tables.md": markdown.tables(tables),
        "tables.tex": latex.tables(tables),
        **csv.sheets(digest),
        "pytest-benchmark.json": pytest_benchmark.document(digest),
    }
    return {name: text.encode() for name, text in texts.items()}
