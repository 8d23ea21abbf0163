"""References for the classification metrics, all of which are computed from counts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...judge.expectation import Comparison, Expectation
from ...judge.values import form_mismatch
from ..columns import Floats, Labels, from_0_to_1, is_matrix, labels, matrix, not_ignored
from ..parameters import Average
from ..totals import Tally, Totals


def by_class(preds: Any, target: Any, num_classes: int, ignore_index: int | None = None) -> Totals:
    """Count the rows of each class without a confusion matrix, which is too large at 50,000 classes."""
    chosen, true = _classes(preds, target, num_classes, ignore_index)
    return {
        "rows": len(true),
        "predicted": np.bincount(chosen, minlength=num_classes),
        "actual": np.bincount(true, minlength=num_classes),
        "hits": np.bincount(true[chosen == true], minlength=num_classes),
    }


def share(totals: Totals, value: Any) -> Expectation:
    """Expect a ratio of counts. Its smallest term, and so its scale, is one row."""
    return Expectation(value, scale=1 / totals["rows"])


def hits_over(totals: Totals, candidates: Labels | Floats, average: Average, averaged: Any) -> Expectation:
    """Divide each class's hits by its `candidates`, and average over the classes that `averaged` marks."""
    if average == "micro":
        among = candidates[averaged].sum()
        return share(totals, totals["hits"].sum() / among if among else np.float64(0))
    per_class = np.where(candidates > 0, totals["hits"] / candidates, 0.0)
    if average == "none":
        return share(totals, per_class)
    weights = totals["actual"] if average == "weighted" else averaged
    return share(totals, np.average(per_class, weights=weights) if weights.any() else np.float64(0))


def _occurring(totals: Totals, ignore_index: int | None) -> Any:
    occurs = totals["actual"] + totals["predicted"] > 0
    return occurs & (np.arange(len(occurs)) != ignore_index)


def accuracy(totals: Totals) -> Expectation:
    return share(totals, np.sum(totals["hits"]) / totals["rows"])


def precision(totals: Totals, average: Average = "macro", ignore_index: int | None = None) -> Expectation:
    return hits_over(totals, totals["predicted"], average, _occurring(totals, ignore_index))


def recall(totals: Totals, average: Average = "macro", ignore_index: int | None = None) -> Expectation:
    return hits_over(totals, totals["actual"], average, _occurring(totals, ignore_index))


def f1(totals: Totals, average: Average = "macro", ignore_index: int | None = None) -> Expectation:
    halves = (totals["predicted"] + totals["actual"]) / 2
    return hits_over(totals, halves, average, _occurring(totals, ignore_index))


def iou(totals: Totals, average: Average, ignore_index: int | None = None) -> Expectation:
    unions = totals["predicted"] + totals["actual"] - totals["hits"]
    return hits_over(totals, unions, average, _occurring(totals, ignore_index))


def cohen_kappa(totals: Totals) -> Expectation:
    rows = totals["rows"]
    missed = rows - totals["hits"].sum()
    missed_by_chance = (totals["actual"] / rows * (rows - totals["predicted"])).sum()
    if missed_by_chance == 0:
        return Expectation(np.nan, undefined="all predictions and targets are the same class")
    return Expectation(1 - missed / missed_by_chance, scale=missed / missed_by_chance)


def precision_times_recall(totals: Totals, ignore_index: int | None = None) -> Expectation:
    first, second = (one(totals, "macro", ignore_index).value for one in (precision, recall))
    return Expectation(first * second, scale=totals["rows"] ** -2)


def collection(totals: Totals, ignore_index: int | None = None) -> Expectation:
    members = {
        "accuracy": accuracy(totals),
        **{one.__name__: one(totals, "macro", ignore_index) for one in (precision, recall, f1)},
        "cohen_kappa": cohen_kappa(totals),
    }
    return Expectation(
        {name: member.value for name, member in members.items()},
        {name: member.scale for name, member in members.items()},
        members["cohen_kappa"].undefined,
    )


