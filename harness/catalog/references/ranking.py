"""References for the metrics that rank binary scores. Tied scores share one threshold."""

from typing import Any

import numpy as np

from ...judge.expectation import Expectation
from ..columns import Floats, floats, labels

UNORDERED = Expectation(np.nan, undefined="a score is NaN")


def roc_auc(preds: Any, target: Any) -> Expectation:
    scores = floats("preds", preds)
    return UNORDERED if np.isnan(scores).any() else area_under_roc(*_by_threshold(scores, target))


def average_precision(preds: Any, target: Any) -> Expectation:
    scores = floats("preds", preds)
    return UNORDERED if np.isnan(scores).any() else mean_precision(*_by_threshold(scores, target))


def area_under_roc(positives: Floats, negatives: Floats) -> Expectation:
    """Take the numbers of positive and negative rows at each score, from the highest score down."""
    pairs = positives.sum() * negatives.sum()
    if pairs == 0:
        return Expectation(np.nan, undefined="all targets are one class")
    ordered_pairs = (negatives * (np.cumsum(positives) - positives / 2)).sum()
    return Expectation(ordered_pairs / pairs, scale=1 / (positives.sum() + negatives.sum()))


def mean_precision(positives: Floats, negatives: Floats) -> Expectation:
    """Take the same counts as `area_under_roc`."""
    if not positives.any():
        return Expectation(0.0, undefined="no target is positive")
    precision = np.cumsum(positives) / np.cumsum(positives + negatives)
    return Expectation((precision * positives).sum() / positives.sum())


def _by_threshold(scores: Floats, target: Any) -> tuple[Floats, Floats]:
    """Count the positive and the negative rows at each distinct score, from the highest score down."""
    order = np.argsort(-scores)
    ranked = scores[order]
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    positives = np.add.reduceat(labels("target", target, 2)[order], starts).astype(np.float64)
    return positives, np.diff(starts, append=len(scores)) - positives
