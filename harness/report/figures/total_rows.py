"""Plot time and memory against the total number of rows, from cases that differ in that number alone."""

from collections.abc import Callable, Iterator, Sequence

from ...analysis.ranking import Entry, Ranking
from ...analysis.series import Phase
from ..data import ReportData
from ..tables.timings import is_loop
from . import plotting, series
from .palette import Palette
from .panel import Panel


def times(rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Yield two panels for each series of one metric's cases: a whole round, and its `compute()` alone."""
    for line in series.along("total_rows", rankings, data, palette):
        work = "all steps of the loop" if is_loop(line.first) else "all updates"
        phases: dict[Phase, tuple[str, str]] = {
            "total": (f"The typical time of {work} and one compute().", "time of a round"),
            "compute": ("The typical time of the compute() after all those rows.", "time of compute()"),
        }
        for phase, (subtitle, ylabel) in phases.items():
            yield line.panel(line.times(phase), plotting.time_scale, subtitle, ylabel, name=phase)


def memory(rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Yield two panels for each series: the state after all rows, and the peak during `compute()`."""
    for line in series.along("total_rows", rankings, data, palette):
        where = ", on the rank that has most" if line.first.case.world_size > 1 else ""
        fields = {
            "state": ("epoch_state_bytes", "What the metric holds after all updates", "size of the state"),
            "peak": ("compute_peak_bytes", "The state plus what compute() allocates", "peak in compute()"),
        }
        for name, (field, subtitle, ylabel) in fields.items():
            curves = line.curves(_reader(data, field))
            if any(len(curve) > 1 for curve in curves.values()):
                yield line.panel(curves, plotting.size_scale, f"{subtitle}{where}.", ylabel, name=name)


def _reader(data: ReportData, field: str) -> Callable[[Ranking, Entry], float | None]:
    def read(ranking: Ranking, entry: Entry) -> float | None:
        own = (
            one for one in data.profiles.get(ranking.case.id, []) if one.contender == entry.contender.label
        )
        size: int | None = next((getattr(one, field) for one in own), None)
        return None if size is None else max(size, 1)  # A logarithmic scale cannot show zero.

    return read
