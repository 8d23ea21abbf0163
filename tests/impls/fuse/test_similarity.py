"""What is special to a fused SSIM. test_values.py compares it with the plain one on random calls."""

import itertools

import pytest
import torch
from torchmetrics.image import StructuralSimilarityIndexMeasure as Ssim

import metricbench as mb
from tests.impls.kernels.cuda_cases import similar_images

from .cases import assert_same, outcome

_, (PREDS, TARGET), _ = similar_images(2, 3, 30, 40)


def both(preds, target, **options):
    fused, plain = mb.fuse(Ssim(**options), strict=True), Ssim(**options)
    return outcome(fused, preds, target), outcome(plain, preds, target)


@pytest.mark.parametrize("data_range", [None, 1.0, (0.2, 0.7), (0.5, 1.0)])
def test_faint_and_partly_flat_images_are_within_the_tolerance(data_range, taken):
    fused, plain = mb.fuse(Ssim(data_range=data_range), strict=True), Ssim(data_range=data_range)
    for level, rows, faint in itertools.product((0.0, 0.5, 0.97), (0, 8, 30), (False, True)):
        preds, target = (0.98 + one[:1, :1] / 50 if faint else one[:1, :1].clone() for one in (PREDS, TARGET))
        preds[:, :, : rows // 2], target[:, :, :rows] = 0.99 * level, level
        assert_same(fused(preds, target), plain(preds, target), f"{level} {rows} {faint}", rounding=5e-5)
    assert set(taken) == {True, False}


def test_torchmetrics_keeps_its_own_rounding_where_that_shows(taken):
    flat = torch.ones(1, 1, 20, 20)
    assert_same(*both(flat, 0.987 * flat, data_range=1.0))
    assert_same(*both(1000 + PREDS, 1000 + TARGET))
    assert_same(*both(flat, flat))
    assert taken == [False] * 3
    assert_same(*both(flat.double(), 0.987 * flat.double(), data_range=1.0), rounding=1e-9)
    assert taken[-1]


def test_the_bias_of_torchmetrics_weights_stays_within_the_tolerance(taken):
    generator = torch.Generator().manual_seed(0)
    texture, noise = torch.rand(2, 1, 1, 128, 128, generator=generator)
    for level in (0.1, 0.5, 0.9):
        target = level + 0.03 * texture
        assert_same(*both(target + 0.035 * (noise - 0.5), target), f"{level}", rounding=5e-5)
    assert taken == [True, False, False]


def test_what_the_kernel_does_not_cover_is_handed_back(taken):
    volume = torch.stack([PREDS[..., :8, :8]] * 8, 2)
    for batch in ((volume, volume**2), (PREDS[..., :5], TARGET[..., :5]), (PREDS.byte(), TARGET.byte())):
        assert_same(*both(*batch))
    with torch.autocast("cpu"):
        assert_same(*both(PREDS, TARGET))
    assert taken == [False] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"gaussian_kernel": False},
        {"sigma": 1.0},
        {"kernel_size": 4},
        {"reduction": "none"},
        {"return_full_image": True},
        {"return_contrast_sensitivity": True},
    ],
    ids=str,
)
def test_other_windows_and_results_are_left_as_they_are(options):
    with pytest.raises(mb.Unsupported, match="|".join(options)):
        mb.fuse(Ssim(**options), strict=True)
