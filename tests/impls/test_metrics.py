"""Every own implementation of every metric against its reference, in real jobs."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import metricbench as mb
from metricbench.catalog import DEFINITIONS
from metricbench.impls.metrics import METRICS
from metricbench.impls.state import SYNCS
from metricbench.plugins import registry
from metricbench.profiling.state import state_bytes
from tests.impls.shards import ON_A_CPU, PLACEMENTS, VARIANTS, build, draw, feed, mismatch

CUTS = {
    "one rank": [[0, 1, 1, 40, 61]],
    "uneven": [[0, 3], [3, 4, 30, 61]],
    "an empty first rank": [[], [0, 61]],
    "an empty middle rank": [[0, 20, 50], [50, 50], [50, 61]],
}


def check_all(rank, cuts):
    wrong, checked = [], 0
    for name, params in VARIANTS:
        rank.note(name)
        rows = draw(name, 61)
        for placement in PLACEMENTS:
            for sync in SYNCS:
                metric = feed(build(name, placement, sync=sync, **params), rows, cuts[rank.index])
                checked += 1
                if reason := mismatch(name, metric.compute(), rows, **params):
                    wrong.append((name, params, placement, sync, reason))
    return wrong, checked


@pytest.mark.parametrize("cuts", CUTS.values(), ids=CUTS)
def test_every_placement_and_strategy_is_within_a_millionth_of_the_reference(launcher, cuts):
    assert launcher.run(len(cuts), check_all, cuts) == [([], len(VARIANTS) * 3 * 5)] * len(cuts)


def test_the_whole_catalogue_is_registered_in_three_placements():
    assert set(METRICS) == set(DEFINITIONS)
    for name in DEFINITIONS:
        entries = [registry.find_implementation(name, placement) for placement in PLACEMENTS]
        assert [entry.devices for entry in entries] == [("cpu", "cuda", "xla")] * 2 + [("cuda", "xla")]
        assert all(entry.subgroups and entry.syncs[0] == "packed" for entry in entries)


def test_registering_loads_no_library_placement_or_kernel():
    later = {"ignite", "torchmetrics", "torcheval", "filelock"}
    later |= {f"metricbench.impls.{name}" for name in ("placements", "kernels", "state.sync")}
    code = "import sys, torch; old = set(sys.modules); import metricbench.impls; print(*{*sys.modules} - old)"
    assert not later & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("placement", ON_A_CPU)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_result_is_the_callers_own_and_the_metric_goes_on(name, placement):
    rows = draw(name, 40)
    metric = feed(build(name, placement), rows, [0, 20])
    spoilt, kept = metric.compute(), metric.compute()
    for tensor in spoilt.values() if isinstance(spoilt, dict) else [spoilt]:
        tensor.fill_(99)
    assert not mismatch(name, feed(metric, rows, [20, 40]).compute(), rows)
    metric.reset()
    assert not mismatch(name, kept, [column[:20] for column in rows])
    assert not mismatch(name, feed(metric, rows, [25, 40]).compute(), [column[25:] for column in rows])


def errors_of(rank, sync):
    messages = []
    for name in DEFINITIONS:
        for placement in ON_A_CPU:
            metric = feed(build(name, placement, sync=sync), draw(name, 1), [0, 0] if rank.index else [])
            with pytest.raises(mb.UsageError, match="found no rows on any rank") as caught:
                metric.compute()
            messages.append(str(caught.value))
    for placement in ON_A_CPU:
        metric = build("f1", placement, sync=sync)
        metric.update(torch.eye(7)[:3], torch.tensor([0, -1, 7] if rank.index else [0, 1, 2]))
        with pytest.raises(mb.UsageError, match=r"f1: .* 2 labels that are not whole numbers from 0 to 6"):
            metric.compute()
    return messages


def test_no_rows_and_bad_labels_raise_the_same_error_on_every_rank(launcher):
    with launcher.start(2) as group:
        for sync in SYNCS:
            first, second = group.call(errors_of, sync)
            assert first == second


def over_two_of_three(rank):
    # Without global rank 0, so that group ranks and global ranks differ.
    group = dist.new_group([1, 2])
    wrong = []
    for name in ("accuracy", "pearson", "roc_auc", "worst_examples", "precision_times_recall"):
        rows = draw(name, 30)
        for sync in SYNCS:
            metric = build(name, sync=sync, group=group)
            if rank.index == 0:
                with pytest.raises(mb.UsageError, match="not in the metric's group"):
                    metric.compute()
            elif reason := mismatch(
                name, feed(metric, rows, [[0, 9], [9, 30]][rank.index - 1]).compute(), rows
            ):
                wrong.append((name, sync, reason))
    return wrong


def test_a_subgroup_merges_its_members_alone(launcher):
    assert launcher.run(3, over_two_of_three) == [[], [], []]


@pytest.mark.parametrize("placement", ON_A_CPU)
def test_extreme_examples_take_no_more_memory_than_k_rows(placement):
    metric = feed(build("worst_examples", placement, k=3), draw("worst_examples", 200), range(0, 201, 20))
    metric.compute()
    chunks = [chunk for ragged in metric.state.storage.ragged.values() for chunk in ragged.chunks]
    assert sum(chunk.untyped_storage().nbytes() for chunk in chunks) == 3 * 4 * (1 + 64 + 64)


@pytest.mark.parametrize("name", ["f1", "cohen_kappa", "collection"])
def test_per_class_metrics_keep_no_matrix(name):
    assert sum(state.numel() for state in build(name, num_classes=1000).state.values()) == 3002


def test_a_large_state_is_held_once():
    assert state_bytes(build("confusion_matrix", num_classes=1000)) == pytest.approx(8e6, rel=0.01)
