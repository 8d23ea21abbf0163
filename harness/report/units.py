"""Format numbers for people: with three significant digits, and always with a unit."""

import math
from collections.abc import Callable, Sequence

UNKNOWN = "?"

_TIMES = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_SIZES = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))


def digits(value: float, significant: int = 3) -> str:
    """Format a number as `0.0123`, `12.0` or `1230`. Only very small or large ones get an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{significant - 1}e}"
    return f"{value:.{_decimals(value, significant)}f}"


def time_unit(seconds: float) -> tuple[float, str]:
    """Choose the unit that suits a time, and return its length in seconds and its name."""
    return next((unit for unit in _TIMES if abs(seconds) >= unit[0] * 0.9995), _TIMES[-1])


def duration(seconds: float | None) -> str:
    """Format a time as `12.3 µs`."""
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    if seconds == 0:
        return "0 s"
    scale, name = time_unit(seconds)
    return f"{digits(seconds / scale)} {name}"


def mean_and_std(mean: float, std: float | None) -> str:
    """Format as `12.3 ± 0.4 µs`, or give the mean alone if there is no deviation, as for one sample."""
    if std is None or not math.isfinite(std) or not math.isfinite(mean):
        return duration(mean)
    scale, name = time_unit(mean)
    decimals = _decimals(mean / scale, 3)
    if std and _decimals(std / scale, 1) > decimals:
        decimals += 1  # Otherwise a small deviation would show as zero.
    return f"{mean / scale:.{decimals}f} ± {std / scale:.{decimals}f} {name}"


def duration_interval(seconds: float, low: float | None = None, high: float | None = None) -> str:
    """Format a difference of times, which may be negative, as `12.3 µs [11.9, 12.8]`."""
    if low is None or high is None or not math.isfinite(low) or not math.isfinite(high):
        return duration(seconds)
    largest = max(abs(seconds), abs(low), abs(high))
    scale, name = time_unit(largest)
    decimals = _decimals(largest / scale, 3)
    middle, start, end = (f"{value / scale:.{decimals}f}" for value in (seconds, low, high))
    return f"{middle} {name} [{start}, {end}]"


def ratio(value: float | None, low: float | None = None, high: float | None = None) -> str:
    """Format a ratio as `1.06× [1.05, 1.07]`, or as `1.06×` if it has no interval."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if low is None or high is None:
        return f"{digits(value)}×"
    return "{}× [{}, {}]".format(digits(value), *bounds(value, low, high))


def bounds(value: float, low: float, high: float) -> tuple[str, str]:
    """Format a ratio's bounds. Two noisy launches give absurd ones, which are cut to `<0.001` or `>1000`."""
    floor, ceiling = 1 / _far_above(1 / value if value else 1), _far_above(value)
    return f"<{floor:g}" if low < floor else digits(low), f">{ceiling:g}" if high > ceiling else digits(high)


def percent(share: float | None, *, signed: bool = False) -> str:
    """Format `0.062` as `6.2%`, or as `+6.2%` if `signed`."""
    if share is None or not math.isfinite(share):
        return UNKNOWN
    return f"{100 * share:{'+' if signed else ''}.{1 if abs(share) >= 0.00995 else 2}f}%"


def percent_interval(share: float, low: float | None = None, high: float | None = None) -> str:
    """Format a share and its interval as `+6.2% [+5.7, +6.8]`."""
    if low is None or high is None:
        return percent(share, signed=True)
    ceiling = _far_above(100 * share)
    start, end = f"{100 * low:+.1f}", f">{ceiling:g}" if 100 * high > ceiling else f"{100 * high:+.1f}"
    return f"{100 * share:+.1f}% [{start}, {end}]"


def size(count: float | None) -> str:
    """Format a number of bytes as `48 B` or `1.95 MiB`."""
    if count is None:
        return UNKNOWN
    for scale, name in _SIZES:
        if abs(count) >= scale:
            return f"{digits(count / scale)} {name}"
    return f"{amount(count)} B"


def amount(count: float | None) -> str:
    """Format a count, which may be an average, as `2` or `0.25`."""
    if count is None:
        return UNKNOWN
    return f"{count:.0f}" if abs(count) >= 100 else f"{count:.3g}"


def span(values: Sequence[float], formatter: Callable[[float], str]) -> str:
    """Format the least and the greatest value as `2.10× to 3.40×`, or one of them if they read alike."""
    return " to ".join(dict.fromkeys(map(formatter, (min(values), max(values)))))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Put a count before its noun: `1 rank`, `2 ranks`."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def _far_above(value: float) -> float:
    """Return the least power of ten that is at least 1000 and at least ten times the value."""
    return 10.0 ** math.ceil(math.log10(max(value, 100)) + 1)


def _decimals(value: float, significant: int) -> int:
    # Rounding first keeps 9.996 at `10.0`.
    exponent = int(f"{value:.{significant - 1}e}".partition("e")[2])
    return max(0, significant - 1 - exponent)
