"""What `verify` says of workloads that pad or repeat rows."""

from pathlib import Path

import pytest
import torch
from sklearn.metrics import mean_absolute_error

import metricbench as mb
from metricbench.report.caveats import caveats
from metricbench.report.data import ReportData

PLUGIN = Path(__file__).with_name("padded_loops.py")
PREDS, TARGET = torch.randn(2, 21, generator=torch.Generator().manual_seed(0))
TRUE = mean_absolute_error(TARGET, PREDS)
PADDED = mean_absolute_error(TARGET[[*range(21), 0]], PREDS[[*range(21), 0]])


def verify(folder, config):
    (folder / "config.toml").write_text(config)
    run = mb.verify(folder / "config.toml", plugins=PLUGIN, world_sizes=2, out=folder / "run", quiet=True)
    return run, "\n".join(caveats(ReportData(run)))


@pytest.mark.parametrize(("metric", "workload"), [("mae", "sampled"), ("own", "sampled-own")])
def test_a_samplers_padding_is_told_and_may_be_removed(metric, workload, tmp_path):
    impls = '["plain", "unpadding", "overdoing"]'
    run, notes = verify(
        tmp_path,
        f'metrics = "{metric}"\nimpls = {impls}\nverify.scenarios = []\naxes.workload = "{workload}"',
    )
    verdicts = run.verdicts.set_index("impl")
    assert verdicts.status.to_dict() == {"plain": "pass", "unpadding": "pass", "overdoing": "wrong"}
    assert [verdicts.expected["plain"], verdicts.expected["unpadding"]] == pytest.approx([PADDED, TRUE])
    assert verdicts.unpadded["plain"] == pytest.approx(TRUE)
    assert f"The sampler's padding repeats 1 row of {workload} at 2 ranks, and moves {metric} by" in notes


def test_copies_of_rows_are_told_and_padding_that_does_not_apply_is_too(tmp_path):
    axes = (
        'axes = { workload = ["wrapped", "unsharded", "sharded", "coarse", "metric-only"], padding = true }'
    )
    run, notes = verify(tmp_path, f'metrics = "mae"\nimpls = "plain"\nverify.scenarios = []\n{axes}')
    repeated = {one.scenario: one.repeated_rows for one in run.records.verdicts}
    assert repeated == {"wrapped": 1, "unsharded": 21, "sharded": None, "coarse": None, "metric-only": None}
    assert "unsharded at 2 ranks gives 21 rows more than once" in notes
    assert all(f"padding = true has no effect on {name}," in notes for name in repeated)


def test_padding_without_a_workload_is_told(tmp_path):
    _, notes = verify(
        tmp_path, 'metrics = "mae"\nimpls = "plain"\nverify.scenarios = "even"\naxes.padding = true'
    )
    assert "padding = true has no effect, since verify runs no workload unless you name one" in notes
