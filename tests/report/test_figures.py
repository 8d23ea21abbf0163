import gzip
import json
from io import BytesIO
from itertools import combinations
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from PIL import Image

from metricbench.report import figures
from metricbench.report.data import ReportData
from metricbench.report.exports import latex
from metricbench.report.figures.palette import GREY, INK, MUTED, Palette
from metricbench.report.figures.rendering import compose, figure_style
from metricbench.report.tables.contents import sections
from metricbench.store import Contender
from metricbench.store.verdict import PREDICTED
from tests.records import verdict
from tests.report.runs import COSTS, case, profiled, simple, stored, timed, trace

ALWAYS = {"times", "phases", "drift", "correctness"}
COMPARED = ALWAYS | {"overview", "speedup", "error"}


def panels(*runs):
    """Return the panels of each topic that has any."""
    topics = figures.panels(ReportData(runs[-1], runs[:-1]))
    found = {name: [each for group in groups.values() for each in group] for name, groups in topics.items()}
    return {name: some for name, some in found.items() if some}


def plot(panel):
    with figure_style():
        return compose([panel])[0].axes[0]


def markers(axes):
    """Return the positions of the markers, by colour."""
    return {line.get_color(): line.get_xydata() for line in axes.lines if line.get_marker() != "None"}


def colour(name):
    return Palette([Contender(label=name, impl=name)])[name].colour


@pytest.mark.slow
def test_every_figure_comes_in_three_formats(full_report):
    stems = {file.with_suffix("") for file in (full_report / "figures").iterdir()}
    assert {stem.name.partition(".")[0] for stem in stems} == COMPARED | {"added", "scaling", "timeline"}
    for stem in stems:
        png, svg, pdf = (stem.with_name(f"{stem.name}.{each}").read_bytes() for each in ("png", "svg", "pdf"))
        assert np.asarray(Image.open(BytesIO(png)).convert("L")).min() < 100
        assert any(ElementTree.fromstring(svg).itertext())
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf


@pytest.mark.parametrize(
    ("fields", "topics"),
    [
        ({}, COMPARED),
        ({"impls": ["ignite"]}, ALWAYS),
        ({"impls": ["ignite"], "launches": 1, "rounds": 1}, ALWAYS - {"drift"}),
        ({"impls": ["ignite"], "statuses": {"ignite": "crash"}}, {"correctness"}),
        ({"loops": ["no-metric"]}, COMPARED | {"added"}),
    ],
)
def test_what_the_data_cannot_support_is_left_out(tmp_path, fields, topics):
    assert panels(simple(tmp_path, **fields)).keys() == topics


def test_a_run_without_records_has_no_figures(tmp_path):
    assert panels(stored(tmp_path, [case()], state="running")) == {}


def test_speed_ups_are_drawn_at_their_values_in_their_rows(tmp_path):
    [panel] = panels(simple(tmp_path))["speedup"]
    drawn = markers(plot(panel))
    rounds = {name: 4 * COSTS[name][0] + 2 * COSTS[name][1] for name in panel.rows}
    assert panel.rows == ["custom-cpu", "ignite", "torchmetrics"]
    for row, name in enumerate(panel.rows):
        assert drawn[colour(name)][0] == pytest.approx([rounds["torchmetrics"] / rounds[name], row], rel=0.02)


def test_every_raw_sample_is_drawn(tmp_path):
    run = simple(tmp_path, impls=["ignite"])
    dots = plot(panels(run)["times"][0]).lines[0].get_xdata()
    assert set(dots[np.isfinite(dots)]) == set(run.samples.query("phase == 'total'").seconds)


def test_a_wrong_implementation_is_in_no_figure_of_speed(full):
    for topic, some in panels(full).items():
        names = {name for panel in some for name in (*panel.rows, *dict(panel.legend))}
        assert ("mine" in names) == (topic == "correctness")


def test_scaling_shows_the_memory_floor_and_marks_crowding(full):
    by_ranks, by_rows = panels(full)["scaling"]
    assert [tick.get_text() for tick in plot(by_ranks).get_xticklabels()] == ["2", "8*"]
    floor = next(line for line in plot(by_rows).lines if line.get_linestyle() == "--")
    assert floor.get_xydata() == pytest.approx(np.array([[64, 1e-6], [4096, 64e-6]]), rel=0.02)


def test_the_matrix_shows_the_worst_outcome_of_each_cell(tmp_path):
    checks = [verdict("ignite", scenario=scenario) for scenario in ("even", "reset")]
    checks.append(verdict("ignite", "hang", scenario="reset", world_size=3))
    [panel] = panels(stored(tmp_path, [], verdict(impl="mine"), *checks))["correctness"]
    [letter] = plot(panel).texts
    x, y = letter.get_position()
    assert (letter.get_text(), panel.rows[y], panel.columns[x]) == ("H", "ignite", "reset")


def test_the_matrix_says_which_verdicts_are_predicted(tmp_path):
    run = stored(tmp_path, [], verdict(), verdict(scenario="nccl-rules", reason=PREDICTED))
    assert panels(run)["correctness"][0].subtitle == "At 2 ranks. nccl-rules: predicted without a GPU."


def test_many_metrics_get_one_matrix_and_another_for_each_that_fails(tmp_path):
    checks = [verdict(impl, metric=metric) for metric in "abcde" for impl in ("mine", "ignite")]
    skipped, wrong = (
        verdict("gpu-tensor", "skipped", metric="a"),
        verdict("ignite", "wrong", metric="c", scenario="reset"),
    )
    whole, failing = panels(stored(tmp_path, [], skipped, *checks, wrong))["correctness"]
    assert (whole.title, failing.title) == ("All 5 metrics", "c")
    assert whole.rows == ["ignite", "mine", "gpu-tensor"]


