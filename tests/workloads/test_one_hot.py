import numpy as np
import pytest
import torch

from metricbench import UsageError
from metricbench.inputs.saved import OneHot, SavedColumn
from metricbench.workloads.one_hot import OneHotBatches

LABELS = [torch.tensor(batch) for batch in ([0, 3], [1, 1], [2, 0], [3, 2], [1])]


def workload():
    return OneHotBatches([(labels, labels.flip(0)) for labels in LABELS], 4, 0)


def column(name, *values):
    return SavedColumn(name, np.array(values))


def test_only_the_rows_that_are_asked_for_become_scores():
    labels = SavedColumn("preds", np.arange(100_000) + 28_256)
    scores = OneHot.of(labels, labels, None, None)
    assert scores.shape == (100_000, 128_256)
    assert np.argwhere(scores[np.array([99_999, 0])]).tolist() == [[0, 128_255], [1, 28_256]]


def test_a_stray_label_does_not_set_the_number_of_classes():
    with pytest.raises(UsageError, match=r"preds\[1\] is 500000000, but a label this large"):
        OneHot.of(column("preds", 0, 500_000_000), column("target", 0, 1), None, None)


def test_every_pass_gives_one_hot_scores_from_two_blocks_of_memory():
    batches, addresses = workload(), set()
    for _ in range(2):
        expected = iter(LABELS)
        for scores, target in batches.stream():
            labels = next(expected)
            assert torch.equal(scores, torch.eye(4)[labels])
            assert torch.equal(target, labels.flip(0))
            addresses.add(scores.data_ptr())
        assert next(expected, None) is None
    assert len(addresses) == 2


@pytest.mark.parametrize("keep", [lambda x: x, torch.Tensor.detach, torch.Tensor.numpy, lambda x: x[:]])
def test_scores_that_a_metric_keeps_are_not_overwritten(keep):
    kept = [keep(scores) for scores, _ in workload().stream()]
    assert np.array_equal(np.concatenate(kept), np.eye(4)[torch.cat(LABELS)])
