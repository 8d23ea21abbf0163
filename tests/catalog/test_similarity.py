"""The reference for SSIM against scikit-image, and how a value by the other border is reported."""

import numpy as np
import pytest
from skimage.metrics import structural_similarity

from metricbench import UsageError
from metricbench.catalog import DEFINITIONS
from metricbench.inputs import pieces
from metricbench.judge.finding import judge_value
from metricbench.timing.gathering import Expected

from .cases import expect, value

KIND = DEFINITIONS["ssim"].kind


def images(*shape, change=None):
    columns = KIND.draw(np.random.default_rng(shape), np.prod(shape), {})
    return KIND.fold(change(*columns) if change else columns, shape[1:])


def by_scikit_image(preds, target, data_range=1.0, border="valid"):
    """It averages whole windows alone, so the images are mirrored for it."""
    margins = [(0, 0), *[(5 * (border == "reflect"),) * 2] * 2]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    pairs = ([np.pad(one, margins, "reflect") for one in pair] for pair in zip(preds, target, strict=True))
    return np.mean([structural_similarity(*pair, data_range=data_range, **options) for pair in pairs])


@pytest.mark.parametrize("border", ["valid", "reflect"])
def test_it_is_scikit_images_on_plain_and_on_hard_images(border):
    hard = KIND.perturbations()
    for change in (None, *hard["offset"], *hard["perfect"], *hard["zeros"], *hard["sorted"]):
        for shape in ((2, 3, 11, 11), (3, 1, 40, 53)):
            batch = images(*shape, change=change)
            expected = by_scikit_image(*batch, border=border)
            assert value("ssim", *batch, border=border) == pytest.approx(expected, abs=1e-11)


def test_either_border_passes_and_is_named_but_no_value_between_them():
    batch = images(2, 1, 14, 16)
    expected = Expected(expect("ssim", *batch, border="either"))
    valid, reflect = (by_scikit_image(*batch, border=border) for border in ("valid", "reflect"))
    found = [
        expected.judge(one) for one in (valid, reflect + 1e-6, 0.6 * reflect + 0.4 * valid, np.nan, None)
    ]
    assert [(one.status, one.definition) for one in found] == [
        ("pass", "border=valid"),
        ("pass", "border=reflect"),
        ("wrong", "border=reflect"),
        *[("wrong", "border=valid")] * 2,
    ]
    assert (found[1].expected, found[1].error) == pytest.approx((reflect, 1e-6))
    assert Expected(expect("ssim", batch[0], batch[0], border="either")).judge(1.0).definition is None


def test_only_mirrored_images_may_be_smaller_than_a_window():
    batch = images(2, 1, 6, 9)
    assert value("ssim", *batch, border="reflect") == pytest.approx(by_scikit_image(*batch, border="reflect"))
    with pytest.raises(UsageError, match=r'border="valid" needs .* 11×11 pixels.*\(2, 1, 6, 9\)'):
        value("ssim", *batch)
    with pytest.raises(UsageError, match=r"\(N, C, H, W\) images"):
        value("ssim", *images(2, 12, 12))
    with pytest.raises(UsageError, match=r'border cannot be "reflected".*"reflect"'):
        value("ssim", *batch, border="reflected")


def test_the_range_is_found_as_for_psnr():
    preds, target = images(2, 2, 12, 14)
    of_bytes = [(255 * one).astype(np.uint8) for one in (preds, target)]
    assert value("ssim", *of_bytes) == pytest.approx(by_scikit_image(*of_bytes, 255))
    assert value("ssim", *of_bytes, data_range=1) == pytest.approx(by_scikit_image(*of_bytes, 1))
    for unclear in ((255 * preds, 255 * target), (255 * preds, target), (of_bytes[0], 1.0 * of_bytes[1])):
        with pytest.raises(UsageError, match="Give data_range"):
            value("ssim", *unclear)


def test_each_image_counts_once_whatever_its_size_and_piece(monkeypatch):
    small, large = images(3, 1, 11, 12), images(1, 2, 30, 20)
    joined = map(np.concatenate, zip(*map(KIND.flatten, (small, large)), strict=True))
    repeated = [one[[0, 1, 2, 3, 3]] for one in joined]
    expected = (3 * by_scikit_image(*small) + 2 * by_scikit_image(*large)) / 5
    assert value("ssim", *repeated) == pytest.approx(expected)
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 16)
    assert value("ssim", *small) == pytest.approx(by_scikit_image(*small))


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_corner_that_is_not_finite_makes_it_nan(special):
    preds, target = images(2, 1, 12, 12)
    preds[1, 0, 0, 0] = special
    assert np.isnan(value("ssim", preds, target))


def test_a_value_by_the_other_border_fails_as_another_definition_with_both_values():
    preds, target = images(2, 1, 40, 53)
    preds[..., :3] = 0
    valid, mirrored = (by_scikit_image(preds, target, border=one) for one in ("valid", "reflect"))
    finding = judge_value(mirrored, expect("ssim", preds, target))
    assert (finding.status, finding.kind) == ("wrong", "definition")
    assert finding.reason.split("; ") == [
        f'{mirrored:.6g} is the value by another definition, border="reflect"',
        f'border="valid" gives {valid:.6g}',
    ]
    assert (
        'definition, border="valid"'
        in judge_value(valid, expect("ssim", preds, target, border="reflect")).reason
    )
    assert judge_value(valid, expect("ssim", preds, target)).status == "pass"
    assert judge_value(np.array((valid + mirrored) / 2), expect("ssim", preds, target)).kind == "value"
