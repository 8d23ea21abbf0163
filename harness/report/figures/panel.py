"""Lay out a panel: one plot with its own title, labels and legend, so that it can also be shown alone.

Its margins follow from the measured text. matplotlib's layout engines would draw each figure twice more,
which is most of the time that a report takes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .palette import INK, MUTED, Style
from .text_layout import SIZE, SMALL, halves, inches, labels, wrapped

# Lengths are in inches.
PAD = 0.1
_GAP = 0.07
_LINE = 0.15
_TICKS = 0.52
_AXIS = 0.36
_SWATCH = 0.2
_TITLE_SIZE = 9.0  # points
_UPRIGHT = {"rotation": 90, "rotation_mode": "anchor"}


@dataclass(frozen=True)
class Panel:
    """The content of a panel. `draw` plots the data on the axes that the layout gives it."""

    title: str
    subtitle: str
    draw: Callable[[Axes], None]
    xlabel: str = ""
    ylabel: str = ""
    rows: Sequence[str] = ()
    """The names of the rows, shown on the left. Row i lies at y = i, from the top down."""
    notes: Sequence[str] = ()
    """A note for each row, shown on its right."""
    columns: Sequence[str] = ()
    """The names of the columns, shown upright in place of an x axis. Column i lies at x = i."""
    legend: Sequence[tuple[str, Style]] = ()
    row_height: float = 0.19
    size: tuple[float, float] = (1.9, 1.7)
    """The plot's least width and its height, unless its columns or rows decide them."""
    name: str = ""
    """What sets it apart within its topic, for `report --figure TOPIC.NAME`: often the case's id."""

    @property
    def left(self) -> float:
        lines = [line for name in self.row_lines for line in name]
        return PAD + (max(map(inches, lines)) + _GAP if lines else _TICKS + _LINE)

    @property
    def row_lines(self) -> list[list[str]]:
        """The lines of each row's name. In tall rows a name with commas takes two, to widen the plot."""
        if self.row_height >= 0.32 and any(", " in name for name in self.rows):
            return [halves(name) for name in self.rows]
        return [[name] for name in labels(self.rows)]

    @property
    def right(self) -> float:
        return PAD + (_widest(self.notes, SMALL) + _GAP if self.notes else 0.15)

    @property
    def least_width(self) -> float:
        plot = len(self.columns) * 0.125 if self.columns else self.size[0]
        words = (word for text in (self.title, self.subtitle) for word in text.split())
        return max(self.left + plot + self.right, _widest(list(words), _TITLE_SIZE) + 2 * PAD, 4.2)


Panels = Mapping[str, Mapping[str, Iterable[Panel]]]
"""Panels by topic and then by metric. The metric is "" where metrics share a figure."""


