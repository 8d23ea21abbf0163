"""`coco_map` in real ranks."""

import subprocess
import sys

import pytest

from metricbench.verification.scenarios import NAMES

ON_RANKS = ["ties", "uneven-rows", "empty-rank", "empty-batch", "empty-rows", "bfloat16"]


def statuses(records):
    return {(one.scenario, one.world_size): one.status for one in records.verdicts}


def test_our_module_is_right_in_every_scenario(verify):
    found = statuses(verify("coco_map", "module", set(NAMES) - {"many-batches", "busy-device"}, [1]))
    found |= statuses(verify("coco_map", "module", ON_RANKS, [3]))
    assert {"crowds", "given-areas", "long-rows", "ties"} <= {scenario for scenario, _ in found}
    assert set(found.values()) == {"pass"}


@pytest.mark.parametrize(("impl", "status"), [("images-in-turns", "pass"), ("last-rank-first", "skipped")])
def test_ties_between_ranks_fail_no_sound_way_to_merge(verify, impl, status):
    assert statuses(verify("coco_map", impl, ["even", "ties"], [2])) == {
        ("even", 2): "pass",
        ("ties", 2): status,
    }


def test_torchmetrics_on_each_back_end_and_the_reproducer_of_its_fault(verify, tmp_path):
    pytest.importorskip("torchvision", reason="torchmetrics' MeanAveragePrecision needs torchvision")
    hard = ["even", "ties", "crowds", "given-areas", "long-rows"]
    for impl in ("torchmetrics", "torchmetrics-faster-coco-eval", "torchmetrics-fused"):
        assert statuses(verify("coco_map", impl, hard, [2])) == {(name, 2): "pass" for name in hard}
    records = verify("coco_map", "torchmetrics", ["reused-buffer"], [1], shrink=5)
    (script := tmp_path / "fault.py").write_bytes(records.files[records.verdicts[0].reproducer])
    assert "metricbench" not in script.read_text()
    assert "expected" in subprocess.run([sys.executable, script], capture_output=True, text=True).stdout


def test_ignite_has_all_but_given_areas(verify):
    pytest.importorskip("torchvision", reason="ignite's detection metrics need torchvision")
    found = statuses(verify("coco_map", "ignite", ["even", "ties", "crowds", "given-areas"], [2]))
    assert found == {
        ("even", 2): "pass",
        ("ties", 2): "pass",
        ("crowds", 2): "pass",
        ("given-areas", 2): "skipped",
    }
