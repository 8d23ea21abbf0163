"""Plot time along one axis, from the cases that differ in that axis alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ...analysis.ranking import Ranking
from ...analysis.series import Phase
from ...store import Case
from ..data import ReportData
from ..tables.timings import is_loop, marks_key, phase_label, row_label
from ..titles import series_title
from ..wording import listed
from . import plotting
from .palette import MUTED, Palette, Style
from .panel import Panel
from .samples import negligible_data_flow

_AXES = {
    "world_size": "world size (ranks)",
    "batch_size": "batch size (rows a rank)",
    "num_classes": "classes",
}
_FLOOR = "memory floor (a plain read)"
_MOST_TICKS = 7


def scaling(rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Yield a panel for each series of one metric's cases that differ in a single axis."""
    for axis in _AXES:
        # The time of one update does not depend on how many a round has, and large batches get fewer.
        free = {axis} if axis == "world_size" else {axis, "batches"}
        lines: dict[tuple[object, ...], dict[int, Ranking]] = defaultdict(dict)
        for ranking in rankings:
            if ranking.baseline and (place := _place(ranking.case, axis, data)):
                others = tuple(value for name, value in ranking.case.axes.items() if name not in free)
                lines[others].setdefault(place, ranking)
        for line in lines.values():
            if len(line) > 1:
                yield _panel(axis, dict(sorted(line.items())), data, palette)


def _place(case: Case, axis: str, data: ReportData) -> int | None:
    """Return the case's value on the axis. A batch may have fewer or other rows than were asked for."""
    if axis == "batch_size" and case.batch_size and (shapes := data.shapes[case.id]):
        return max(shape.sizes[0][1] for shape in shapes)
    place: int | None = case.axes[axis]
    return place


def _panel(axis: str, line: dict[int, Ranking], data: ReportData, palette: Palette) -> Panel:
    first = next(iter(line.values()))
    phase, ylabel = _phase(axis, first)
    curves: dict[tuple[str, Style], dict[int, float]] = defaultdict(dict)
    negligible = all(map(negligible_data_flow, line.values()))
    for place, ranking in line.items():
        for entry in ranking.entries:
            if phase not in entry.phases or (negligible and entry.contender.role == "data-only"):
                continue
            if entry.ranked:
                key = row_label(entry), replace(palette[entry.contender.label], line="-", size=4.5)
            elif entry.contender.role == "plain-read":
                key = _FLOOR, Style(MUTED, "", line="--")
            else:
                dashes = ":" if entry.contender.role == "no-metric" else "-."
                key = entry.contender.label, Style(MUTED, "", line=dashes)
            curves[key][place] = plotting.typical(entry, phase)
    shared = {place: text for place, ranking in line.items() if (text := data.oversubscription(ranking.case))}

    def draw(axes: Axes) -> None:
        times = (time for curve in curves.values() for time in curve.values())
        plotting.log_scale(axes, "y", times, plotting.time_tick)
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        ticks = _spaced_ticks(list(line))
        axes.set_xticks(ticks, [f"{_count(tick)}*" if tick in shared else _count(tick) for tick in ticks])
        for (_, style), curve in curves.items():
            axes.plot(list(curve), list(curve.values()), **style.points)

    title = series_title([ranking.case for ranking in line.values()], axis, data.shapes)
    subtitle = f"Typical times, by {_AXES[axis].partition(' (')[0]}."
    subtitle = " ".join([subtitle, *marks_key(entry for each in line.values() for entry in each.ranked())])
    if shared:
        subtitle += f" * Has {listed(shared.values())}: no measure of scaling."
    return Panel(
        title, subtitle, draw, _AXES[axis], ylabel, legend=list(curves), name=f"{axis}.{first.case.id}"
    )


def _phase(axis: str, ranking: Ranking) -> tuple[Phase, str]:
    """Choose the phase that the axis affects, and the label for its time."""
    if axis == "world_size":
        return ("total", "time of a round") if is_loop(ranking) else ("compute", "time of one compute()")
    return "update", f"time of {phase_label(ranking, 'update')}"


def _spaced_ticks(places: list[int]) -> list[int]:
    """Keep the ticks whose labels have room on a logarithmic axis."""
    least = (places[-1] / places[0]) ** (1 / (_MOST_TICKS + 1))
    kept = places[:1]
    for place in places[1:]:
        if place / kept[-1] >= least:
            kept.append(place)
    return kept


def _count(count: int) -> str:
    for scale, suffix in ((10**6, "M"), (2**20, "Mi")):
        if count % scale == 0:
            return f"{count // scale}{suffix}"
    return str(count)
