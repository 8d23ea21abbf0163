"""Set up scales with readable ticks, and draw the elements that several figures share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from ...analysis.estimates import Estimate
from ...analysis.pairing import RESOLUTION
from ...analysis.ranking import Claim, Entry
from ...analysis.series import Phase
from .. import units
from .palette import INK, Style
from .text_layout import SMALL, SUPERSCRIPTS, inches

SPEEDUP_LABEL = "speed-up, with its 95% interval"

_MARGIN = 0.06
_LEAST_SPAN = 0.08
_MOST_TICKS = 6
_RAISED = str.maketrans("-0123456789", SUPERSCRIPTS)


Formatter = Callable[[float], str]


def typical(entry: Entry, phase: Phase) -> float:
    """Return the typical time of a call, but never zero, which a logarithmic scale cannot show."""
    return max(entry.phases[phase].call.typical, RESOLUTION)


def log_scale(axes: Axes, which: Literal["x", "y"], values: Iterable[float], formatter: Formatter) -> None:
    """Give an axis a logarithmic scale that holds the values."""
    exponents = [math.log10(value) for value in values if 0 < value < math.inf] or [math.log10(RESOLUTION)]
    low, high = min(exponents), max(exponents)
    margin = max((high - low) * _MARGIN, (_LEAST_SPAN - (high - low)) / 2)
    limits = 10 ** (low - margin), 10 ** (high + margin)
    axes.set(**{f"{which}scale": "log", f"{which}lim": limits})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_minor_locator(NullLocator())
    _set_ticks(axes, which, _log_ticks(*limits), formatter)


def time_scale(axes: Axes, seconds: Iterable[float]) -> None:
    log_scale(axes, "y", seconds, time_tick)


def size_scale(axes: Axes, sizes: Iterable[float]) -> None:
    """Give the y axis a logarithmic scale of bytes, with ticks at powers of two."""
    values = list(sizes)
    low, high = math.floor(math.log2(min(values) / 1.1)), math.ceil(math.log2(max(values) * 1.1))
    axes.set(yscale="log", ylim=(2.0**low, 2.0**high))
    axes.yaxis.set_minor_locator(NullLocator())
    powers = range(max(low, 0), high + 1)
    choices = ([2.0**power for power in powers if power % stride == 0] for stride in (1, 2, 5, 10))
    _set_ticks(axes, "y", choices, size_tick)


def size_tick(size: float) -> str:
    number, unit = units.size(size).split()
    return f"{float(number):g} {unit}"


def linear_ticks(axes: Axes, limits: tuple[float, float], formatter: Formatter) -> None:
    axes.set_xlim(limits)
    _set_ticks(axes, "x", _even_ticks(*limits), formatter)


def time_tick(seconds: float) -> str:
    scale, name = units.time_unit(seconds)
    return f"{seconds / scale:.4g} {name}" if seconds else "0"


def ratio_tick(ratio: float) -> str:
    return f"{ratio:g}×"


def power_tick(value: float) -> str:
    factor, _, exponent = f"{value:.0e}".partition("e")
    power = "10" + str(int(exponent)).translate(_RAISED)
    return power if factor == "1" else f"{factor}×{power}"


def claim_note(claim: Claim | None, ratio: float) -> str:
    """Word a claim for the note beside a row. A panel that shows a tie explains it with `tie_key`."""
    word = "tie" if claim == "no detectable difference" else claim or "no interval"
    return f"{word}: {units.ratio(ratio)}"


def tie_key(notes: Iterable[str]) -> str:
    return (
        " A tie means that no difference could be detected."
        if any(note.startswith("tie:") for note in notes)
        else ""
    )


def extent(estimates: Iterable[Estimate]) -> list[float]:
    """Return the values that a scale of ratios must hold, clipping the huge bounds of two launches."""
    return [
        min(max(end, each.value / 3), each.value * 3)
        for each in estimates
        for end in (each.value, *(each.interval or ()))
    ]


def error_bars(axes: Axes, points: Sequence[tuple[float, Estimate]], style: Style) -> None:
    """Draw each (y, estimate) as a marker on a bar over its interval. A clipped bar ends in an arrow."""
    left, right = axes.get_xlim()
    xs: list[float] = []
    ys: list[float] = []
    for y, estimate in points:
        if estimate.interval is None:
            continue
        low, high = estimate.interval
        xs += [max(low, left), min(high, right), math.nan]
        ys += [y, y, math.nan]
        for beyond, edge, arrow in ((low < left, left, 4), (high > right, right, 5)):
            if beyond:
                axes.plot(edge, y, marker=arrow, markersize=3, color=style.colour, clip_on=False)
    if xs:
        axes.plot(xs, ys, color=style.colour, solid_capstyle="butt", zorder=3)
    axes.plot([estimate.value for _, estimate in points], [y for y, _ in points], zorder=4, **style.points)


def reference_line(axes: Axes, x: float) -> None:
    axes.axvline(x, color=INK, linewidth=0.7, zorder=2)


def _log_ticks(low: float, high: float) -> Iterator[list[float]]:
    """Yield candidate sets of ticks, the finest first."""
    if high / low < 4:
        yield from _even_ticks(low, high)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    powers = (((1,), stride) for stride in range(1, len(decades)))
    for steps, stride in (((1, 2, 5), 1), ((1, 3), 1), *powers):
        ticks = (step * 10.0**decade for decade in decades if decade % stride == 0 for step in steps)
        yield [tick for tick in ticks if low <= tick <= high]


def _even_ticks(low: float, high: float) -> Iterator[list[float]]:
    for count in range(_MOST_TICKS, 0, -1):
        ticks = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high)
        yield [float(tick) for tick in ticks if low <= tick <= high]


def _set_ticks(
    axes: Axes, which: Literal["x", "y"], choices: Iterable[list[float]], formatter: Formatter
) -> None:
    """Set the first of the candidate sets of ticks whose labels do not overlap."""
    index = "xy".index(which)
    ticks: list[float] = []
    for ticks in choices:
        places = [axes.transData.transform((tick, tick))[index] / axes.figure.dpi for tick in ticks]
        sizes = [inches(formatter(tick), SMALL) + 0.1 if which == "x" else 0.2 for tick in ticks]
        pairs = pairwise(zip(places, sizes, strict=True))
        apart = all(b - a >= (first + second) / 2 for (a, first), (b, second) in pairs)
        if len(ticks) <= _MOST_TICKS and apart:
            break
    (axes.xaxis, axes.yaxis)[index].set_ticks(ticks, [formatter(tick) for tick in ticks])
