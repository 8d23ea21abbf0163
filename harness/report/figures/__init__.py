"""Draw all the figures of a report. Those that the data cannot support are left out.

A *panel* is one plot with its title and legend. A *figure* holds up to six panels, and a *topic*, such as
"Speed-up", holds the figures of one kind.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

from ...analysis.ranking import Ranking
from ...store import file_name
from ..data import ReportData
from . import comparisons, correctness, history, samples, scaling, timeline, total_rows
from .palette import Palette
from .panel import Panel, Panels
from .rendering import FORMATS, MOST_PANELS, RenderedFigure, compose, figure_style, render
from .text_layout import subset_font

_TOPICS = {
    "before-after": (
        "Before and after",
        "A machine's speed drifts, so times from different runs cannot be compared directly. Each run is "
        "shown as speed-ups over one implementation that all the runs timed.",
    ),
    "overview": (
        "At a glance",
        "Each row is one case, and each marker one implementation. A marker further to the right is faster.",
    ),
    "times": (
        "Times",
        "Each dot is one timed round, on a logarithmic scale. A round's time is the wall time of its slowest "
        "rank.",
    ),
    "speedup": (
        "Speed-up",
        "Each implementation is compared with the baseline in the same rounds. The bars show how much that "
        "ratio varies between launches, which are fresh sets of processes. They are wide enough that all "
        "bars of a case hold together with 95% confidence.",
    ),
    "phases": (
        "Update against compute",
        "An epoch calls update() for every batch, but compute() only once. compute() is where the ranks' "
        "states are merged.",
    ),
    "added": (
        "What the metric adds to a loop",
        "Each loop is compared with the same loop without a metric, which was timed in the same rounds.",
    ),
    "scaling": (
        "Scaling",
        "Each plot joins cases that differ only in their ranks, their batch size or their classes. Both "
        "scales are logarithmic.",
    ),
    "rows-time": (
        "Time against rows",
        "Each plot joins cases that differ only in their total number of rows. Both scales are logarithmic.",
    ),
    "rows-memory": (
        "Memory against rows",
        "A flat line is a state of fixed size, and a rising one is a metric that keeps its rows. Tensors, "
        "NumPy arrays and Python's values are counted, but not memory that compiled code allocates itself.",
    ),
    "drift": (
        "Drift",
        "Each line follows one implementation's time from round to round. Where all lines move together, the "
        "machine's speed changed. That does not affect the speed-ups, which compare within a round.",
    ),
    "correctness": (
        "Correctness",
        "Each cell is the outcome of one implementation in one scenario. If workloads were timed, the last "
        "columns give the outcome on their data.",
    ),
    "error": (
        "Error against speed",
        "The height is an implementation's largest relative error on any rank. All these errors are small "
        "enough to pass.",
    ),
    "timeline": (
        "Timelines",
        "The profiler slows every call, so these come from separate processes that were not timed. In the "
        "gaps between the marks, the workload runs or the rank waits.",
    ),
}


@dataclass(frozen=True)
class Topic:
    name: str
    title: str
    caption: str
    figures: list[RenderedFigure]


def draw(data: ReportData, *, lean: bool = False) -> list[Topic]:
    """Render every topic of a run. With `lean`, only the first figure gets a file, as PNG."""
    return render_topics(panels(data), _TOPICS, lean=lean)


def render_topics(found: Panels, texts: Mapping[str, tuple[str, str]], *, lean: bool = False) -> list[Topic]:
    """Render the topics that have panels. `texts` has the title and the caption of each."""
    topics: list[Topic] = []
    with figure_style(), subset_font() as set_font:
        for name, by_metric in found.items():
            figures: list[RenderedFigure] = []
            for stem, group in _split(name, by_metric):
                formats = FORMATS if not lean else () if topics or figures else ("png",)
                figure, boxes = compose(group)
                set_font(figure)
                figures.append(render(f"figures/{stem}", figure, boxes, formats))
            if figures:
                topics.append(Topic(name, *texts[name], figures))
    return topics


def by_name(data: ReportData) -> dict[str, list[Panel]]:
    return named(panels(data))


def named(found: Panels) -> dict[str, list[Panel]]:
    """Return the panels of each figure by its name, and each panel alone by a name of its own."""
    whole: dict[str, list[Panel]] = {}
    single = defaultdict(list)
    for topic, by_metric in found.items():
        figures = dict(_split(topic, by_metric))
        if len(figures) == 1:  # The topic's name is enough.
            [whole[topic]] = figures.values()
        for stem, group in figures.items():
            whole[stem] = group
            for panel in filter(lambda panel: panel.name, group):
                single[f"{topic}.{file_name(panel.name)}"].append(panel)
    return single | whole


def draw_one(name: str, group: Sequence[Panel], title: str | None) -> dict[str, bytes]:
    """Render one figure's files. `title` goes above its panels, or takes the place of a lone panel's own."""
    if title is not None and len(group) == 1:
        [panel] = group
        group, title = [replace(panel, title=title, subtitle=f"{panel.title}. {panel.subtitle}")], None
    with figure_style(), subset_font() as set_font:
        figure, boxes = compose(group, title or "")
        set_font(figure)
        return render(name, figure, boxes, FORMATS).files


def panels(data: ReportData) -> Panels:
    runs = [*data.earlier, data.run]
    palette = Palette(each for run in runs for case in run.manifest.cases for each in case.contenders)

    def each_case(panel: Callable[[str, Ranking, Palette], Panel | None]) -> dict[str, Iterable[Panel]]:
        return {
            metric: [
                replace(found, name=each.case.id)
                for each in rankings
                if (found := panel(data.heading(each.case), each, palette))
            ]
            for metric, rankings in data.metrics.items()
        }

    changed = defaultdict(list)
    for past in data.histories:
        panel = history.change(data.heading(past.case), past, data.run_labels, palette)
        changed[past.case.metric.label].append(panel)
    metrics = data.metrics.items()
    return {
        "before-after": changed,
        "overview": {"": comparisons.overview(data, palette)},
        "times": each_case(samples.spread),
        "speedup": each_case(comparisons.speedup),
        "phases": each_case(comparisons.phases),
        "added": each_case(comparisons.added),
        "scaling": {metric: scaling.scaling(rankings, data, palette) for metric, rankings in metrics},
        "rows-time": {metric: total_rows.times(rankings, data, palette) for metric, rankings in metrics},
        "rows-memory": {metric: total_rows.memory(rankings, data, palette) for metric, rankings in metrics},
        "drift": each_case(samples.drift),
        "correctness": correctness.matrices(data),
        "error": {"": correctness.errors(data, palette)},
        "timeline": {metric: timeline.timelines(rankings, data, palette) for metric, rankings in metrics},
    }


def _split(topic: str, by_metric: Mapping[str, Iterable[Panel]]) -> Iterator[tuple[str, list[Panel]]]:
    """Share the panels evenly among figures, named `times.accuracy`, `times-2.accuracy`."""
    for metric, found in by_metric.items():
        group, suffix = list(found), f".{file_name(metric)}" if metric else ""
        count = ceil(len(group) / MOST_PANELS)
        size = min(MOST_PANELS, 2 * ceil(len(group) / (2 * count))) if count else 1
        for number, start in enumerate(range(0, len(group), size), 1):
            stem = topic if number == 1 else f"{topic}-{number}"
            yield stem + suffix, group[start : start + size]
