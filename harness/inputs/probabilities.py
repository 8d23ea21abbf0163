"""Probability inputs: (N, C) rows that each sum to 1."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .classification import FEW_CLASSES, ClassificationInputs
from .common import softmax
from .kind import (
    Array,
    Columns,
    InputKind,
    LongStream,
    Params,
    Perturbations,
    Readout,
    Tensor,
)
from .saved import SavedColumn


class ProbabilityInputs(InputKind):
    name = "probabilities"
    columns = ("probabilities",)
    has_classes = True
    saved_forms = (("class probabilities",),)

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        odds = np.exp(ClassificationInputs().draw(rng, rows, params)[0])
        return (odds / odds.sum(axis=1, keepdims=True),)

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        classes = params["num_classes"]
        scores = ClassificationInputs().draw_shard(rng, rows, {"num_classes": classes}, tilt)[0]
        odds = np.exp(scores * (8 - 6 * tilt)) * (classes <= FEW_CLASSES or scores > -3)
        # Multiples of a power of two, so that rows sum to exactly 1 in every precision.
        whole = max(256, 1 << (4 * classes).bit_length())
        return ((1 + rng.multinomial(whole - classes, odds / odds.sum(axis=1, keepdims=True))) / whole,)

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        if (shape := columns[0].values.shape)[2:]:
            raise UsageError(f"{columns[0].name} must have shape (rows, classes), not {shape}")
        return (columns[0].probabilities(params.get("num_classes")),)

    def readout(self, classes: Tensor) -> Readout:
        return lambda logits, labels: (softmax(logits),)

    def perturbations(self, catalogued: bool) -> Perturbations:
        return {"zeros": [_zeros_and_ones]}

    def long_stream(self, params: Params) -> LongStream:
        classes = params["num_classes"]
        likely, certain = np.eye(classes) / 2 + 0.5 / classes, np.eye(1, classes)
        return LongStream((likely[:2],), (likely[:1],), [(certain,), (certain,)])

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        return set()


def _zeros_and_ones(probabilities: Array) -> Columns:
    probabilities[::2] = np.eye(1, probabilities.shape[1])
    probabilities[:, 0] += probabilities[:, -1]
    probabilities[:, -1] = 0
    return (probabilities,)
