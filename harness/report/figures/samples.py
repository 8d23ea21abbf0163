"""Plot the raw rounds of a case, to show how they spread and how they drift."""

import math

import numpy as np
from matplotlib.axes import Axes

from ...analysis.estimates import Estimate, Floats
from ...analysis.pairing import RESOLUTION
from ...analysis.ranking import Entry, Ranking
from .. import units
from ..tables.timings import marks_key, phase_label, row_label, timed_entries
from ..wording import listed
from . import plotting
from .palette import MUTED, Palette
from .panel import Panel

_MOST_POINTS = 500
_GOLDEN = (math.sqrt(5) - 1) / 2


def spread(title: str, ranking: Ranking, palette: Palette) -> Panel | None:
    """Plot each contender's rounds as dots, below their mean and standard deviation."""
    if not ranking.baseline:
        return None
    entries, left_out = timed_entries(ranking, "total"), ""
    if data_flow := negligible_data_flow(ranking):
        entries = [entry for entry in entries if entry is not data_flow]
        left_out = f" Only loading the data takes {units.duration(data_flow.phases['total'].round.typical)}."
    summaries = [entry.phases["total"].round for entry in entries]
    rounds = [_thinned(_rounds(entry)) for entry in entries]

    def draw(axes: Axes) -> None:
        ends = [end for seconds in rounds for end in (seconds.min(), seconds.max())]
        ends += [summary.mean + (summary.std or 0) for summary in summaries]
        plotting.log_scale(axes, "x", ends, plotting.time_tick)
        for row, (entry, summary, seconds) in enumerate(zip(entries, summaries, rounds, strict=True)):
            style = palette[entry.contender.label]
            # Scatter the dots evenly and repeatably, in a band below the mean so that neither hides.
            heights = row + 0.08 + 0.3 * (np.arange(len(seconds)) * _GOLDEN % 1)
            dots = np.repeat(np.column_stack([seconds, heights]), 3, axis=0)
            dots[1::3, 1] += 0.02
            dots[2::3] = math.nan
            # One path of short strokes takes a fraction of the bytes of as many markers.
            axes.plot(*dots.T, color=style.colour, alpha=0.55, lw=1.2, solid_capstyle="round", snap=False)
            mean, std = summary.mean, summary.std
            deviation = None if std is None else (mean - std, mean + std)
            plotting.error_bars(axes, [(row - 0.18, Estimate(max(mean, RESOLUTION), deviation))], style)

    count = max(summary.n for summary in summaries)
    shown = f"{_MOST_POINTS} of {count} rounds" if count > _MOST_POINTS else f"each round (n = {count})"
    return Panel(
        title,
        f"The mean ± standard deviation, with a dot for {shown}.{left_out}{footnote(ranking)}",
        draw,
        xlabel=f"time of {phase_label(ranking, 'total')}",
        rows=[row_label(entry) for entry in entries],
        notes=[units.mean_and_std(summary.mean, summary.std) for summary in summaries],
        row_height=0.23,
    )


def drift(title: str, ranking: Ranking, palette: Palette) -> Panel | None:
    """Plot each contender's rounds in the order taken, relative to their median."""
    entries = timed_entries(ranking, "total")
    series = [entry.phases["total"].series for entry in entries]
    lengths = {launch: len(seconds) for each in series for launch, seconds in each.items()}
    if not ranking.baseline or sum(lengths.values()) < 3:
        return None
    launches = sorted(lengths)
    starts = dict(zip(launches, np.cumsum([0, *(lengths[launch] for launch in launches)]), strict=False))
    medians = [max(entry.phases["total"].round.median, RESOLUTION) for entry in entries]

    def draw(axes: Axes) -> None:
        total = sum(lengths.values())
        plotting.linear_ticks(axes, (0, total + 1), lambda tick: f"{tick:g}" if tick % 1 == 0 else "")
        axes.grid(visible=False)
        if len(launches) <= 50:
            borders = [starts[launch] + 0.5 for launch in launches[1:]]
            axes.vlines(borders, -0.5, len(entries) - 0.5, MUTED, "dotted", linewidth=0.5)
        for row, (entry, each, median) in enumerate(zip(entries, series, medians, strict=True)):
            places = np.concatenate([starts[key] + 1 + np.arange(len(each[key])) for key in sorted(each)])
            doublings = np.clip(np.log2(_rounds(entry) / median), -1, 1)
            colour = palette[entry.contender.label].colour
            axes.plot(_thinned(places), _thinned(row - 0.48 * doublings), color=colour, linewidth=0.8)

    return Panel(
        title,
        "Each line shows a round's time, from half to twice the median that is given on the right. Dotted "
        "lines separate the launches.",
        draw,
        xlabel="rounds, in the order in which they ran",
        rows=[entry.contender.label for entry in entries],
        notes=[units.duration(median) for median in medians],
        row_height=0.23,
    )


def negligible_data_flow(ranking: Ranking) -> Entry | None:
    """Return the `data-only` loop if it is so fast that a scale which holds it would crowd the others."""
    loops = {entry.contender.role: entry for entry in ranking.entries if "total" in entry.phases}
    if not {"data-only", "no-metric"} <= loops.keys():
        return None
    data_flow, whole = (plotting.typical(loops[role], "total") for role in ("data-only", "no-metric"))
    return loops["data-only"] if data_flow < whole / 10 else None


def footnote(ranking: Ranking) -> str:
    """Name the case's failures and explain the marks, so that a panel can be shown alone."""
    failed = [entry.contender.label for entry in ranking.entries if entry.verdict and entry.verdict.failed]
    text = f" Not shown, since it failed here: {listed(failed, 4)}." if failed else ""
    return " ".join([text, *marks_key(ranking.ranked())])


def _rounds(entry: Entry) -> Floats:
    series = entry.phases["total"].series
    return np.concatenate([series[launch] for launch in sorted(series)]).clip(RESOLUTION)


def _thinned(values: Floats) -> Floats:
    indices = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS))
    return values.take(indices.round().astype(np.intp))
