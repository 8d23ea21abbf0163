"""From runs to the files of a report."""

from collections.abc import Sequence
from pathlib import Path

from ..store import Run
from . import exports, figures, page
from .digest import Digest
from .folder import ReportFolder

PAGE = "index.html"


def assemble(runs: Sequence[Run], out: Path | None, *, lean: bool) -> Path:
    digest = Digest(runs[-1])
    folder = ReportFolder(out, digest.run.path)
    topics = figures.draw(digest, runs, lean=lean)
    files = {
        name: content for topic in topics for sheet in topic.sheets for name, content in sheet.files.items()
    }
    tables = {} if lean else exports.export(digest, runs)
    html = page.render(digest, runs, topics, folder.path, exports=list(tables), link_figures=not lean)
    folder.replace({**files, **tables, PAGE: html.encode()})
    return folder.path / PAGE
