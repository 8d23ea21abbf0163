"""Example inputs: (N,) losses, with the (N, ...) images and reconstructions that they belong to."""

from collections.abc import Sequence

from numpy.random import Generator

from .common import as_bools, one_infinite, round_to_quarters, sort_by, with_sentinels
from .kind import (
    Array,
    Columns,
    InputKind,
    Params,
    Perturbations,
    Readout,
    Tensor,
)
from .saved import SavedColumn


class ExampleInputs(InputKind):
    name = "examples"
    columns = ("loss", "image", "reconstruction")
    model = "autoencoder"
    unbounded = 1

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        image = rng.random((rows, 1, 8, 8))
        reconstruction = image + rng.standard_normal(image.shape) * rng.uniform(0.05, 0.5, (rows, 1, 1, 1))
        return ((image - reconstruction) ** 2).mean(axis=(1, 2, 3)), image, reconstruction

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        image, reconstruction = rng.random((2, rows, 1, 2, 2)).round(2)
        return (rng.uniform(0.1, 2, rows) + 0.2 * tilt).round(5), image, reconstruction

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        loss, image, reconstruction = (column.finite() for column in columns)
        return loss.flat().floats(), image.floats(), reconstruction.floats()

    def readout(self, classes: Tensor) -> Readout:
        return lambda made, images: ((made - images).square().mean((1, 2, 3)), images, made)

    def row_size(self, num_classes: int | None) -> int:
        return 1 + 2 * 8 * 8

    def fewest_rows(self, params: Params) -> int:
        """Return enough rows to choose k examples from."""
        return max(16, params["k"]) if isinstance(params.get("k"), int) else 16

    def perturbations(self) -> Perturbations:
        return super().perturbations() | {
            "ties": [round_to_quarters],
            "sorted": [sort_by(0)],
            "extreme-last": [_extremes_last],
            "infinite": [one_infinite(1), one_infinite(-1)],
            "bools": [as_bools(1, 2)],
            "sentinels": [with_sentinels],
        }


def _extremes_last(loss: Array, *others: Array) -> Columns:
    loss[-2:] = loss.min() / 8, loss.max() * 2
    return loss, *others
