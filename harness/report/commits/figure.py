"""Plot each timing's ratio to the start's against the commits, with its intervals, steps and drifts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...analysis.estimates import Estimate
from ...analysis.grouping import group_by
from ...store.history import Change, CommitHistory
from ..figures import plotting
from ..figures.palette import GREY, INK, MUTED, Palette, Style
from ..figures.panel import Panel, Panels
from ..figures.text_layout import SMALL
from ..titles import full_titles
from . import tables, wording

TOPICS = {
    "history": (
        "Time by commit",
        "This is the timing that changed most, as a ratio to the start of the range. Lower is faster.",
    ),
    "timings": (
        "All timings",
        "Each commit was timed alternately with the start, so changes in the machine's speed cancel out.",
    ),
}

Line = dict[int, Estimate]
"""One contender's ratios, by the number of the commit."""

_COLOURS = {"bad": "#b2182b", "warn": "#8a5300", "good": "#11694a"}
_UNUSABLE = Style(INK, "x", size=4)
_NOT_TIMED = Style(_COLOURS["bad"], "o", hollow=True, size=4)
_DRIFT = Style("#f3e3c3", "s", size=7)
_UPRIGHT: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "top", "fontsize": SMALL - 1}
_LABEL_INCHES = 0.12
"""The width of an upright label. Steps that are closer than this share the room."""


def panels(history: CommitHistory) -> Panels:
    """Return the panels by topic and then by metric: one for each phase of each case."""
    lines: dict[tuple[str, str, str], dict[str, Line]] = defaultdict(dict)
    for number, commit in enumerate(history.commits):
        for one in commit.timings:
            if ratio := wording.estimate(one.ratio):
                line = lines[one.metric, one.where, one.what].setdefault(
                    one.contender, {0: Estimate(1.0, None)}
                )
                line[number] = ratio
    found = {key: _panel(history, *key, by_contender) for key, by_contender in lines.items()}
    by_metric = {
        metric: [found[key] for key in keys] for metric, keys in group_by(found, lambda key: key[0]).items()
    }
    if (main := history.timing) is None:
        return {"timings": by_metric}
    headline = replace(found[main.metric, main.where, main.what], name="", size=(5.6, 2.4))
    return {"history": {"": [headline]}, "timings": by_metric}


def _panel(history: CommitHistory, metric: str, case: str, phase: str, lines: dict[str, Line]) -> Panel:
    commits = history.commits
    numbers = {one.commit: number for number, one in enumerate(commits)}
    palette = Palette(one for each in history.setup.cases for one in each.contenders)
    styles = {name: replace(palette.get(name, Style(MUTED)), size=4) for name in lines}

    def shows_here(change: Change) -> bool:
        """A change of time is marked where it was seen, and any other in all panels of its metric."""
        seen = any((one.where, one.what) == (case, phase) for one in change.checks)
        return change.metric == metric and change.contender in lines and (seen or change.ratio is None)

    steps, drifts = (list(filter(shows_here, changes)) for changes in (history.steps, history.drifts))
    marks = {
        ("cannot be imported or used", _UNUSABLE): [
            n for n, one in enumerate(commits) if one.state == "unusable"
        ],
        ("checked, but could not be timed", _NOT_TIMED): [
            number
            for number, one in enumerate(commits)
            if one.state in ("timed", "not timed") and not any(number in line for line in lines.values())
        ],
    }

    def draw(axes: Axes) -> None:
        values = plotting.extent(ratio for line in lines.values() for ratio in line.values())
        # Leave room for the marks below the data, and for the steps' labels above.
        spread = max(max(values) / min(values), 1.2)
        limits = min(values) / spread**0.15, max(values) * spread ** (0.75 if steps else 0)
        plotting.log_scale(axes, "y", limits, plotting.ratio_tick)
        _commit_axis(axes, [one.commit for one in commits])
        axes.axhline(1, color=INK, linewidth=0.7, zorder=2)
        for drift in drifts:
            axes.axvspan(
                numbers[drift.base], numbers[drift.commit], 0, 0.08, color=_DRIFT.colour, linewidth=0
            )
        _mark_steps(axes, steps, numbers)
        for name, line in lines.items():
            _draw_line(axes, history, line, styles[name])
        for (_, style), places in marks.items():
            axes.plot(
                places, [0.04] * len(places), transform=axes.get_xaxis_transform(), zorder=5, **style.points
            )

    subtitle = (
        f"Relative to the start, {wording.short(commits[0].commit)}. Bars are 95% confidence intervals."
    )
    if steps:
        subtitle += " A dashed line marks a commit at which something changed."
    if any(len(step.suspects) > 1 for step in steps):
        subtitle += " A change marked ? may be due to any commit in the grey band."
    title = full_titles(history.setup.cases, {}).get(case, case)
    return Panel(
        f"{phase}() of {title}",
        subtitle,
        draw,
        xlabel=f"commit, from {commits[0].date:%Y-%m-%d} to {commits[-1].date:%Y-%m-%d}",
        ylabel="time / start's time",
        legend=[
            *styles.items(),
            *(key for key, places in marks.items() if places),
            *[("gradual change (drift)", _DRIFT)][: len(drifts)],
        ],
        name=f"{case}.{phase}",
    )


