"""Turn stored runs into a terminal summary, figures, a page and exports. Nothing here imports torch.

Every output reads a `data.ReportData`, which analyses the runs once. `headline`, `adoption`, `conclusions`,
`caveats`, `failures` and `tables` make plain text of it, which `terminal`, `page` and `exports` lay out.

    page = write([load("results/reference")], Path("out"))
"""

from pathlib import Path

from ..store import Run

PAGE = "index.html"


def write(runs: list[Run], out: Path | None = None, *, lean: bool = False) -> Path:
    """Write the report of the last run, compared with any earlier ones, and return the path of its page.

    It goes to `out`, or else to that run's `report/`. A `lean` one is small enough to keep in a repository:
    only the page, which then links to no figure or export, and the headline figure as PNG.
    """
    # These imports are late so that the terminal summary and the gate do not wait for matplotlib.
    from . import exports, figures, page
    from .data import ReportData
    from .folder import ReportFolder

    data = ReportData(runs[-1], earlier=runs[:-1])
    folder = ReportFolder(out, data.run.path)
    topics = figures.draw(data, lean=lean)
    images = {name: image for topic in topics for one in topic.figures for name, image in one.files.items()}
    tables = {} if lean else exports.export(data)
    html = page.render(data, topics, folder.path, exports=list(tables), link_figures=not lean)
    folder.replace({**images, **tables, PAGE: html.encode()})
    return folder.path / PAGE
