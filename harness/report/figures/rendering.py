"""Arrange up to six panels in a figure, and save it in each format."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from .palette import INK, MUTED, RULE
from .panel import PAD, Panel, PanelLayout
from .text_layout import FONT, SMALL, wrapped

MOST_PANELS = 6
FORMATS = ("png", "svg", "pdf")

_WIDEST_PAIR = 11.0
_TITLE_SIZE, _TITLE_LINE = 11.0, 0.2  # points, inches
_STYLE = {
    "font.family": [FONT],
    "font.size": SMALL,
    "text.parse_math": False,  # Names may hold dollar signs.
    "text.hinting": "no_hinting",  # This keeps text at its measured width in every format.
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
    "svg.hashsalt": "metricbench",  # Otherwise the ids within the file are random.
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
    """The position of a panel in its figure, in points from the top left."""

    description: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class RenderedFigure:
    """A finished figure: its SVG for the page, the positions of its panels, and its files."""

    stem: str
    """The path of its files within the report, without the suffix."""
    size: tuple[float, float]
    boxes: list[PanelBox]
    svg: bytes
    files: dict[str, bytes]


def figure_style() -> AbstractContextManager[None]:
    """Apply our matplotlib settings, and restore the caller's afterwards. No pyplot means no backend."""
    return style.context(["default", _STYLE])


def render(stem: str, figure: Figure, boxes: list[PanelBox], formats: Collection[str]) -> RenderedFigure:
    contents = {}
    for suffix in dict.fromkeys(("svg", *formats)):
        buffer = BytesIO()
        figure.savefig(buffer, format=suffix, **_OPTIONS[suffix])
        contents[suffix] = buffer.getvalue()
    across, down = figure.get_size_inches() * 72
    files = {f"{stem}.{suffix}": contents[suffix] for suffix in formats}
    return RenderedFigure(stem, (across, down), boxes, contents["svg"], files)


def compose(panels: Sequence[Panel], title: str = "") -> tuple[Figure, list[PanelBox]]:
    """Draw the panels on a new figure, in two columns if they fit, and return their positions."""
    width = max(panel.least_width for panel in panels)
    columns = min(len(panels), 2 if 2 * width <= _WIDEST_PAIR else 1)
    lines = max(PanelLayout(panel, width).heading_lines for panel in panels)
    layouts = [PanelLayout(panel, width, lines) for panel in panels]
    rows = [layouts[start : start + columns] for start in range(0, len(layouts), columns)]
    heights = [max(layout.height for layout in row) for row in rows]
    heading = wrapped(title, columns * width - 2 * PAD, _TITLE_SIZE)
    top = PAD + len(heading) * _TITLE_LINE if heading else 0
    figure = Figure((columns * width, top + sum(heights)))
    for number, line in enumerate(heading):
        across, down = figure.get_size_inches()
        height = 1 - (PAD + (number + 0.5) * _TITLE_LINE) / down
        figure.text(PAD / across, height, line, fontsize=_TITLE_SIZE, color=INK, va="center_baseline")
    boxes = []
    for number, row in enumerate(rows):
        for column, layout in enumerate(row):
            x, y = column * width, top + sum(heights[:number])
            layout.draw(figure, x, y)
            description = f"{layout.panel.title}. {layout.panel.subtitle}"
            boxes.append(PanelBox(description, x * 72, y * 72, width * 72, layout.height * 72))
    return figure, boxes