def _commit_axis(axes: Axes, commits: list[str]) -> None:
    last = len(commits) - 1
    axes.set_xlim(-0.03 * last, 1.03 * last)
    ticks = [int(tick) for tick in MaxNLocator(5, integer=True).tick_values(0, last) if 0 <= tick <= last]
    axes.set_xticks(ticks, [wording.short(commits[tick]) for tick in ticks])
    axes.grid(visible=False, axis="x")


def _draw_line(axes: Axes, history: CommitHistory, line: Line, style: Style) -> None:
    """Join the ratios. A skipped commit has its parent's, and one that ran without a time breaks the line."""
    path: dict[int, float] = {}
    for number, commit in enumerate(history.commits):
        if number in line:
            path[number] = line[number].value
        elif commit.state == "skipped" and number - 1 in path:
            path[number] = path[number - 1]
        elif commit.state not in ("skipped", "not measured"):
            path[number] = math.nan
    axes.plot(list(path), list(path.values()), color=style.colour, linewidth=0.8, alpha=0.6, zorder=3)
    bars = {number: ratio.interval for number, ratio in line.items() if ratio.interval}
    if bars:
        axes.vlines(list(bars), *zip(*bars.values(), strict=True), color=style.colour, zorder=3)
    axes.plot(list(line), [ratio.value for ratio in line.values()], zorder=4, **style.points)


def _mark_steps(axes: Axes, steps: list[Change], numbers: Mapping[str, int]) -> None:
    low, high = axes.get_xlim()
    width = _LABEL_INCHES * axes.figure.dpi * (high - low) / axes.bbox.width
    free = -math.inf
    for commit, its in group_by(steps, lambda step: step.commit).items():
        number, first = numbers[commit], min(numbers[one] for step in its for one in (*step.suspects, commit))
        colour = _COLOURS[min((tables.tone(step.outcome) for step in its), key=list(_COLOURS).index)]
        axes.axvline(number, color=colour, linewidth=0.7, linestyle="--", zorder=1)
        if first < number:
            axes.axvspan(first, number, color=GREY, alpha=0.2, linewidth=0, zorder=0)
        # A label stands to the left of its line, or as near to that as the one before leaves room.
        if (place := max(number - width / 2, free)) < number + 2 * width:
            outcomes = ", ".join(dict.fromkeys(step.outcome for step in its))
            text = f"{wording.short(commit)}{'?' if first < number else ''} {outcomes}"
            axes.text(place, 0.99, text, transform=axes.get_xaxis_transform(), color=colour, **_UPRIGHT)
            free = place + width
