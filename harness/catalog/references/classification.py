"""References for the classification metrics, all of which are computed from counts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..columns import Floats, Labels, is_matrix, labels, matrix
from ..expectation import Comparison, Expectation, form_mismatch


class ClassTotals:
    """Counts the rows of each class without a confusion matrix, which is too large at 50,000 classes."""

    def __init__(self, preds: Any, target: Any, num_classes: int) -> None:
        chosen, true = _classes(preds, target, num_classes)
        self.rows = len(true)
        self.predicted = np.bincount(chosen, minlength=num_classes)
        self.actual = np.bincount(true, minlength=num_classes)
        self.hits = np.bincount(true[chosen == true], minlength=num_classes)

    def share(self, value: Any) -> Expectation:
        """Expect a ratio of counts. Its smallest term, and so its scale, is one row."""
        return Expectation(value, scale=1 / self.rows)

    def accuracy(self) -> Expectation:
        return self.share(self.hits.sum() / self.rows)

    def precision(self, average: str) -> Expectation:
        return self._hits_over(self.predicted, average)

    def recall(self, average: str) -> Expectation:
        return self._hits_over(self.actual, average)

    def f1(self, average: str) -> Expectation:
        return self._hits_over((self.predicted + self.actual) / 2, average)

    def cohen_kappa(self) -> Expectation:
        missed = self.rows - self.hits.sum()
        missed_by_chance = (self.actual / self.rows * (self.rows - self.predicted)).sum()
        if missed_by_chance == 0:
            return Expectation(np.nan, undefined="all predictions and targets are one class")
        return Expectation(1 - missed / missed_by_chance, scale=missed / missed_by_chance)

    def _hits_over(self, totals: Labels | Floats, average: str) -> Expectation:
        if average == "micro":
            return self.share(self.hits.sum() / totals.sum())
        per_class = np.where(totals > 0, self.hits / totals, 0.0)
        if average == "none":
            return self.share(per_class)
        weights = self.actual if average == "weighted" else self.actual + self.predicted > 0
        return self.share(np.average(per_class, weights=weights))


def accuracy(preds: Any, target: Any, num_classes: int) -> Expectation:
    return ClassTotals(preds, target, num_classes).accuracy()


def precision(preds: Any, target: Any, num_classes: int, average: str) -> Expectation:
    return ClassTotals(preds, target, num_classes).precision(average)


def recall(preds: Any, target: Any, num_classes: int, average: str) -> Expectation:
    return ClassTotals(preds, target, num_classes).recall(average)


def f1(preds: Any, target: Any, num_classes: int, average: str) -> Expectation:
    return ClassTotals(preds, target, num_classes).f1(average)


def cohen_kappa(preds: Any, target: Any, num_classes: int) -> Expectation:
    return ClassTotals(preds, target, num_classes).cohen_kappa()


def precision_times_recall(preds: Any, target: Any, num_classes: int) -> Expectation:
    totals = ClassTotals(preds, target, num_classes)
    return Expectation(totals.precision("macro").value * totals.recall("macro").value, scale=totals.rows**-2)


def collection(preds: Any, target: Any, num_classes: int) -> Expectation:
    totals = ClassTotals(preds, target, num_classes)
    members = {
        "accuracy": totals.accuracy(),
        "precision": totals.precision("macro"),
        "recall": totals.recall("macro"),
        "f1": totals.f1("macro"),
        "cohen_kappa": totals.cohen_kappa(),
    }
    return Expectation(
        {name: member.value for name, member in members.items()},
        {name: member.scale for name, member in members.items()},
        members["cohen_kappa"].undefined,
    )


def confusion_matrix(preds: Any, target: Any, num_classes: int) -> Expectation:
    chosen, true = _classes(preds, target, num_classes)
    cells = np.bincount(true * num_classes + chosen, minlength=num_classes**2)
    return Expectation(cells.reshape(num_classes, num_classes))


@dataclass(frozen=True)
class AnyTieBreak(Expectation):
    """Accepts any top-k accuracy that some way of breaking ties gives: `least` to `most` hits in `rows`."""

    rows: int = field(kw_only=True)
    least: int = field(kw_only=True)
    most: int = field(kw_only=True)

    def _judge(self, computed: Any) -> Comparison:
        nearest = self.value
        if not form_mismatch(computed, nearest) and np.isfinite(share := np.asarray(computed, np.float64)):
            nearest = np.clip(np.round(share * self.rows), self.least, self.most) / self.rows
        return Expectation(nearest, self.scale, tolerance=self.tolerance).compare(computed)


def top_k_accuracy(preds: Any, target: Any, num_classes: int, k: int) -> Expectation:
    if not is_matrix(preds):
        share = accuracy(preds, target, num_classes)
        return share if k == 1 else Expectation(np.nan, undefined="predicted labels rank one class only")
    scores, true = matrix("preds", preds, num_classes), labels("target", target, num_classes)[:, None]
    own = np.take_along_axis(scores, true, axis=1)
    above, tied = scores > own, scores == own
    if (nan := np.isnan(scores)).any():
        above |= nan & ~np.isnan(own)
        tied |= nan & np.isnan(own)
    ahead = above.sum(axis=1)
    rows, most = len(true), int(np.count_nonzero(ahead < k))
    least = first = most
    if np.count_nonzero(tied) > rows:
        least = int(np.count_nonzero(ahead + tied.sum(axis=1) <= k))
        first = int(np.count_nonzero(ahead + (tied & (np.arange(num_classes) < true)).sum(axis=1) < k))
    return AnyTieBreak(np.float64(first / rows), scale=1 / rows, rows=rows, least=least, most=most)


def _classes(preds: Any, target: Any, num_classes: int) -> tuple[Labels, Labels]:
    """Return the predicted and the true class of each row."""
    if is_matrix(preds):
        chosen = matrix("preds", preds, num_classes).argmax(axis=1)
    else:
        chosen = labels("preds", preds, num_classes)
    return chosen, labels("target", target, num_classes)
