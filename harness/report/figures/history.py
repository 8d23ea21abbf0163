"""Plot how a case changed over several runs."""

from dataclasses import replace

from matplotlib.axes import Axes

from ...analysis.estimates import Estimate
from ...analysis.history import History, Point
from ...analysis.pairing import RESOLUTION
from .. import units
from . import plotting
from .palette import GREY, MARKERS, MUTED, Palette, Style
from .panel import Panel


def change(title: str, history: History, labels: list[str], palette: Palette) -> Panel:
    """Plot each run's speed-ups over the anchor, or absolute times if there is nothing to compare with."""
    relative = any(point and point.speedup for points in history.points.values() for point in points)
    runs = len(labels)
    earlier = [Style(GREY, MARKERS[run % len(MARKERS)], hollow=True, size=4) for run in range(runs - 1)]

    def estimate(point: Point) -> Estimate:
        if relative:
            return point.speedup or Estimate(1.0, None)
        return Estimate(max(point.call.typical, RESOLUTION), None)

    def draw(axes: Axes) -> None:
        estimates = (estimate(point) for points in history.points.values() for point in points if point)
        formatter = plotting.ratio_tick if relative else plotting.time_tick
        plotting.log_scale(axes, "x", plotting.extent(estimates), formatter)
        if relative:
            plotting.reference_line(axes, 1)
        for row, (name, points) in enumerate(history.points.items()):
            styles = [*earlier, replace(palette[name], size=4.5)]
            for run, (point, style) in enumerate(zip(points, styles, strict=True)):
                if point:
                    plotting.error_bars(axes, [(row - 0.25 + 0.5 * run / (runs - 1), estimate(point))], style)

    if history.unjudged:
        subtitle = f"Not compared: {history.unjudged}."
    elif relative:
        subtitle = (
            f"Speed-up over {history.anchor} within each run. The note on the right compares the last run "
            "with the first."
        )
    else:
        subtitle = "No second implementation was timed for comparison, so a change may be due to the machine."
    notes = [_note(history, name, relative=relative) for name in history.points]
    legend = list(zip(labels[:-1], earlier, strict=True))
    return Panel(
        title,
        subtitle + plotting.tie_key(notes),
        draw,
        xlabel=plotting.SPEEDUP_LABEL if relative else "typical time of a round",
        rows=list(history.points),
        notes=notes,
        legend=[*legend, (f"{labels[-1]}, in colour", Style(MUTED))],
        name=history.case.id,
        row_height=min(0.08 + 0.09 * runs, 0.8),
    )


def _note(history: History, name: str, *, relative: bool) -> str:
    last = history.points[name][-1]
    if last is None:
        return "not ranked now"
    if not relative:
        return units.duration(last.call.typical)
    if name == history.anchor:
        return "yardstick"
    if last.gain is None:
        return "new"
    return "not comparable" if history.unjudged else plotting.claim_note(last.claim, last.gain.value)
