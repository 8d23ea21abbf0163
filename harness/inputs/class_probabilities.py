"""Class probabilities: (N, C, ...) probabilities that sum to 1 over the classes, and (N, ...) labels."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from .classification import ClassificationInputs
from .common import share_of_rows, softmax
from .kind import Array, Columns, LongStream, Params, Perturbations, Readout, Tensor
from .probabilities import ProbabilityInputs
from .saved import SavedColumn

_SHARED = ("past-int16", "past-float16", "sentinels", "integers", "perfect", "sorted")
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

    def perturbations(self, catalogued: bool) -> Perturbations:
        shared = {name: one for name, one in super().perturbations(catalogued).items() if name in _SHARED}
        return shared | {"zeros": [_certain], "ties": [_two_halves]}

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
