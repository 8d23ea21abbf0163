"""Titles give the shapes that a metric was seen to get."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from metricbench.report import figures, titles
from metricbench.report.data import ReportData
from metricbench.store import load
from metricbench.store.sizes import DRAWN_TO_ORDER
from metricbench.timing.recorder import recorder_for
from metricbench.timing.shapes import as_ranges, first_input
from metricbench.workloads.one_hot import OneHotBatches
from metricbench.workloads.specs import SPECS
from tests.report.runs import case, stored, timed
from tests.timing.cases import live_case
from tests.timing.cases import timed as really_timed

PLUGIN = """
import torch

import metricbench as mb


@mb.workload("maps", inputs="classification")
def maps(ctx):
    sizes = [(2, 8), (2 - ctx.rank, 6)]
    return lambda: [(torch.rand(n, 19, 8, w).half(), torch.randint(19, (n, 8, w))) for n, w in sizes]
"""


def seen(only, *sizes):
    """The case's made-up records, with batches of these sizes."""
    records, shapes = timed(only), as_ranges((one, "float32") for one in sizes)
    return replace(
        records, timings=[one.model_copy(update={"input_shapes": shapes}) for one in records.timings]
    )


def test_a_workload_that_ignores_the_settings_is_titled_by_what_all_ranks_yielded(launcher_with, tmp_path):
    (tmp_path / "maps.py").write_text(PLUGIN)
    only = live_case(
        "maps", "cpu-tensor", metric="iou", batch_size=512, num_classes=19, dtype="float32", model=None
    )
    records, _ = really_timed(launcher_with(tmp_path / "maps.py"), only)
    data = ReportData(stored(tmp_path / "run", [only], records))
    assert (
        data.heading(only)
        == "iou, maps, 2 ranks, 2 batches of (1–2)×19×8×(6–8) per rank, 7 rows in all, float16"
    )


@pytest.mark.parametrize(
    ("batches", "text"),
    [
        ([(torch.zeros(2, 19, 64, 64), torch.zeros(2, 64, 64))], "2×19×64×64"),
        ([(["a b", "c"], ["a", "c"]), (["d"], ["d"])], "1–2 rows"),
        ([{"weight": 0.5, "preds": {"masks": np.zeros((3, 4))}}], "3×4"),
        ([([{"boxes": torch.zeros(7, 4)}],)], "1 row"),
        ([(torch.zeros(8, 3),), (torch.zeros(0),)], "0 rows or 8×3"),
        ([(torch.tensor(1.0), "text")], ""),
    ],
)
def test_any_batch_is_described_by_its_first_input(batches, text):
    assert titles.shape_text(as_ranges(map(first_input, batches))) == text


def test_without_an_observed_shape_only_a_workload_that_follows_its_settings_has_one(tmp_path):
    cases = [case(), case(workload="mine", batch_size=512)]
    assert list(ReportData(stored(tmp_path, cases)).titles.values()) == [
        "accuracy, metric-only, 2 ranks, 4 identical batches of 64×10 per rank, 512 rows in all, float32",
        "accuracy, mine, 2 ranks",
    ]
    assert set(DRAWN_TO_ORDER) == {name for name, spec in SPECS.items() if "num_classes" in spec.axes}


def test_settings_that_had_no_effect_tell_cases_apart_but_are_no_scaling(tmp_path):
    cases = [case(workload="mine", batch_size=rows, distinct_batches=None) for rows in (64, 512)]
    data = ReportData(stored(tmp_path, cases, *(seen(one, (2, 10, 8)) for one in cases)))
    assert list(data.short_titles.values()) == ["batch_size=64", "batch_size=512"]
    found = figures.by_name(data)
    assert (
        found["overview"][0].title == "accuracy, mine, 2 ranks, up to 4 batches of 2×10×8 per rank, float32"
    )
    assert "scaling" not in found


def test_saved_labels_are_titled_as_the_scores_that_they_become():
    labels = [(torch.arange(rows), torch.arange(rows)) for rows in (3, 2)]
    workload = OneHotBatches(labels, 50, 0)
    recorder = recorder_for(workload, lambda note: None, torch.device("cpu"))
    assert len(list(recorder.follow(workload.stream()))) == 2
    assert titles.shape_text(recorder.input_shapes()) == "(2–3)×50"


def test_a_scaling_figure_gives_the_range_of_its_shapes(tmp_path):
    cases = [case(batch_size=rows) for rows in (64, 512)]
    data = ReportData(stored(tmp_path, cases, *(seen(one, (one.batch_size, 10)) for one in cases)))
    assert figures.by_name(data)["scaling"][0].title == (
        "accuracy, metric-only, 2 ranks, 4 identical batches of (64–512)×10 per rank, float32"
    )


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            {"batch_size": 100_000, "batches": 10, "distinct_batches": 10},
            "10 batches of 100,000 rows, 1,000,000 rows in all, float32",
        ),
        (
            {"total_rows": 1000, "batches": 16, "distinct_batches": None},
            "16 batches of up to 64 rows, 1,000 rows in all, float32",
        ),
        (
            {"total_rows": 1000, "batches": 16},
            "16 batches of up to 64 rows, 1,000 rows in all, float32, one batch repeated",
        ),
        (
            {"shape": "20", "row_name": "sentence", "item_name": "word", "dtype": None},
            "4 identical batches of 64 sentences, 256 sentences of 20 words in all",
        ),
        (
            {"shape": "3x8x8", "row_name": "image", "batches": 1},
            "1 batch of 64×3×8×8, 64 images in all, float32",
        ),
    ],
)
def test_a_title_gives_the_batches_their_size_and_the_total(fields, text):
    only = case("mse", world_size=1, **fields)
    assert titles.full_titles([only], {})[only.id] == f"mse, metric-only, 1 rank, {text}"


def test_a_short_title_never_gives_a_batch_as_if_it_were_the_total(tmp_path):
    cases = [case("mse", batch_size=rows, world_size=ranks) for rows, ranks in ((64, 1), (100_000, 2))]
    shared, own = ReportData(stored(tmp_path, cases)).split_titles(cases)
    assert shared == "mse, metric-only, 4 identical batches per rank, float32"
    assert list(own.values()) == ["1 rank, batches of 64 rows", "2 ranks, batches of 100,000 rows"]


def test_a_released_run_keeps_its_ids_and_claims_no_size_that_it_did_not_record():
    run = load(Path(__file__).parents[1] / "fixtures/format-1")
    assert ReportData(run).titles == {
        "mse-metric-only-w2-b64-float32-n2": (
            "mse, metric-only, 2 ranks, 2 identical batches of 64 rows per rank, 256 rows in all, float32"
        ),
        "mse-digits-w2-b64-padding": "mse, digits, 2 ranks, up to 5 batches per rank, padded",
    }
    totals = run.samples.groupby("workload").total_rows.max()
    assert (totals["metric-only"], totals.isna()["digits"]) == (256, True)
