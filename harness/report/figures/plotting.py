"""Scales with readable ticks, and the marks that several figures share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, NullLocator

from ...analysis.estimates import Estimate
from ...analysis.ranking import Claim
from .. import units
from .palette import INK, Style
from .text_layout import SMALL, SUPERSCRIPTS, inches

Limits = tuple[float, float]

# The clock's resolution. It stands in for zero, which a logarithmic scale cannot show.
RESOLUTION = 1e-9

_MARGIN = 0.06
_LEAST_SPAN = 0.08
_MOST_TICKS = 6
_RAISED = str.maketrans("-0123456789", SUPERSCRIPTS)


def log_scale(
    axes: Axes, which: Literal["x", "y"], values: Iterable[float], formatter: Callable[[float], str]
) -> Limits:
    """A logarithmic scale that holds the values."""
    exponents = [math.log10(value) for value in values if 0 < value < math.inf] or [math.log10(RESOLUTION)]
    low, high = min(exponents), max(exponents)
    margin = max((high - low) * _MARGIN, (_LEAST_SPAN - (high - low)) / 2)
    limits = 10 ** (low - margin), 10 ** (high + margin)
    axes.set(**{f"{which}scale": "log", f"{which}lim": limits})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_minor_locator(NullLocator())
    _set_ticks(axes, which, _log_ticks(*limits), formatter)
    return limits


def linear_ticks(axes: Axes, limits: Limits, formatter: Callable[[float], str]) -> None:
    axes.set_xlim(limits)
    _set_ticks(axes, "x", _even_ticks(*limits), formatter)


def time_tick(seconds: float) -> str:
    scale, name = units.time_unit(seconds)
    return f"{seconds / scale:.4g} {name}" if seconds else "0"


def ratio_tick(ratio: float) -> str:
    return f"{ratio:g}×"


def power_tick(value: float) -> str:
    factor, _, exponent = f"{value:.0e}".partition("e")
    return f"{factor}×" * (factor != "1") + "10" + str(int(exponent)).translate(_RAISED)


def claim_note(claim: Claim | None, ratio: float) -> str:
    """Beside a row. A panel with a tie explains the word, with `tie_key`."""
    word = "tie" if claim == "no detectable difference" else claim or "no interval"
    return f"{word}: {units.ratio(ratio)}"


def tie_key(notes: Iterable[str]) -> str:
    return " Tie: no detectable difference." * any(note.startswith("tie:") for note in notes)


def extent(estimates: Iterable[Estimate]) -> list[float]:
    """The values that a scale of ratios must hold. Two launches give bounds that would dwarf the rest."""
    return [
        min(max(end, each.value / 3), each.value * 3)
        for each in estimates
        for end in (each.value, *(each.interval or ()))
    ]


def error_bars(axes: Axes, points: Sequence[tuple[float, Estimate]], style: Style, limits: Limits) -> None:
    """A marker at each height, on a line over its interval. One that leaves the plot ends in an arrow."""
    xs: list[float] = []
    ys: list[float] = []
    for y, estimate in points:
        if estimate.interval is None:
            continue
        low, high = estimate.interval
        xs += [max(low, limits[0]), min(high, limits[1]), math.nan]
        ys += [y, y, math.nan]
        for beyond, edge, arrow in ((low < limits[0], limits[0], 4), (high > limits[1], limits[1], 5)):
            if beyond:
                axes.plot(edge, y, marker=arrow, markersize=3, color=style.colour, clip_on=False)
    if xs:
        axes.plot(xs, ys, color=style.colour, solid_capstyle="butt", zorder=3)
    axes.plot([estimate.value for _, estimate in points], [y for y, _ in points], zorder=4, **style.points)


def reference_line(axes: Axes, x: float) -> None:
    axes.axvline(x, color=INK, linewidth=0.7, zorder=2)


def stripes(axes: Axes, rows: int) -> None:
    """Every other row shaded, to lead the eye from a name to its mark."""
    bands = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in range(0, rows, 2)]
    shading = PolyCollection(bands, transform=axes.get_yaxis_transform(), facecolor="#f4f6f8", zorder=0)
    axes.add_collection(shading, autolim=False)


def _log_ticks(low: float, high: float) -> Iterator[list[float]]:
    """Choices, from the finest on."""
    if high / low < 4:
        yield from _even_ticks(low, high)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps, stride in (
        ((1, 2, 5), 1),
        ((1, 3), 1),
        *(((1,), stride) for stride in range(1, len(decades))),
    ):
        ticks = (step * 10.0**decade for decade in decades if decade % stride == 0 for step in steps)
        yield [tick for tick in ticks if low <= tick <= high]


def _even_ticks(low: float, high: float) -> Iterator[list[float]]:
    for count in range(_MOST_TICKS, 0, -1):
        ticks = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high)
        yield [float(tick) for tick in ticks if low <= tick <= high]


def _set_ticks(
    axes: Axes, which: Literal["x", "y"], choices: Iterable[list[float]], formatter: Callable[[float], str]
) -> None:
    """The first choice whose labels keep clear of each other."""
    index = "xy".index(which)
    ticks: list[float] = []
    for ticks in choices:
        places = [axes.transData.transform((tick, tick))[index] / axes.figure.dpi for tick in ticks]
        sizes = [inches(formatter(tick), SMALL) + 0.1 if which == "x" else 0.2 for tick in ticks]
        pairs = pairwise(zip(places, sizes, strict=True))
        if len(ticks) <= _MOST_TICKS and all(
            b - a >= (first + second) / 2 for (a, first), (b, second) in pairs
        ):
            break
    (axes.xaxis, axes.yaxis)[index].set_ticks(ticks, [formatter(tick) for tick in ticks])
