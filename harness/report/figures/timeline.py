"""Read the profiler's traces, and plot what each rank and device stream was doing."""

import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from ...analysis.pairing import RESOLUTION
from ...analysis.ranking import Ranking
from ...store import Profile
from ...store.traces import COMPUTE, DEVICE_CALLS, DEVICE_WORK, UPDATE
from ..data import ReportData
from ..tables.timings import is_loop
from . import plotting
from .palette import GREY, INK, Palette, Style
from .panel import Panel

Kind = Literal["update", "compute", "collective", "blocking", "read", "kernel"]
Span = tuple[float, float]
"""The start and the length of an event, in seconds."""
Lane = dict[Kind, list[Span]]

_PHASES: dict[str, Kind] = {UPDATE: "update", COMPUTE: "compute"}
_MOST_RANKS = 8
_NAMES: dict[Kind, str] = {
    "update": "update()",
    "compute": "compute()",
    "kernel": "kernel or copy",
    "collective": "collective",
    "blocking": "blocking call",
    "read": "read (blocks on a GPU)",
}
# Each bar's top and height, as shares of a lane. Collectives overlap compute(), so they go below it.
_BARS: dict[Kind, tuple[float, float]] = {
    "update": (-0.2, 0.4),
    "compute": (-0.2, 0.4),
    "kernel": (-0.2, 0.4),
    "collective": (0.25, 0.15),
}


def timelines(rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Plot each implementation in one of a metric's cases: a real loop if any, with the most ranks."""

    def traced(ranking: Ranking) -> bool:
        return any(data.file(path) for p in data.profiles.get(ranking.case.id, []) for path in p.traces[:1])

    def preference(ranking: Ranking) -> tuple[int, ...]:
        case = ranking.case
        size = (case.batch_size or 1) * (case.num_classes or 1) * prod(case.dims)
        return is_loop(ranking), not data.oversubscription(case), case.world_size, size

    if (chosen := max(filter(traced, rankings), key=preference, default=None)) is None:
        return
    found = [(one, lanes) for one in data.profiles[chosen.case.id] if (lanes := _lanes(one, data))]
    # The panels share one time axis, so that a bar's length means the same in all of them.
    ends = (sum(span) for _, lanes in found for lane in lanes.values() for span in _phase_spans(lane))
    end = max(ends, default=0) or RESOLUTION
    for profile, lanes in found:
        some = f" The first {_MOST_RANKS} ranks." if len(profile.traces) > _MOST_RANKS else ""
        subtitle = f"{data.heading(chosen.case)}.{some}"
        panel = _panel(profile.contender, subtitle, lanes, palette[profile.contender], end)
        yield replace(panel, name=f"{chosen.case.metric.label}.{profile.contender}")


def _lanes(profile: Profile, data: ReportData) -> dict[str, Lane]:
    """Read the lanes of the first ranks, with time counted from the first update."""
    by_rank = {
        rank: lanes
        for rank, stored in enumerate(profile.traces[:_MOST_RANKS])
        if (file := data.file(stored)) and _phase_spans((lanes := _read_trace(file)).get("", {}))
    }
    starts = {rank: min(start for start, _ in _phase_spans(lanes[""])) for rank, lanes in by_rank.items()}
    if data.run.manifest.environment.nodes == 1:  # Only the ranks of one node share a clock.
        starts = dict.fromkeys(starts, min(starts.values(), default=0))
    return {
        f"rank {rank} {name}".strip(): {
            kind: [(start - starts[rank], length) for start, length in spans] for kind, spans in lane.items()
        }
        for rank, lanes in by_rank.items()
        for name, lane in lanes.items()
    }


def _phase_spans(lane: Lane) -> list[Span]:
    return [*lane.get("update", []), *lane.get("compute", [])]


def _panel(title: str, subtitle: str, lanes: dict[str, Lane], style: Style, end: float) -> Panel:
    last = max(sum(span) for lane in lanes.values() for span in _phase_spans(lane))
    shown = [
        {kind: seen for kind, spans in lane.items() if (seen := [s for s in spans if -s[1] <= s[0] <= last])}
        for lane in lanes.values()
    ]
    red, green, blue = (0.65 + 0.35 * channel for channel in to_rgb(style.colour))
    styles: dict[Kind, Style] = {
        "update": Style(style.colour, "s", size=7),
        "compute": Style(to_hex((red, green, blue)), "s", size=7),
        "kernel": Style(GREY, "s", size=7),
        "collective": Style(INK, "_", size=8),
        "blocking": Style(INK, "v", size=3),
        "read": Style(INK, "v", hollow=True, size=3),
    }

    def draw(axes: Axes) -> None:
        plotting.linear_ticks(axes, (-0.02 * end, 1.02 * end), plotting.time_tick)
        for row, lane in enumerate(shown):
            for kind, spans in lane.items():
                if kind in _BARS:
                    top, height = _BARS[kind]
                    bars, colour = _widened(spans, end / 400), styles[kind].colour
                    axes.broken_barh(bars, (row + top, height), facecolor=colour, linewidth=0, zorder=2)
                else:
                    starts = sorted({round(start / end * 200) * end / 200 for start, _ in spans})
                    [points] = axes.plot(starts, [row - 0.34] * len(starts), **styles[kind].points)
                    points.set_markeredgewidth(0.6)

    legend = [(name, styles[kind]) for kind, name in _NAMES.items() if any(kind in lane for lane in shown)]
    xlabel = "time under the profiler"
    return Panel(title, subtitle, draw, xlabel, rows=list(lanes), legend=legend, row_height=0.32)


def _widened(spans: Sequence[Span], finest: float) -> list[Span]:
    """Widen the spans that are too short to see, and join those that then touch."""
    joined: list[Span] = []
    for start, length in sorted(spans):
        stop = start + max(length, finest)
        if joined and start <= sum(joined[-1]):
            earlier = joined.pop()
            start, stop = earlier[0], max(stop, sum(earlier))
        joined.append((start, stop - start))
    return joined


def _read_trace(file: Path) -> dict[str, Lane]:
    """Return the host's lane under the name "", then one for each stream. A damaged file gives none."""
    found: dict[str, Lane] = defaultdict(lambda: defaultdict(list))
    try:
        content = file.read_bytes()
        events = json.loads(gzip.decompress(content) if file.suffix == ".gz" else content)["traceEvents"]
        for event in events:
            if event.get("ph") == "X" and (kind := _kind(event)):
                stream = event.get("args", {}).get("stream", event.get("tid"))
                lane = f"stream {stream}" if event["cat"] in DEVICE_WORK else ""
                found[lane][kind].append((float(event["ts"]) / 1e6, float(event["dur"]) / 1e6))
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError):
        return {}
    if len(found) > 1:
        found[""].pop("read", None)  # With a device, the waits themselves are in the trace.
    return {name: dict(found[name]) for name in sorted(found, key=lambda name: (len(name), name))}


def _kind(event: dict[str, Any]) -> Kind | None:
    category, name = event.get("cat"), event.get("name", "")
    if category in DEVICE_WORK:
        return "collective" if "nccl" in name.lower() else "kernel"
    if category == "user_annotation":
        return "collective" if name.startswith(("gloo:", "nccl:")) else _PHASES.get(name)
    if category in DEVICE_CALLS:
        return "blocking" if "Synchronize" in name else None
    return "read" if name == "aten::item" else None
