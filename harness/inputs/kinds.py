"""The kinds of batch that metrics take, and seeded synthetic rows of each kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError, suggest

Arrays = tuple[NDArray[Any], ...]
Params = Mapping[str, Any]


@dataclass(frozen=True)
class InputKind:
    name: str
    columns: tuple[str, ...]
    """The arguments of `update()`, in order."""
    draw: Callable[[np.random.Generator, int, Params], Arrays]
    """Plausible rows: floats as float64, labels as int64."""
    has_classes: bool = False
    """Whether metrics of this kind take `num_classes`, the width of the first column."""


def _classification(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    classes = params["num_classes"]
    labels = rng.integers(classes, size=rows)
    scores = rng.standard_normal((rows, classes))
    # The best of the other scores grows as sqrt(2 log C), so this keeps accuracy well inside (0, 1).
    scores[np.arange(rows), labels] += np.sqrt(2 * np.log(classes))
    return scores, labels


def _ranking(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    labels = rng.integers(2, size=rows)
    return 1 / (1 + np.exp(0.5 - labels - rng.standard_normal(rows))), labels


def _regression(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    target = rng.uniform(1, 5, rows)
    return target * rng.lognormal(0.05, 0.2, rows), target


def _weighted(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    return rng.normal(2, 1, rows), rng.uniform(0.1, 2, rows)


def _probabilities(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    odds = np.exp(_classification(rng, rows, params)[0])
    return (odds / odds.sum(axis=1, keepdims=True),)


def _examples(rng: np.random.Generator, rows: int, params: Params) -> Arrays:
    image = rng.random((rows, 1, 8, 8))
    reconstruction = image + rng.standard_normal(image.shape) * rng.uniform(0.05, 0.5, (rows, 1, 1, 1))
    return ((image - reconstruction) ** 2).mean(axis=(1, 2, 3)), image, reconstruction


INPUT_KINDS = {
    kind.name: kind
    for kind in (
        InputKind("classification", ("preds", "target"), _classification, has_classes=True),
        InputKind("ranking", ("preds", "target"), _ranking),
        InputKind("regression", ("preds", "target"), _regression),
        InputKind("weighted", ("values", "weights"), _weighted),
        InputKind("probabilities", ("probabilities",), _probabilities, has_classes=True),
        InputKind("examples", ("loss", "image", "reconstruction"), _examples),
    )
}


def input_kind(name: str) -> InputKind:
    if name not in INPUT_KINDS:
        raise UsageError(f'no kind of inputs "{name}". {suggest(str(name), INPUT_KINDS)}')
    return INPUT_KINDS[name]
