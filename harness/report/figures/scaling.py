"""Plot time against the world size, the batch size and the number of classes."""

from collections.abc import Iterator, Sequence

from ...analysis.ranking import Ranking
from ...analysis.series import Phase
from ..data import ReportData
from ..tables.timings import is_loop, phase_label
from . import plotting, series
from .palette import Palette
from .panel import Panel

_AXES = {"world_size": "number of ranks", "batch_size": "batch size", "num_classes": "number of classes"}


def scaling(rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Yield a panel for each series of one metric's cases that differ in a single axis."""
    for axis, words in _AXES.items():
        for line in series.along(axis, rankings, data, palette):
            phase, work = _phase(axis, line.first)
            subtitle = f"How the typical time of {work} depends on the {words}."
            yield line.panel(line.times(phase), plotting.time_scale, subtitle, f"time of {work}", name=axis)


def _phase(axis: str, ranking: Ranking) -> tuple[Phase, str]:
    """Choose the phase that the axis affects, and name its work."""
    if axis == "world_size":
        return ("total", "a round") if is_loop(ranking) else ("compute", "one compute()")
    return "update", phase_label(ranking, "update")
