"""The reference for SSIM, as Wang, Bovik, Sheikh and Simoncelli define it (2004, equations 13 to 17)."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...errors import UsageError
from ...inputs.common import same_shape
from ...inputs.whole_images import WINDOW
from ...judge.expectation import Expectation
from ...judge.other_definitions import AnyDefinition, ChosenDefinition
from ..columns import Floats
from ..parameters import BORDERS, DefaultRange
from ..totals import Totals, add_up
from .regression import Range, implied_range

_REACH = WINDOW // 2
_BELL = np.exp(-(np.arange(-_REACH, _REACH + 1) ** 2) / (2 * 1.5**2))


def by_image(preds: Any, target: Any, data_range: float, border: str) -> Totals:
    """Sum the images' mean indices for both borders, and keep what tells the range of the images."""
    if preds.dtype == object:
        return _of_listed_images(preds, target, data_range, border)
    preds, target = same_shape(("preds", "target"), preds, target)
    least = _REACH + 1 if border == "reflect" else WINDOW
    if preds.ndim != 4 or min(preds.shape[2:]) < least:
        raise UsageError(
            f'border="{border}" needs (N, C, H, W) images of at least {least}×{least} pixels, but a batch '
            f"has shape {preds.shape}"
        )
    of_bytes = len(target) if preds.dtype == target.dtype == np.uint8 else 0
    if of_bytes and isinstance(data_range, DefaultRange):
        data_range = 255.0
    p, t = preds.astype(np.float64), target.astype(np.float64)
    indices = _indices(p, t, data_range)
    whole = indices[..., _REACH:-_REACH, _REACH:-_REACH]
    return {
        "rows": len(t),
        "reflect": indices.sum() / indices[0].size,
        "valid": whole.sum() / whole[0].size,
        "bytes": of_bytes,
        "t": Range.of(t[of_bytes:]),
        "squared": ((t - p) ** 2).sum() / t[0].size,
    }


def ssim(totals: Totals, data_range: float, border: str) -> Expectation:
    values = {one: totals[one] / totals["rows"] for one in BORDERS}
    value = values.get(border, values["valid"])
    if isinstance(data_range, DefaultRange) and np.isfinite(value):
        implied_range(totals)
    # A window's index lies between -1 and 1, and these may cancel. So the scale is 1.
    if border == "either":
        return AnyDefinition(value, scale=1.0, definitions={f"border={one}": values[one] for one in BORDERS})
    others = {f'border="{one}"': values[one] for one in BORDERS if one != border and np.isfinite(values[one])}
    return ChosenDefinition(value, scale=1.0, setting=f'border="{border}"', others=others)


def _of_listed_images(preds: Any, target: Any, data_range: float, border: str) -> Totals:
    """Take arrays whose items are images of any sizes. An image that is repeated is measured once."""
    pairs = {(id(p), id(t)): (p, t) for p, t in zip(preds, target, strict=True)}
    alike: dict[tuple[Any, ...], list[tuple[Any, Any]]] = {}
    for key, copies in Counter(zip(map(id, preds), map(id, target), strict=True)).items():
        p, t = pairs[key]
        alike.setdefault((copies, p.shape, t.shape, p.dtype, t.dtype), []).append((p, t))
    parts = []
    for (copies, *_), images in alike.items():
        p, t = map(np.stack, zip(*images, strict=True))
        totals = by_image(p, t, data_range, border)
        parts.append([{name: one if name == "t" else one * copies for name, one in totals.items()}])
    return add_up(parts)[0]


def _indices(p: Floats, t: Floats, data_range: float) -> Floats:
    """Return the index of the window around each pixel, with the images mirrored at their edges."""
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    # A variance is the same about any level, and loses fewest digits about the mean.
    level_p, level_t = (one.mean((2, 3), keepdims=True) for one in (p, t))
    p, t = p - level_p, t - level_t
    mean_p, mean_t = _local_means(p), _local_means(t)
    variances = _local_means(p * p + t * t) - mean_p**2 - mean_t**2
    covariance = _local_means(p * t) - mean_p * mean_t
    mean_p, mean_t = mean_p + level_p, mean_t + level_t
    luminance = (2 * mean_p * mean_t + c1) / (mean_p**2 + mean_t**2 + c1)
    indices: Floats = luminance * (2 * covariance + c2) / (variances + c2)
    return indices


def _local_means(images: Floats) -> Floats:
    images = np.pad(images, [(0, 0), (0, 0), (_REACH, _REACH), (_REACH, _REACH)], mode="reflect")
    for axis in (2, 3):
        images = sliding_window_view(images, WINDOW, axis) @ (_BELL / _BELL.sum())
    return images
