"""Find the cases that differ along one axis alone, and plot a curve for each contender over them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ...analysis.ranking import Entry, Ranking
from ...analysis.series import Phase
from ...store import Case
from ..data import ReportData
from ..tables.timings import marks_key, row_label
from ..titles import series_title
from ..wording import listed
from . import plotting
from .palette import MUTED, Palette, Style
from .panel import Panel
from .samples import negligible_data_flow

Curves = dict[tuple[str, Style], dict[int, float]]
"""For each entry of the legend, its height at each place on the axis."""

_FOR_SCALE = {
    "plain-read": ("only reading the inputs", "--"),
    "plain-sort": ("only sorting the scores", "-."),
    "no-metric": ("the loop without a metric", ":"),
    "data-only": ("only loading the data", "-."),
}
_MOST_TICKS = 7


def along(axis: str, rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator["Series"]:
    """Yield each series of two or more of one metric's cases that differ in this axis alone."""
    lines: dict[tuple[object, ...], dict[int, Ranking]] = defaultdict(dict)
    for ranking in rankings:
        if ranking.baseline and (place := _place(ranking.case, axis, data)):
            lines[_other_axes(ranking.case, axis)].setdefault(place, ranking)
    for line in lines.values():
        if len(line) > 1:
            yield Series(axis, dict(sorted(line.items())), data, palette)


@dataclass(frozen=True)
class Series:
    axis: str
    rankings: dict[int, Ranking]
    """The cases by their place on the axis, in its order."""
    data: ReportData
    palette: Palette

    @property
    def first(self) -> Ranking:
        return next(iter(self.rankings.values()))

    def times(self, phase: Phase) -> Curves:
        """Return the typical times in a phase, those of the loops that were timed for scale included."""
        negligible = all(map(negligible_data_flow, self.rankings.values()))

        def typical(ranking: Ranking, entry: Entry) -> float | None:
            if phase not in entry.phases or (negligible and entry.contender.role == "data-only"):
                return None
            return plotting.typical(entry, phase)

        return self.curves(typical)

    def curves(self, height: Callable[[Ranking, Entry], float | None]) -> Curves:
        found: dict[str, dict[int, float]] = defaultdict(dict)
        keys: dict[str, tuple[str, Style]] = {}
        for place, ranking in self.rankings.items():
            for entry in ranking.entries:
                if entry.phases and (value := height(ranking, entry)) is not None:
                    found[entry.contender.label][place] = value
                    keys[entry.contender.label] = self._legend_entry(entry)
        return {keys[label]: curve for label, curve in found.items()}

    def panel(
        self,
        curves: Curves,
        scale: Callable[[Axes, Iterable[float]], None],
        subtitle: str,
        ylabel: str,
        *,
        name: str,
    ) -> Panel:
        """Plot the curves on logarithmic scales. `scale` sets up the y axis for their values."""
        cases = [ranking.case for ranking in self.rankings.values()]
        shared = {
            at: text for at, one in self.rankings.items() if (text := self.data.oversubscription(one.case))
        }

        def draw(axes: Axes) -> None:
            scale(axes, (value for curve in curves.values() for value in curve.values()))
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            ticks = _spaced_ticks(list(self.rankings))
            axes.set_xticks(ticks, [f"{_count(tick)}*" if tick in shared else _count(tick) for tick in ticks])
            for (_, style), curve in curves.items():
                axes.plot(list(curve), list(curve.values()), **style.points)

        entries = [entry for ranking in self.rankings.values() for entry in ranking.entries]
        sentences = [subtitle, *marks_key(entry for entry in entries if entry.ranked)]
        if failed := listed(
            (one.contender.label for one in entries if one.verdict and one.verdict.failed), 4
        ):
            sentences.append(f"Not drawn where it failed: {failed}.")
        if shared:
            sentences.append(
                f"* This case has {listed(shared.values())}, so its time is no measure of scaling."
            )
        title = series_title(cases, self.axis, self.data.sizes)
        xlabel = _axis_label(self.axis, cases[0])
        return Panel(
            title,
            " ".join(sentences),
            draw,
            xlabel,
            ylabel,
            legend=list(curves),
            name=f"{name}.{cases[0].id}",
        )

    def _legend_entry(self, entry: Entry) -> tuple[str, Style]:
        if entry.ranked:
            return row_label(entry), replace(self.palette[entry.contender.label], line="-", size=4.5)
        meaning, dashes = _FOR_SCALE[entry.contender.role]
        return meaning, Style(MUTED, "", line=dashes)


def _axis_label(axis: str, case: Case) -> str:
    rows = f"{case.row_name}s"
    return {
        "world_size": "world size (ranks)",
        "batch_size": f"batch size ({rows} in one update)",
        "num_classes": "classes",
        "total_rows": f"{rows} in all" if case.world_size == 1 else f"{rows} on all ranks together",
    }[axis]


def _place(case: Case, axis: str, data: ReportData) -> int | None:
    """Return the case's value on the axis. A workload may give fewer or other rows than were asked for."""
    size = data.sizes[case.id]
    if axis == "total_rows":
        return size.total_rows
    if axis == "batch_size" and case.batch_size and size.shapes:
        return max(shape.sizes[0][1] for shape in size.shapes)
    place: int | None = case.axes[axis]
    return place


def _other_axes(case: Case, axis: str) -> tuple[object, ...]:
    """Return what must be equal for two cases to lie on one line along the axis."""
    others = case.axes | {axis: None}
    # The time of one update does not depend on how many a round has, and large batches get fewer.
    if axis != "world_size" or case.total_rows:
        others["batches"] = None
    return tuple(others.values())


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
    return f"{count // 1000}k" if count >= 10_000 and count % 1000 == 0 else f"{count:,}"