def by_cell(preds: Any, target: Any, num_classes: int, ignore_index: int | None = None) -> Totals:
    chosen, true = _classes(preds, target, num_classes, ignore_index)
    cells = np.bincount(true * num_classes + chosen, minlength=num_classes**2)
    return {"rows": len(true), "cells": cells.reshape(num_classes, num_classes)}


def confusion_matrix(totals: Totals) -> Expectation:
    return Expectation(totals["cells"])


def by_confidence(
    preds: Any, target: Any, num_classes: int, bins: int, ignore_index: int | None = None
) -> Tally:
    """Sum hits less confidence in each bin: with its upper edge, and with its lower, as libraries differ."""
    preds, target = not_ignored(ignore_index, matrix("preds", preds, num_classes), target)
    confidence = from_0_to_1("preds", preds).max(axis=1).astype(np.float64)
    gaps = (preds.argmax(axis=1) == labels("target", target, num_classes)) - confidence
    scaled = np.nan_to_num(confidence * bins)
    places = (one.clip(0, bins - 1).astype(np.int64) for one in (np.ceil(scaled) - 1, np.floor(scaled)))
    shared = {"rows": len(gaps), "confidence": confidence.sum()}
    return [{**shared, "gaps": np.bincount(one, gaps, minlength=bins)} for one in places]


def calibration_error(totals: Totals) -> Expectation:
    return Expectation(np.abs(totals["gaps"]).sum() / totals["rows"], totals["confidence"] / totals["rows"])


@dataclass(frozen=True)
class AnyTieBreak(Expectation):
    """Accepts any top-k accuracy that some way of breaking ties gives: `least` to `most` hits in `rows`."""

    rows: int = field(kw_only=True)
    least: int = field(kw_only=True)
    most: int = field(kw_only=True)

    def _compare(self, computed: Any) -> Comparison:
        nearest = self.value
        if not form_mismatch(computed, nearest) and np.isfinite(share := np.asarray(computed, np.float64)):
            nearest = np.clip(np.round(share * self.rows), self.least, self.most) / self.rows
        return Expectation(nearest, self.scale, tolerance=self.tolerance).compare(computed)


def by_rank(preds: Any, target: Any, num_classes: int, k: int, ignore_index: int | None = None) -> Totals:
    """Count the labels among the k best: at least, at most, and if the first of tied classes wins."""
    if not is_matrix(preds):
        chosen, true = _classes(preds, target, num_classes, ignore_index)
        hits = dict.fromkeys(("least", "most", "first"), int(np.count_nonzero(chosen == true)))
        return {"rows": len(true), "unranked": len(true) * (k > 1), **hits}
    scores, target = not_ignored(ignore_index, matrix("preds", preds, num_classes), target)
    true = labels("target", target, num_classes)[:, None]
    own = np.take_along_axis(scores, true, axis=1)
    above, tied = scores > own, scores == own
    if (nan := np.isnan(scores)).any():
        above |= nan & ~np.isnan(own)
        tied |= nan & np.isnan(own)
    ahead = above.sum(axis=1)
    least = first = most = int(np.count_nonzero(ahead < k))
    if np.count_nonzero(tied) > len(true):
        least = int(np.count_nonzero(ahead + tied.sum(axis=1) <= k))
        first = int(np.count_nonzero(ahead + (tied & (np.arange(num_classes) < true)).sum(axis=1) < k))
    return {"rows": len(true), "unranked": 0, "least": least, "most": most, "first": first}


def top_k_accuracy(totals: Totals) -> Expectation:
    if totals["unranked"]:
        return Expectation(
            np.nan, undefined="preds holds predicted labels, and the top k classes need scores"
        )
    rows, least, most = totals["rows"], totals["least"], totals["most"]
    return AnyTieBreak(np.float64(totals["first"] / rows), scale=1 / rows, rows=rows, least=least, most=most)


def _classes(preds: Any, target: Any, num_classes: int, ignore_index: int | None) -> tuple[Labels, Labels]:
    """Return the predicted and the true class of each row that is not ignored."""
    chosen = matrix("preds", preds, num_classes).argmax(axis=1) if is_matrix(preds) else preds
    chosen, target = not_ignored(ignore_index, chosen, target)
    return labels("preds", chosen, num_classes), labels("target", target, num_classes)
