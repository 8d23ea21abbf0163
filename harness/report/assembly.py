"""From runs to the files of a report."""

from collections.abc import Sequence
from pathlib import Path

from ..store import Run
from . import exports, figures, page
from .data import ReportData
from .folder import ReportFolder

PAGE = "index.html"


def assemble(runs: Sequence[Run], out: Path | None, *, lean: bool) -> Path:
    data = ReportData(runs[-1])
    folder = ReportFolder(out, data.run.path)
    topics = figures.draw(data, runs, lean=lean)
    files = {
        name: content
        for topic in topics
        for figure in topic.figures
        for name, content in figure.files.items()
    }
    tables = {} if lean else exports.export(data, runs)
    html = page.render(data, runs, topics, folder.path, exports=list(tables), link_figures=not lean)
    folder.replace({**files, **tables, PAGE: html.encode()})
    return folder.path / PAGE
