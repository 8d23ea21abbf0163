"""Image inputs: a reconstruction and its original, in any one shape, with values from 0 to `data_range`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from .common import as_bools, one_infinite, one_nan, same_shape, some_zeros, sort_by
from .kind import Array, Change, Columns, InputKind, LongStream, Params, Perturbations, Readout, Tensor
from .saved import SavedColumn


class ImageInputs(InputKind):
    name = "images"
    model = "autoencoder"
    any_shape = True
    usual_shape = (3, 8, 8)
    integer_params: ClassVar[Params] = {"data_range": 255.0}

    def row_names(self, dims: tuple[int, ...]) -> tuple[str, str]:
        return "image", ""

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        return self._noisy(rng, rows, params, 0.1)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        return self._noisy(rng, rows, params, 0.1 + 0.3 * tilt, levels=256)

    def _noisy(self, rng: Generator, rows: int, params: Params, noise: float, levels: int = 0) -> Columns:
        target = rng.random(rows)
        columns = (target + rng.uniform(-noise, noise, rows)).clip(0, 1), target
        rounded = ((one * levels).round() / levels if levels else one for one in columns)
        return tuple(one * params.get("data_range", 1.0) for one in rounded)

    def by_position(self, columns: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        preds, target = same_shape(self.columns, *columns)
        return (preds, target), target.ndim

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        views, _ = self.by_position([column.finite().values for column in columns])
        images = map(SavedColumn.holding, columns, views)
        return tuple(one.values if one.values.dtype == np.uint8 else one.floats() for one in images)

    def readout(self, classes: Tensor) -> Readout:
        return lambda made, images: (made, images)

    def scale(self, factor: float) -> Change | None:
        return (lambda preds, target: (preds * factor, target * factor)) if factor < 1 else None

    def perturbations(self) -> Perturbations:
        return super().perturbations() | {
            "nan": [one_nan(1), one_nan(-1)],
            "infinite": [one_infinite(1)],
            "integers": [_as_bytes],
            "bools": [as_bools(0, 1), as_bools(1)],
            "sorted": [sort_by(1)],
            "zeros": [some_zeros],
            "extreme-last": [_worst_last],
            "perfect": [lambda preds, target: (target, target)],
        }

    def for_custom_metrics(self) -> Perturbations:
        return super().for_custom_metrics() | {"perfect": []}

    def long_stream(self, params: Params) -> LongStream | None:
        top = params.get("data_range", 1.0)
        return LongStream(([top], [0.0]), ([top / 2], [top / 4]), [([top], [0.0]), ([top], [top])], 4000)

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        return set()


def _as_bytes(preds: Array, target: Array) -> Columns:
    top = max(preds.max(), target.max())
    return tuple((255 * one / top).round().astype(np.uint8) for one in (preds, target))


def _worst_last(preds: Array, target: Array) -> Columns:
    preds[-1], target[-1] = 0, target.max()
    return preds, target