class PanelLayout:
    """The layout of a panel at a given width, with room for at least `heading_lines` lines of heading."""

    def __init__(self, panel: Panel, width: float, heading_lines: int = 0) -> None:
        self.panel, self.width = panel, width
        room = width - 2 * PAD
        self._heading = [(line, _TITLE_SIZE, INK) for line in wrapped(panel.title, room, _TITLE_SIZE)]
        self._heading += [(line, SMALL, MUTED) for line in wrapped(panel.subtitle, room, SMALL)]
        self._names = labels([name for name, _ in panel.legend])
        widths = [_SWATCH + inches(name, SMALL) + 2 * _GAP for name in self._names]
        self._places = _legend_positions(widths, room)
        self.heading_lines = max(len(self._heading), heading_lines)
        self._top = PAD + self.heading_lines * _LINE + _GAP
        self._plot = len(panel.rows) * panel.row_height if panel.rows else panel.size[1]
        self._axis = _widest(panel.columns, SMALL) + 2 * _GAP if panel.columns else _AXIS
        legend = (self._places[-1][1] + 1) * _LINE + _GAP if self._places else 0
        self.height = self._top + self._plot + self._axis + legend + PAD

    def draw(self, figure: Figure, x: float, y: float) -> None:
        """Draw the panel with its top left corner `x` and `y` inches from that of the figure."""
        panel, (across, down) = self.panel, figure.get_size_inches()
        left = panel.left
        plot_width, bottom = self.width - left - panel.right, self._top + self._plot
        if panel.columns:
            plot_width = min(plot_width, 0.3 * len(panel.columns))

        def at(right: float, below: float) -> tuple[float, float]:
            return (x + right) / across, 1 - (y + below) / down

        def write(right: float, below: float, text: str, size: float, colour: str, **options: Any) -> None:
            options = {"va": "center_baseline"} | options
            figure.text(*at(right, below), text, fontsize=size, color=colour, **options)

        axes = figure.add_axes((*at(left, bottom), plot_width / across, self._plot / down))
        self._prepare(axes)
        panel.draw(axes)
        for number, (line, size, colour) in enumerate(self._heading):
            write(PAD, PAD + (number + 0.5) * _LINE, line, size, colour)
        for number, lines in enumerate(panel.row_lines):
            for place, line in enumerate(lines):
                below = self._row(number) + (place - (len(lines) - 1) / 2) * 0.135
                write(left - _GAP, below, line, SIZE, INK, ha="right")
        for number, note in enumerate(labels(panel.notes)):
            write(self.width - PAD, self._row(number), note, SMALL, MUTED, ha="right")
        for number, name in enumerate(labels(panel.columns)):
            centre = left + (number + 0.5) * plot_width / len(panel.columns)
            write(centre, bottom + _GAP, name, SMALL, INK, ha="right", **_UPRIGHT)
        if panel.xlabel:
            write(left + plot_width / 2, bottom + _AXIS - _GAP, panel.xlabel, SMALL, MUTED, ha="center")
        if panel.ylabel:
            middle = self._top + self._plot / 2
            write(PAD + _GAP, middle, panel.ylabel, SMALL, MUTED, ha="center", **_UPRIGHT)
        for name, (_, style), (offset, row) in zip(self._names, panel.legend, self._places, strict=True):
            below = bottom + self._axis + _GAP + (row + 0.5) * _LINE
            (start, height), (end, _) = at(PAD + offset, below), at(PAD + offset + 0.16, below)
            swatch = Line2D([start, (start + end) / 2, end], [height] * 3, markevery=[1], **style.points)
            figure.add_artist(swatch)
            write(PAD + offset + _SWATCH, below, name, SMALL, INK)

    def _row(self, number: int) -> float:
        return self._top + (number + 0.5) * self.panel.row_height

    def _prepare(self, axes: Axes) -> None:
        if self.panel.rows:
            axes.set_ylim(len(self.panel.rows) - 0.5, -0.5)
            axes.yaxis.set_visible(False)
            axes.spines["left"].set_visible(False)
        if self.panel.columns:
            axes.set_xlim(-0.5, len(self.panel.columns) - 0.5)
            axes.set_axis_off()
        elif self.panel.rows:
            # Shade every other row, to lead the eye from a name to its marker.
            rows = range(0, len(self.panel.rows), 2)
            bands = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in rows]
            shade = PolyCollection(bands, transform=axes.get_yaxis_transform(), facecolor="#f4f6f8", zorder=0)
            axes.add_collection(shade, autolim=False)


def _widest(texts: Sequence[str], size: float) -> float:
    return max((inches(text, size) for text in labels(texts)), default=0.0)


def _legend_positions(widths: Sequence[float], room: float) -> list[tuple[float, int]]:
    """Return the offset and line of each legend entry: in one line if they fit, or else in columns."""
    if sum(widths) <= room:
        return [(math.fsum(widths[:number]), 0) for number in range(len(widths))]
    for count in range(len(widths) - 1, 0, -1):
        columns = [max(widths[column::count]) for column in range(count)]
        if sum(columns) <= room:
            break
    else:
        count, columns = 1, [room]
    return [(math.fsum(columns[: number % count]), number // count) for number in range(len(widths))]
