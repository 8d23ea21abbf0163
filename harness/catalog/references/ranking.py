"""References for the metrics that rank scores. Tied scores share one threshold."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...judge.expectation import Expectation
from ...judge.other_definitions import ChosenDefinition
from ..columns import Floats, floats, labels, matrix, not_ignored
from ..parameters import Average

UNORDERED = Expectation(np.nan, undefined="a score is NaN")


def roc_auc(preds: Any, target: Any) -> Expectation:
    scores = floats("preds", preds)
    return UNORDERED if np.isnan(scores).any() else area_under_roc(*_by_threshold(scores, target))


def average_precision(preds: Any, target: Any) -> Expectation:
    scores = floats("preds", preds)
    return UNORDERED if np.isnan(scores).any() else mean_precision(*_by_threshold(scores, target))


def multiclass_roc_auc(
    preds: Any, target: Any, num_classes: int, average: Average, ignore_index: int | None = None
) -> Expectation:
    scores, target = not_ignored(ignore_index, matrix("preds", preds, num_classes), target)
    classes = labels("target", target, num_classes)
    return _averaged(((column, classes == one) for one, column in enumerate(scores.T)), average)


def multilabel_roc_auc(
    preds: Any, target: Any, num_labels: int, average: Average, ignore_index: int | None = None
) -> Expectation:
    both = [matrix(*named, num_labels, "num_labels").T for named in (("preds", preds), ("target", target))]
    columns = zip(*([one.reshape(-1)] if average == "micro" else one for one in both), strict=True)
    kept = (not_ignored(ignore_index, *column) for column in columns)
    return _averaged(((scores, labels("target", its, 2) == 1) for scores, its in kept), average)


def _averaged(columns: Iterable[tuple[Any, Any]], average: Average) -> Expectation:
    """Take each column's scores and positive rows. Leave out those that lack positive or negative rows."""
    found, unordered = [], False
    for column, positive in columns:
        scores = floats("preds", column)
        unordered |= bool(np.isnan(scores).any())
        has_both = 0 < positive.sum() < len(positive)
        area = area_under_roc(*_by_threshold(scores, positive)).value if has_both else np.nan
        found.append((area, positive.sum(), len(scores)))
    areas, positives, rows = np.array(found).T
    known, scale = ~np.isnan(areas), 1 / max(rows.max(), 1)
    if unordered:
        return replace(UNORDERED, value=np.full_like(areas, np.nan)) if average == "none" else UNORDERED
    if not known.any() or (average == "none" and not known.all()):
        return Expectation(
            areas if average == "none" else np.nan,
            undefined="a class or label has no positive rows, or no negative ones",
        )
    if average == "none":
        return Expectation(areas, scale=scale)
    weights = positives if average == "weighted" else np.ones_like(areas)
    value = np.average(areas[known], weights=weights[known])
    if known.all():
        return Expectation(value, scale=scale)
    others = {
        f"counting an absent class as {filler}": np.average(np.where(known, areas, filler), weights=weights)
        for filler in (0, 0.5)
    }
    return ChosenDefinition(value, scale=scale, setting="leaving that class out", others=others)


def area_under_roc(positives: Floats, negatives: Floats) -> Expectation:
    """Take the numbers of positive and negative rows at each score, from the highest score down."""
    pairs = positives.sum() * negatives.sum()
    if pairs == 0:
        return Expectation(np.nan, undefined="all targets are the same class")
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
