"""A sweep of `total_rows` gives the metric exactly those rows, and its memory is measured on all of them."""

from dataclasses import replace

import pytest

import metricbench as mb
from metricbench.report import figures
from metricbench.report.data import ReportData
from metricbench.report.titles import full_titles
from metricbench.store.epochs import EpochSize
from metricbench.store.sizes import case_size
from tests.report.runs import case, printed, profiled, stored, timed
from tests.report.test_figures import plot
from tests.timing.cases import live_case, mse_case
from tests.timing.cases import timed as really_timed

PLUGIN = """
import numpy as np
import torch
import torch.distributed as dist

import metricbench as mb


@mb.implementation("mse", name="keeps")
class Keeps:
    def __init__(self, ctx):
        self.reset()

    def reset(self):
        self.batches, self.names = [], []

    def update(self, preds, target):
        self.batches.append((preds, target))
        self.names.append(f"{len(self.names):0100}")

    def compute(self):
        rows = sum(len(preds) for preds, _ in self.batches)
        scratch = torch.empty(1000 * rows, dtype=torch.uint8), np.empty(1000 * rows, dtype=np.uint8)
        sums = torch.tensor([sum((p - t).double().square().sum() for p, t in self.batches), rows])
        dist.all_reduce(sums)
        return sums[0] / sums[1]
"""
CONFIG = """
plugins = "keeps.py"
impls = ["keeps", "cpu-tensor"]
axes = { world_size = 2, batch_size = 10 }
timing = { launches = 1, rounds = 1 }
verify.scenarios = []
profile.traces = false
"""


@pytest.mark.usefixtures("in_tmp_path")
def test_memory_is_measured_after_every_row_and_reaches_the_frames(tmp_path):
    (tmp_path / "keeps.py").write_text(PLUGIN)
    (tmp_path / "c.toml").write_text(CONFIG)
    run = mb.run("c.toml", total_rows=1005, device="cpu", quiet=True)
    assert run.ok
    assert {*run.samples.total_rows, *run.verdicts.total_rows, *run.profiles.total_rows} == {1005}
    assert list(ReportData(run).titles.values()) == [
        "mse, metric-only, 2 ranks, 51 batches of up to 10 rows per rank, 1,005 rows in all, float32"
    ]
    keeps, fixed = (run.profiles.set_index("impl").loc[name] for name in ("keeps", "cpu-tensor"))
    # The first rank has 503 rows of two float32 numbers, and a name of 100 characters for each batch.
    assert keeps.epoch_state_bytes == 503 * 8 + 51 * 100
    assert keeps.compute_peak_bytes - keeps.epoch_state_bytes == pytest.approx(503 * 2000, rel=0.05)
    assert fixed.epoch_state_bytes == fixed.state_bytes
    assert fixed.compute_peak_bytes < 50_000


def test_every_workload_gives_the_rows_that_were_asked_for(launcher):
    sweep = {"total_rows": 33, "batches": 3, "batch_size": 8}
    repeated = mse_case("cpu-tensor", **sweep, distinct_batches=1)
    padded = live_case("ignite-engine", "cpu-tensor", **sweep, padding=True)
    records, _ = really_timed(launcher, repeated, padded)
    assert {one.status for one in records.verdicts} == {"pass"}
    assert {one.case: one.epoch for one in records.timings} == {
        repeated.id: EpochSize(batches=(2, 3), rows=33),
        padded.id: EpochSize(batches=(3, 3), rows=34),
    }
    title = full_titles([padded], {padded.id: case_size(padded, records.timings[-1:])})[padded.id]
    assert "3 batches of up to 8 rows per rank, 34 rows in all, in each of 2 epochs" in title


def swept(rows, **fields):
    return case(
        "roc_auc", total_rows=rows, batches=rows // 100, batch_size=100, distinct_batches=None, **fields
    )


def test_time_and_memory_are_drawn_against_the_rows(tmp_path):
    cases = [swept(1000), swept(100_000)]
    parts = [timed(one, statuses={"ignite": "wrong"} if one is cases[1] else {}) for one in cases]
    for one in cases:
        sizes = {"epoch_state_bytes": 4 * one.total_rows, "compute_peak_bytes": 20 * one.total_rows}
        parts.append(replace(profiled(one, "torchmetrics", **sizes), files={}))
    run = stored(tmp_path, cases, *parts)
    assert "100,000 rows in all, float32: torchmetrics 1.91 MiB." in " ".join(printed(run, 80).split())
    found = figures.by_name(ReportData(run))
    (whole, _), (state, peak) = found["rows-time"], found["rows-memory"]
    assert whole.title == state.title == "roc_auc, metric-only, 2 ranks, batches of up to 100 rows, float32"
    assert state.xlabel == "rows on all ranks together"
    assert [line.get_xydata().tolist() for one in (state, peak) for line in plot(one).lines] == [
        [[1000, 4000], [100_000, 400_000]],
        [[1000, 20_000], [100_000, 2_000_000]],
    ]
    curves = dict(zip(dict(whole.legend), plot(whole).lines, strict=True))
    assert list(curves["ignite"].get_xdata()) == [1000]
    assert "Not drawn where it failed: ignite." in whole.subtitle
    seconds = [batches * 2e-4 * 100 / 64 + 6e-3 for batches in (10, 1000)]
    assert list(curves["torchmetrics"].get_ydata()) == pytest.approx(seconds, rel=0.03)


@pytest.mark.parametrize(
    ("cases", "drawn"),
    [
        ([case(batches=2), case(batches=200)], {"rows-time"}),
        ([swept(1000), swept(2000, dtype="float64")], set()),
        ([swept(1000), swept(1000, world_size=1).model_copy(update={"batches": 20})], {"scaling"}),
    ],
)
def test_only_cases_that_differ_in_one_thing_make_a_curve(tmp_path, cases, drawn):
    found = figures.by_name(ReportData(stored(tmp_path, cases, *map(timed, cases))))
    assert found.keys() & {"rows-time", "rows-memory", "scaling"} == drawn
