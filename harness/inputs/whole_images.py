"""Whole images: two (N, C, H, W) batches for a metric that looks at each pixel with its neighbours."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .images import ImageInputs
from .kind import Array, Columns, LongStream, Params, Perturbations, Readout, Shape, Tensor
from .saved import SavedColumn

WINDOW = 11
"""The height and width of SSIM's window, which every drawn image has room for."""
_PATCH = 200
"""So many drawn pixels in a row are alike in brightness, contrast and noise."""


class WholeImageInputs(ImageInputs):
    name = "whole-images"
    positions_are_rows = False
    usual_shape = (3, 32, 32)
    usual_axes: ClassVar[Params] = {"batch_size": 16}
    # The first has a single window. The others are wider than a vector and than a warp.
    varied_shapes = ((3, WINDOW, WINDOW), (1, 45, 14), (2, 13, 75))

    def least_shape(self, dims: int) -> Shape:
        return (1, WINDOW, WINDOW)

    def timed_shape(self, asked: str | None) -> str | None:
        """A height and a width alone are those of images with one channel."""
        return f"1x{asked}" if asked and asked.count("x") == 1 else asked

    def _noisy(self, rng: Generator, rows: int, params: Params, noise: float, levels: int = 0) -> Columns:
        """Draw dark and bright, flat and busy patches, so that every term and constant of an index counts."""
        brightness, contrast, strength = np.repeat(rng.random((3, rows // _PATCH + 1)), _PATCH, 1)[:, :rows]
        target = brightness**2 + contrast**3 * (rng.random(rows) - brightness**2)
        preds = target + noise * strength * rng.uniform(-0.6, 1, rows)
        columns = ((one * levels).round() / levels if levels else one for one in (preds.clip(0, 1), target))
        return tuple(one * params.get("data_range", 1.0) for one in columns)

    def flatten(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        """Make each image one item of an array, so that batches of different sizes can be joined."""
        return tuple(np.fromiter(one, object, len(one)) for one in columns)

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        images = super().validate(columns, params)
        if images[0].ndim != 4:
            raise UsageError(f"the images must have shape (N, C, H, W), not {images[0].shape}")
        return images

    def readout(self, classes: Tensor) -> Readout:
        """The digits are smaller than a window, so they are enlarged."""
        from torch.nn.functional import interpolate

        return lambda *images: tuple(interpolate(one, scale_factor=2, mode="bilinear") for one in images)

    def perturbations(self) -> Perturbations:
        return super().perturbations() | {
            "offset": [_bright_and_faint, _bright_and_flat],
            "extreme-last": [_inverted_last],
            "perfect": [lambda preds, target: (target, target), _inverted],
        }

    def long_stream(self, params: Params) -> LongStream | None:
        """A sum of one value an image does not reach 2^24 rows."""
        return None


def _bright_and_faint(preds: Array, target: Array) -> Columns:
    """Keep to the top 2% of the range, where a variance from float32 sums of squares has few digits left."""
    top = max(preds.max(), target.max())
    return 0.98 * top + 0.02 * preds, 0.98 * top + 0.02 * target


def _bright_and_flat(preds: Array, target: Array) -> Columns:
    """Leave no variance at all, so that every window rounds alike and the errors do not average out."""
    top = max(preds.max(), target.max())
    return tuple(np.full_like(one, 0.9 * top + 0.1 * one.mean()) for one in (preds**2 / top, target))


def _inverted(preds: Array, target: Array) -> Columns:
    return target.max() - target, target


def _inverted_last(preds: Array, target: Array) -> Columns:
    last = slice(-(WINDOW**2), None)
    preds[last] = target.max() - target[last]
    return preds, target