def test_a_timeline_has_a_lane_for_each_rank_and_stream(tmp_path):
    only = case()
    [panel] = panels(stored(tmp_path, [only], timed(only), profiled(only, "ignite", gpu=True)))["timeline"]
    assert panel.rows == [f"rank {r}{lane}" for r in (0, 1) for lane in ("", " stream 7", " stream 20")]
    assert {"collective", "blocking call"} <= dict(panel.legend).keys()


def test_the_timelines_of_a_case_share_their_time_axis(tmp_path):
    only = case(world_size=1)
    slow = profiled(only, "torchmetrics")
    events = [
        {**one, "dur": 9400} if one["name"] == "metric.compute" else one
        for one in trace(0, False)["traceEvents"]
    ]
    slow.files = dict.fromkeys(slow.files, gzip.compress(json.dumps({"traceEvents": events}).encode()))
    found = panels(stored(tmp_path, [only], timed(only), profiled(only, "ignite"), slow))["timeline"]
    assert [plot(panel).get_xlim() for panel in found] == [pytest.approx((-2e-4, 102e-4))] * 2


def test_no_implementation_has_the_colour_of_collectives_or_loops():
    shipped = (
        "custom-cpu",
        "custom-cuda",
        "gpu-tensor",
        "cpu-tensor",
        "python-float",
        "torch-compile",
        "module",
    )
    names = (*shipped, "torchmetrics", "ignite", "torcheval", *(f"mine-{number}" for number in range(40)))
    for style in Palette(Contender(label=name, impl=name) for name in names).values():
        for reserved in (INK, MUTED, GREY):
            assert np.linalg.norm(np.subtract(to_rgb(style.colour), to_rgb(reserved))) > 0.25, style


@pytest.mark.parametrize(("seconds", "drawn"), [(-0.99e-3, False), (-0.5e-3, True)])
def test_a_data_flow_that_takes_no_time_does_not_crowd_the_scale(tmp_path, seconds, drawn):
    cases = [case(loops=["no-metric", "data-only"], world_size=ranks) for ranks in (1, 2)]
    costs = {"data-only": (seconds, None)}  # On top of a step of 1 ms.
    found = panels(stored(tmp_path, cases, *(timed(one, costs) for one in cases)))
    assert (
        ("data-only" in found["times"][0].rows)
        == ("only loading the data" in dict(found["scaling"][0].legend))
        == drawn
    )
    assert ("Only loading the data takes " in found["times"][0].subtitle) != drawn


def test_figures_of_a_metric_without_a_reference_say_so_and_explain_their_marks(tmp_path):
    only = case(impls=["word", "match"], oracle="one-process")
    run = stored(tmp_path, [only], timed(only, oracle="one-process", disagrees_with=["other"]))
    found = panels(run)
    for topic in ("error", "correctness"):
        assert "one process" in found[topic][0].subtitle
        assert "float64" not in found[topic][0].subtitle
    for topic in ("overview", "times", "speedup", "phases", "error"):
        assert found[topic][0].subtitle.endswith(
            " ‡ marks one whose value differs from another implementation's."
        )
    assert r"word \ddag{}" in (text := latex.tables(sections(ReportData(run))))
    assert "torchmetrics" not in text


def test_a_damaged_trace_gives_no_timeline(tmp_path):
    only = case(world_size=1)
    run = stored(tmp_path, [only], timed(only), profiled(only, "ignite"))
    [trace] = tmp_path.rglob("*.gz")
    trace.write_bytes(trace.read_bytes()[:40])
    assert "timeline" not in panels(run)


def test_an_implementation_keeps_its_style_in_every_figure(full):
    found = panels(full)
    for topic in ("overview", "times", "speedup", "phases", "scaling", "error"):
        lines = plot(found[topic][0]).lines
        assert {line.get_marker() for line in lines if line.get_color() == "#D55E00"} - {"None"} == {"o"}


def test_shipped_styles_do_not_depend_on_the_company_and_all_differ():
    def styles(*names):
        palette = Palette(Contender(label=name, impl=name) for name in names)
        return {name: palette[name] for name in names}

    shipped = ("ignite", "ignite-device", "ignite-matrix", "ignite-mixed", "torchmetrics", "custom-cpu")
    crowd = styles(*(f"mine-{number}" for number in range(40)), *shipped)
    assert len(set(crowd.values())) == len(crowd)
    assert all(styles(name)[name].colour == crowd[name].colour for name in shipped)
    assert len({(crowd[name].marker, crowd[name].hollow) for name in shipped}) == len(shipped)


@pytest.mark.parametrize("name", ["full", "hostile"])
def test_no_text_is_clipped_or_overlaps(request, name):
    for topic, some in panels(request.getfixturevalue(name)).items():
        with figure_style():
            figure, _ = compose(some[:2], "A long title of the user's. " * 6)
            renderer = FigureCanvasAgg(figure).get_renderer()
            texts = [text for text in (*figure.texts, *tick_labels(figure)) if text.get_text()]
            boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-0.5)) for text in texts]
        for text, box in boxes:
            assert all(figure.bbox.contains(*corner) for corner in box.corners()), (topic, text)
        for (first, a), (second, b) in combinations(boxes, 2):
            assert not a.overlaps(b), (topic, first, second)


def tick_labels(figure):
    shown = (axis for axes in figure.axes if axes.axison for axis in (axes.xaxis, axes.yaxis))
    return [label for axis in shown if axis.get_visible() for label in axis.get_ticklabels()]


def test_the_callers_settings_neither_change_the_figures_nor_are_changed(tmp_path):
    run = stored(tmp_path, [], verdict())
    plain = figures.draw(ReportData(run))
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        assert figures.draw(ReportData(run)) == plain
        assert mpl.rcParams["font.size"] == 30
