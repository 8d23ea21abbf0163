"""Plot each implementation's status in each scenario, and numerical error against time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ...analysis.grouping import group_by
from ...analysis.ranking import Entry, Ranking
from ...store import FAILURES, Status, Verdict
from ...store.verdict import PREDICTED
from ..data import ReportData
from ..tables.timings import marks_key, phase_label, row_label
from ..tables.verdicts import contenders
from ..wording import listed, ranks
from . import plotting
from .palette import MUTED, Palette, Style
from .panel import Panel

# The worst status comes first. Failures are dark and have a letter, so that the matrix also reads in grey.
_STATUSES: dict[Status, tuple[str, str]] = {
    "wrong": ("#B2182B", "W"),
    "crash": ("#1f2328", "C"),
    "hang": ("#542788", "H"),
    "error": ("#B35806", "E"),
    "pass": ("#b7dbe8", ""),
    "skipped": ("#f0f0f0", "–"),
}
_FEW_METRICS = 4


def matrices(data: ReportData) -> dict[str, list[Panel]]:
    """Plot each metric's statuses. With many metrics, plot one matrix for all and one for each that fails."""
    verdicts = data.run.records.verdicts
    by_metric = group_by(verdicts, lambda verdict: verdict.metric)
    # All matrices order their columns alike, with the timed cases' workloads last.
    columns = list(dict.fromkeys(one.scenario for one in sorted(verdicts, key=lambda one: bool(one.case))))

    def of(metric: str) -> Panel:
        present = {verdict.scenario for verdict in by_metric[metric]}
        shown = [column for column in columns if column in present]
        return replace(_matrix(metric, by_metric[metric], shown), name=metric)

    if len(by_metric) <= _FEW_METRICS:
        return {"": list(map(of, by_metric))}
    failing = {metric: [of(metric)] for metric, some in by_metric.items() if any(one.failed for one in some)}
    return {"": [_matrix(f"All {len(by_metric)} metrics", verdicts, columns)], **failing}


def errors(data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Plot error against time for each metric and dtype, in its largest case where any result is inexact."""
    largest: dict[tuple[str, str | None], Ranking] = {}
    for ranking in sorted(data.rankings, key=lambda one: data.sizes[one.case.id].total_rows or 0):
        known = [error for _, error in _known_errors(ranking)]
        if len(known) > 1 and any(known):
            largest[ranking.case.metric.label, ranking.case.dtype] = ranking
    for ranking in data.rankings:
        if largest.get((ranking.case.metric.label, ranking.case.dtype)) is ranking:
            yield _errors(data.heading(ranking.case), ranking, palette)


def _matrix(title: str, verdicts: Sequence[Verdict], columns: Sequence[str]) -> Panel:
    rows = contenders(verdicts)
    groups = group_by(verdicts, lambda one: (columns.index(one.scenario), rows.index(one.contender)))
    severity = list(_STATUSES).index
    cells = {place: min((one.status for one in some), key=severity) for place, some in groups.items()}

    def draw(axes: Axes) -> None:
        corners = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))
        for status, (colour, letter) in _STATUSES.items():
            places = [place for place, worst in cells.items() if worst == status]
            squares = [[(x + dx, y + dy) for dx, dy in corners] for x, y in places]
            tiles = PolyCollection(squares, facecolor=colour, edgecolor="white", linewidth=0.8)
            axes.add_collection(tiles, autolim=False)
            if status in FAILURES:
                for x, y in places:
                    axes.text(x, y, letter, color="white", fontsize=6, ha="center", va="center_baseline")
            elif letter and places:
                axes.plot(*zip(*places, strict=True), "_", color=MUTED, markersize=3, markeredgewidth=0.6)

    legend = [
        (f"{letter} {status}".strip(), Style(colour, "s", size=7))
        for status, (colour, letter) in _STATUSES.items()
        if status in cells.values()
    ]
    sizes = {verdict.world_size for verdict in verdicts}
    subtitle = f"The worst outcome at {ranks(sizes)}." if len(sizes) > 1 else f"At {ranks(sizes)}."
    if len(cells) < len(rows) * len(columns):
        subtitle += " A white cell was not run."
    oracles = {verdict.oracle for verdict in verdicts if verdict.status != "skipped"}
    if "one-process" in oracles:
        subtitle += (
            f" {'Some are compared' if len(oracles) > 1 else 'Compared'} with one process, not a reference."
        )
    if predicted := listed(verdict.scenario for verdict in verdicts if verdict.reason.startswith(PREDICTED)):
        subtitle += f" {predicted}: {PREDICTED}."
    return Panel(title, subtitle, draw, rows=rows, columns=columns, legend=legend, row_height=0.16)


def _known_errors(ranking: Ranking) -> list[tuple[Entry, float]]:
    return [(e, e.verdict.error) for e in ranking.ranked() if e.verdict and e.verdict.error is not None]


def _errors(title: str, ranking: Ranking, palette: Palette) -> Panel:
    points = [(entry, plotting.typical(entry, "total"), error) for entry, error in _known_errors(ranking)]
    inexact = [error for _, _, error in points if error]
    # Zero has no place on a logarithmic scale, so it gets a line of its own below the rest.
    zero = min(inexact) / max(10.0, (max(inexact) / min(inexact)) ** 0.25)

    def draw(axes: Axes) -> None:
        plotting.log_scale(axes, "x", (time for _, time, _ in points), plotting.time_tick)
        exact = len(inexact) < len(points)
        heights = [min(inexact) / 2, max(inexact) * 2]
        if exact:
            heights.append(zero)
        plotting.log_scale(axes, "y", heights, plotting.power_tick)
        if exact:
            ticks = [tick for tick in axes.get_yticks() if tick > (zero * min(inexact)) ** 0.5]
            axes.set_yticks([zero, *ticks], ["exact", *map(plotting.power_tick, ticks)])
        for entry, time, error in points:
            axes.plot(time, error or zero, **palette[entry.contender.label].points)

    oracle = "the float64 reference" if ranking.case.oracle == "reference" else "itself in one process"
    subtitle = f"Each is compared with {oracle}, on the timed data. The lower left is best."
    subtitle = " ".join([subtitle, *marks_key(entry for entry, _, _ in points)])
    legend = [(row_label(entry), palette[entry.contender.label]) for entry, _, _ in points]
    xlabel = f"typical time of {phase_label(ranking, 'total')}"
    return Panel(title, subtitle, draw, xlabel, "relative error", legend=legend, name=ranking.case.id)
