"""A true bool counts as 1 whatever its byte is. PIL gives 255, which is also the usual `ignore_index`."""

import pytest
import torch

from .batches import channels_last, odd_bools, random


def assert_alike(backend, metric, make_batch, shape, **params):
    """`make_batch` takes a mask, once as bools and once as the numbers that those stand for."""
    for view in (lambda one: one, lambda one: one[..., 1::2] if one.ndim != 2 else one[::2]):
        bools, numbers = ([view(one) for one in make_batch(mask)] for mask in odd_bools(*shape))
        made, expected = backend.create(metric, **params), backend.create(metric, **params)
        made.update(*map(backend.place, bools))
        expected.update(*(backend.place(one.double()) for one in numbers))
        assert made.state["rows"] > 0
        for name in made.statistic.states:
            torch.testing.assert_close(made.state[name], expected.state[name], rtol=1e-6, atol=0, msg=name)


@pytest.mark.parametrize("metric", ["binary_f1", "binned_roc_auc", "multilabel_f1"])
def test_as_binary_labels_and_scores(backend, metric):
    params = {"ignore_index": 255} | ({"num_labels": 3} if metric == "multilabel_f1" else {})
    assert_alike(backend, metric, lambda mask: (random(67, 3), mask), (67, 3), **params)
    assert_alike(backend, metric, lambda mask: (mask[1:], mask[:-1]), (67, 3), **params)


@pytest.mark.parametrize("metric", ["iou", "calibration_error"])
def test_as_the_labels_of_maps(backend, metric):
    for scores in (random(2, 3, 48), channels_last(random(2, 3, 48))):
        make_batch = lambda mask, scores=scores: (scores, mask.unsqueeze(1))  # noqa: E731
        assert_alike(backend, metric, make_batch, (2, 48), num_classes=3, ignore_index=255)


def test_as_predicted_labels(backend):
    assert_alike(backend, "iou", lambda mask: (mask[1:], mask[:-1]), (99,), num_classes=2, ignore_index=255)


@pytest.mark.parametrize("metric", ["mse", "pearson", "mean", "psnr"])
def test_as_values_and_weights(backend, metric):
    assert_alike(backend, metric, lambda mask: (random(99), mask), (99,))
    assert_alike(backend, metric, lambda mask: (mask[16:], mask[:-16]), (99,))
