"""Seeded rows of each kind of inputs, built so that a fault shows and nothing else does.

`tilt`, from 0 to 1, moves the distribution, so that no rank's or batch's value can stand in for the whole.
Rows hold no ties and, where there is room, every class: those hardships have scenarios of their own.
Numbers have few digits, since reproducers list them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..program import Columns

Params = Mapping[str, Any]

FEW_CLASSES = 8


def _hits(rng: Generator, count: int, tilt: float) -> NDArray[np.bool_]:
    """A share that `tilt` fixes to within a row, so that two batches cannot come out alike by chance."""
    return rng.permutation((np.arange(count) + rng.random()) < count * (0.9 - 0.8 * tilt))


def _classification(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    classes = params["num_classes"]
    k = params["k"] if isinstance(params.get("k"), int) and params["k"] > 0 else 1
    # Of many classes only the leaders get scores of their own, which keeps a row short to write down.
    leaders = classes if classes <= FEW_CLASSES else min(classes, k + 3)
    appeal = rng.gumbel(size=(count, classes)) + np.linspace(-1, 1, classes) * (2 * tilt - 1)
    certain = np.arange(classes) if classes <= FEW_CLASSES else np.array([0, classes - 1])
    if k > 1 or count < 2 * len(certain):
        certain = certain[:0]
    appeal[np.arange(len(certain)), certain] = np.inf
    order = np.argsort(-appeal, axis=1)[:, :leaders]

    # The label's place in the order lies next to the k-th half of the time.
    hit = np.append(np.ones(len(certain), bool), _hits(rng, count - len(certain), tilt))
    away = rng.integers(2, size=count) * rng.integers(leaders, size=count)
    place = np.clip(np.where(hit, k - 1 - away, k + away), 0, leaders - 1)
    steps = rng.integers(1, 5, size=(count, leaders)).cumsum(axis=1)
    scores = np.full((count, classes), -1 - leaders / 2)
    np.put_along_axis(scores, order, (rng.integers(24, size=(count, 1)) - steps) / 8, axis=1)
    shuffled = rng.permutation(count)
    return scores[shuffled], order[np.arange(count), place][shuffled]


def _ranking(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    labels = rng.permutation((np.arange(count) + rng.random()) < count * (0.3 + 0.4 * tilt)).astype(np.int64)
    odds = np.exp((labels - 0.5) * (2.5 - 2.5 * tilt) + rng.normal(tilt - 0.5, 1, count))
    # A last digit of 3 keeps a score off round thresholds, where float32 and float64 would disagree.
    return np.floor(odds / (1 + odds) * 1e5) / 1e5 + 3e-6, labels


def _regression(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    target = (rng.uniform(1, 5, count) + 3 * tilt).round(3)
    preds = (target * rng.lognormal(0.05 + 0.1 * tilt, 0.1 + 0.2 * tilt, count)).round(3)
    return np.where(preds == target, preds + 0.125, preds), target


def _weighted(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    return rng.normal(2 + 3 * tilt, 1, count).round(3), (rng.uniform(0.1, 2, count) * (1 + 2 * tilt)).round(3)


def _probabilities(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    """Multiples of a power of two, so that rows sum to exactly 1 in every precision."""
    classes = params["num_classes"]
    scores = _classification(rng, count, {"num_classes": classes}, tilt)[0]
    odds = np.exp(scores * (8 - 6 * tilt)) * (classes <= FEW_CLASSES or scores > -3)
    whole = max(256, 1 << (4 * classes).bit_length())
    return ((1 + rng.multinomial(whole - classes, odds / odds.sum(axis=1, keepdims=True))) / whole,)


def _examples(rng: Generator, count: int, params: Params, tilt: float) -> Columns:
    image, reconstruction = rng.random((2, count, 1, 2, 2)).round(2)
    return (rng.uniform(0.1, 2, count) + 0.2 * tilt).round(5), image, reconstruction


DRAWS: dict[str, Callable[[Generator, int, Params, float], Columns]] = {
    "classification": _classification,
    "ranking": _ranking,
    "regression": _regression,
    "weighted": _weighted,
    "probabilities": _probabilities,
    "examples": _examples,
}


def rounded(columns: Columns, dtype: str) -> Columns:
    """The values that tensors of `dtype` will hold. NumPy has no bfloat16, so that is kept in float32."""

    def convert(column: NDArray[Any]) -> NDArray[Any]:
        if dtype != "bfloat16":
            return column.astype(dtype)
        bits = column.astype(np.float32).view(np.uint32)
        return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)

    return tuple(convert(column) if column.dtype.kind == "f" else column for column in columns)
