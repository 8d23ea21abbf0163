"""A sheet is one figure of up to six panels, in each of the formats."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from .palette import MUTED, RULE
from .panel import Panel, PanelLayout
from .text_layout import FONT, SMALL

MOST_PANELS = 6
FORMATS = ("png", "svg", "pdf")

_WIDEST_PAIR = 11.0
_STYLE = {
    "font.family": [FONT],
    "font.size": SMALL,
    "text.parse_math": False,  # Names may hold dollar signs.
    "text.hinting": "no_hinting",  # So that text is as wide in each format as it was measured.
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "metricbench",  # Else the ids within the file are random.
    "pdf.fonttype": 42,  # Many publishers refuse Type 3.
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"color": MUTED, "major.size": 2.5, "major.width": 0.6, "major.pad": 2}.items()
    },
}
# Without dates, the same records give the same bytes.
_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"metadata": dict.fromkeys(("Date", "Creator", "Format", "Type"))},
    "pdf": {"metadata": {"CreationDate": None}},
}


@dataclass(frozen=True)
class PanelBox:
    """Where a panel lies on its sheet, in points from the top left."""

    description: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class RenderedFigure:
    stem: str
    """The path of its files within the report, without the suffix."""
    size: tuple[float, float]
    boxes: list[PanelBox]
    svg: bytes
    files: dict[str, bytes]


@contextmanager
def figure_style() -> Iterator[None]:
    """The caller's own settings neither reach the figures nor are changed. No pyplot, so no backend."""
    with style.context(["default", _STYLE]):
        yield


def render(stem: str, figure: Figure, boxes: list[PanelBox], formats: Collection[str]) -> RenderedFigure:
    contents = {}
    for suffix in dict.fromkeys(("svg", *formats)):
        buffer = BytesIO()
        figure.savefig(buffer, format=suffix, **_OPTIONS[suffix])
        contents[suffix] = buffer.getvalue()
    across, down = figure.get_size_inches() * 72
    files = {f"{stem}.{suffix}": contents[suffix] for suffix in formats}
    return RenderedFigure(stem, (across, down), boxes, contents["svg"], files)


def compose(panels: Sequence[Panel]) -> tuple[Figure, list[PanelBox]]:
    width = max(panel.least_width for panel in panels)
    columns = min(len(panels), 2 if 2 * width <= _WIDEST_PAIR else 1)
    lines = max(PanelLayout(panel, width).heading_lines for panel in panels)
    layouts = [PanelLayout(panel, width, lines) for panel in panels]
    rows = [layouts[start : start + columns] for start in range(0, len(layouts), columns)]
    heights = [max(layout.height for layout in row) for row in rows]
    figure = Figure((columns * width, sum(heights)))
    boxes = []
    for number, row in enumerate(rows):
        for column, layout in enumerate(row):
            x, y = column * width, sum(heights[:number])
            layout.draw(figure, x, y)
            description = f"{layout.panel.title}. {layout.panel.subtitle}"
            boxes.append(PanelBox(description, x * 72, y * 72, width * 72, layout.height * 72))
    return figure, boxes
