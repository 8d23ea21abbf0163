"""On ordinary rows every adapter gives the catalogue's value."""

import sys

import numpy as np
import pytest
import torch.distributed as dist

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.inputs.batch import Rows
from metricbench.inputs.tensors import to_numpy, to_tensors
from metricbench.plugins.adapters import adapt
from tests.catalog.cases import draw, expect, parameters
from tests.impls.libraries.playing import CPU, adapters, feed, halves

AVERAGES = ("macro", "micro", "weighted", "none")
NEEDED = {("psnr", "torchmetrics-fused"): {"data_range": 1.0}}
MIRRORING = ("torchmetrics", "torchmetrics-fused", "ignite", "ignite-device")
NEEDED |= {("ssim", impl): {"border": "reflect"} for impl in MIRRORING}


def averages_of(entry):
    lacking = {"micro"} if entry.metric == "multiclass_roc_auc" else set()
    if entry.metric.endswith("_roc_auc") and not entry.name.startswith("torchmetrics"):
        lacking |= {"weighted"} if entry.name == "torcheval" else {"micro", "weighted", "none"}
    return [one for one in AVERAGES if one not in lacking]


CASES = {
    "-".join([entry.metric, entry.name, *options.values()]): (
        entry,
        options | NEEDED.get((entry.metric, entry.name), {}),
    )
    for entry in adapters()
    for options in (
        [{"average": average} for average in averages_of(entry)]
        if "average" in DEFINITIONS[entry.metric].defaults
        else [{}]
    )
}
ON_CPU = [case for case, (entry, _) in CASES.items() if "cpu" in entry.devices]


def rows_for(name, count=120, **params):
    return to_numpy(to_tensors(draw(name, count, **params), "float32", CPU))


def build(entry, params):
    """Bypasses the check of the device, so that the variants for a GPU run their code too."""
    ctx = mb.Context(device=CPU, params=params)
    return adapt(entry.factory(ctx), ctx)


@pytest.mark.parametrize("case", CASES)
def test_in_one_process_also_after_a_reset(case):
    entry, options = CASES[case]
    rows = rows_for(entry.metric)
    metric = build(entry, parameters(entry.metric, **options))
    feed(metric, [rows_for(entry.metric, seed=1)])
    metric.reset()
    comparison = expect(entry.metric, *rows, **options).compare(feed(metric, halves(rows)))
    assert comparison.passed, comparison.reason


@pytest.mark.parametrize(
    "case", [c for c in ON_CPU if DEFINITIONS[CASES[c][0].metric].inputs == "classification"]
)
def test_absent_classes_follow_scikit_learn(case):
    entry, options = CASES[case]
    # Class 2 is only predicted, class 3 only a target, and 4 to 6 are absent.
    rows = (np.eye(7)[[0, 0, 1, 2, 1, 0]] + np.arange(7) / 100, np.array([0, 1, 1, 0, 3, 0]))
    metric = build(entry, parameters(entry.metric, **options))
    if case in ("recall-torcheval-macro", "recall-torcheval-weighted"):
        with pytest.raises(RuntimeError, match="size of tensor"):  # A fault of torcheval's, left to show.
            feed(metric, [rows])
    else:
        assert expect(entry.metric, *rows, **options).compare(feed(metric, [rows])).passed


def wrong_on_rank(rank, cases, members):
    """Deals the rows to `members`, and gives the reason for each case that this rank gets wrong."""
    group = dist.new_group(members) if len(members) < rank.world_size else None
    wrong = {}
    for case, (name, impl, options) in cases.items() if rank.index in members else ():
        rank.note(case)
        # Sorted by target, so that the ranks differ and each lacks some classes.
        rows = rows_for(name)
        order = np.argsort(rows[-1]) if getattr(rows[-1], "ndim", 0) == 1 else np.arange(120)
        shard = halves(Rows.of(rows).select(order).listed())[members.index(rank.index)]
        metric = mb.create(name, impl, group=group, **parameters(name, **options))
        wrong[case] = expect(name, *rows, **options).compare(feed(metric, halves(shard))).reason
    rank.barrier()
    return {case: reason for case, reason in wrong.items() if reason}


def named(cases):
    return {case: (CASES[case][0].metric, CASES[case][0].name, CASES[case][1]) for case in cases}


def test_on_even_shards_at_two_ranks(launcher):
    assert launcher.run(2, wrong_on_rank, named(ON_CPU), [0, 1]) == [{}, {}]


def test_in_a_subgroup_where_the_library_takes_one(launcher):
    cases = named(case for case in ON_CPU if CASES[case][0].subgroups)
    assert launcher.run(3, wrong_on_rank, cases, [0, 2]) == [{}, {}, {}]


def test_a_missing_torcheval_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torcheval", None)
    with pytest.raises(mb.Unsupported, match="pip install torcheval"):
        mb.create("mse", "torcheval")
