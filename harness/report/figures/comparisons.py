"""Plot speed-ups over the baseline, the cost added to a loop, and update against compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from matplotlib.axes import Axes

from ...analysis.estimates import Estimate
from ...analysis.ranking import Entry, Ranking
from .. import units
from ..data import ReportData
from ..tables.timings import by_added_share, is_loop, marks_key, phase_label, row_label
from ..titles import shared_title
from ..wording import listed
from . import plotting
from .palette import INK, MUTED, Palette, Style
from .panel import Panel
from .samples import footnote

_MOST_CASES = 16
_SAME = Estimate(1.0, None)
_COMPUTE = Style(INK, "|", size=8)


def overview(data: ReportData, palette: Palette) -> Iterator[Panel]:
    """Plot the speed-ups in all cases of each metric, a row for each case."""
    for metric, rankings in data.metrics.items():
        compared = [ranking for ranking in rankings if len(ranking.ranked()) > 1]
        for start in range(0, len(compared), _MOST_CASES):
            yield _overview(metric, compared[start : start + _MOST_CASES], data, palette)


def speedup(title: str, ranking: Ranking, palette: Palette) -> Panel | None:
    """Plot each implementation's speed-up over the baseline."""
    entries = ranking.ranked()
    if len(entries) < 2:
        return None
    estimates = [_speedup(entry) for entry in entries]

    def draw(axes: Axes) -> None:
        plotting.log_scale(axes, "x", plotting.extent(estimates), plotting.ratio_tick)
        _one_a_row(axes, entries, estimates, palette)
        plotting.reference_line(axes, 1)

    def note(entry: Entry) -> str:
        if entry.contender.label == ranking.baseline:
            return "baseline"
        return plotting.claim_note(entry.phases["total"].claim, _speedup(entry).value)

    names, notes = list(map(row_label, entries)), list(map(note, entries))
    subtitle = f"Speed-up over {ranking.baseline}, for {phase_label(ranking, 'total')}."
    subtitle += plotting.tie_key(notes) + footnote(ranking)
    return Panel(title, subtitle, draw, plotting.SPEEDUP_LABEL, rows=names, notes=notes)


def phases(title: str, ranking: Ranking, palette: Palette) -> Panel | None:
    """Plot the time of one `update()` beside that of one `compute()`."""
    entries = [entry for entry in ranking.ranked() if "compute" in entry.phases]
    if not entries:
        return None
    pairs = [(plotting.typical(entry, "update"), plotting.typical(entry, "compute")) for entry in entries]

    def draw(axes: Axes) -> None:
        updates, computes = zip(*pairs, strict=True)
        plotting.log_scale(axes, "x", updates + computes, plotting.time_tick)
        axes.hlines(range(len(pairs)), updates, computes, MUTED, linewidth=0.5)
        _one_a_row(axes, entries, [Estimate(update, None) for update in updates], palette)
        axes.plot(computes, range(len(pairs)), zorder=5, **_COMPUTE.points)

    return Panel(
        title,
        f"The typical time of {phase_label(ranking, 'update')}, and of one compute().{footnote(ranking)}",
        draw,
        xlabel="time of one call",
        rows=list(map(row_label, entries)),
        notes=[" / ".join(map(units.duration, pair)) for pair in pairs],
        legend=[("step" if is_loop(ranking) else "update()", Style(MUTED)), ("compute()", _COMPUTE)],
    )


def added(title: str, ranking: Ranking, palette: Palette) -> Panel | None:
    """Plot the share that each implementation adds to a step of the loop without a metric."""
    if not (found := by_added_share(ranking)):
        return None
    entries, shares, _ = zip(*found, strict=True)

    def draw(axes: Axes) -> None:
        ends = [0, *(ratio - 1 for ratio in plotting.extent(share.map(lambda x: x + 1) for share in shares))]
        margin = max(max(ends) - min(ends), 0.001) * 0.06
        limits = min(ends) - margin, max(ends) + margin
        plotting.linear_ticks(axes, limits, lambda tick: f"{100 * tick:g}%")
        _one_a_row(axes, entries, shares, palette)
        plotting.reference_line(axes, 0)

    bare = next(entry for entry in ranking.entries if entry.contender.role == "no-metric")
    step = units.duration(bare.phases["update"].call.typical)
    notes = [f"{units.percent(share.value, signed=True)}, {units.duration(s.value)}" for _, share, s in found]
    subtitle = f"Without a metric a step takes {step}.{footnote(ranking)}"
    xlabel = "time added to a step, with its 95% interval"
    return Panel(title, subtitle, draw, xlabel, rows=list(map(row_label, entries)), notes=notes)


def _overview(metric: str, rankings: Sequence[Ranking], data: ReportData, palette: Palette) -> Panel:
    found: dict[str, list[tuple[int, Estimate]]] = defaultdict(list)
    names: dict[str, str] = {}
    for row, ranking in enumerate(rankings):
        for entry in ranking.ranked():
            found[entry.contender.label].append((row, _speedup(entry)))
            label = entry.contender.label  # The legend keeps a mark that any of the cases gives.
            names[label] = max(names.get(label, ""), row_label(entry), key=len)
    height = min(max(0.09 + 0.068 * len(found), 0.32), 1.4)

    def draw(axes: Axes) -> None:
        estimates = (estimate for points in found.values() for _, estimate in points)
        plotting.log_scale(axes, "x", plotting.extent(estimates), plotting.ratio_tick)
        plotting.reference_line(axes, 1)
        for number, (label, points) in enumerate(found.items()):
            style = replace(palette[label], size=4.3)
            shift = (1 - 0.15 / height) * (number / (len(found) - 1) - 0.5)
            plotting.error_bars(axes, [(row + shift, each) for row, each in points], style)

    shared = {ranking.case.id: data.oversubscription(ranking.case) for ranking in rankings}
    baselines = listed(ranking.baseline or "" for ranking in rankings)
    subtitle = f"Speed-up over {baselines}, for the updates and compute() together."
    subtitle = " ".join([subtitle, *marks_key(entry for each in rankings for entry in each.ranked())])
    if any(shared.values()):
        subtitle += f" * This case has {listed(filter(None, shared.values()))}."
    rows = [data.short_titles[case] + (" *" if hardware else "") for case, hardware in shared.items()]
    legend = [(name, palette[label]) for label, name in names.items()]
    title = shared_title([each.case for each in data.metrics[metric]], data.sizes)
    xlabel = plotting.SPEEDUP_LABEL
    return Panel(title, subtitle, draw, xlabel, rows=rows, legend=legend, row_height=height, name=metric)


def _speedup(entry: Entry) -> Estimate:
    return entry.phases["total"].speedup or _SAME


def _one_a_row(axes: Axes, entries: Sequence[Entry], estimates: Sequence[Estimate], palette: Palette) -> None:
    for row, (entry, estimate) in enumerate(zip(entries, estimates, strict=True)):
        plotting.error_bars(axes, [(row, estimate)], palette[entry.contender.label])
