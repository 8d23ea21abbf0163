"""The kinds whose first column holds probabilities that sum to 1 over the classes.

probabilities        (N, C) probabilities alone.
class-probabilities  (N, C, ...) probabilities and (N, ...) labels.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..errors import UsageError
from .classification import FEW_CLASSES, ClassificationInputs
from .common import share_of_rows, softmax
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

    def perturbations(self) -> Perturbations:
        return {"zeros": [_zeros_and_ones], "bools": [_one_hot]}

    def long_stream(self, params: Params) -> LongStream:
        classes = params["num_classes"]
        likely, certain = np.eye(classes) / 2 + 0.5 / classes, np.eye(1, classes)
        return LongStream((likely[:2],), (likely[:1],), [(certain,), (certain,)])

    def conditions(self, columns: Columns, rows: int) -> set[str]:
        return set()


def _one_hot(probabilities: Array) -> Columns:
    return (probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1]),)


def _zeros_and_ones(probabilities: Array) -> Columns:
    probabilities[::2] = np.eye(1, probabilities.shape[1])
    probabilities[:, 0] += probabilities[:, -1]
    probabilities[:, -1] = 0
    return (probabilities,)


_SHARED = ("past-int16", "past-float16", "sentinels", "integers", "bools", "perfect", "sorted")
"""The perturbations of classification that leave the scores as probabilities."""


class ClassProbabilityInputs(ClassificationInputs):
    name = "class-probabilities"
    unbounded = 0
    saved_forms = (("class probabilities",),)

    def draw(self, rng: Generator, rows: int, params: Params) -> Columns:
        scores, labels = super().draw(rng, rows, params)
        odds = np.exp(2 * scores)
        return odds / odds.sum(axis=1, keepdims=True), labels

    def draw_shard(self, rng: Generator, rows: int, params: Params, tilt: float) -> Columns:
        (probabilities,) = ProbabilityInputs().draw_shard(rng, rows, params, 0.5)
        # Some ranks are too confident and others too little, so that their errors cancel in a bin.
        wrong = ~share_of_rows(rng, rows, 0.95 - 0.8 * tilt)
        return probabilities, (probabilities.argmax(axis=1) + wrong) % params["num_classes"]

    def validate(self, columns: Sequence[SavedColumn], params: Params) -> Columns:
        return columns[0].probabilities(params.get("num_classes")), super().validate(columns, params)[1]

    def readout(self, classes: Tensor) -> Readout:
        return lambda logits, labels: (softmax(logits), labels)

    def perturbations(self) -> Perturbations:
        shared = {name: one for name, one in super().perturbations().items() if name in _SHARED}
        return shared | {"zeros": [_certain], "ties": [_two_halves]}

    def for_custom_metrics(self) -> Perturbations:
        return {"past-int16": []}

    def long_stream(self, params: Params) -> LongStream:
        likely = np.eye(1, params["num_classes"]) / 2 + 0.5 / params["num_classes"]
        hit, miss = (likely, [0]), (likely, [1])
        return LongStream(hit, miss, [hit, hit, miss], 4000)


def _certain(probabilities: Array, labels: Array) -> Columns:
    """Give every second row a confidence of exactly 1, which is the upper edge of the last bin."""
    best = probabilities[::2].argmax(axis=1)
    probabilities[::2] = best[:, None] == np.arange(probabilities.shape[1])
    return probabilities, labels


def _two_halves(probabilities: Array, labels: Array) -> Columns:
    probabilities[::2], labels[::4] = 0, 0
    probabilities[::2, [0, -1]] = 0.5
    return probabilities, labels
