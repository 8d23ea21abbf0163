"""References for the metrics that compare scores with thresholds: binary, multilabel and binned ones.

A threshold is rounded to float32 unless the scores are float64, so that a score of 0.3 is not above 0.3.
Beside half-precision scores, a threshold that is rounded to their type passes too, as torch rounds it so.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...judge.expectation import Expectation
from ..columns import from_0_to_1, labels, matrix, not_ignored
from ..parameters import Average
from ..totals import Tally, Totals
from .classification import hits_over, share
from .ranking import UNORDERED, area_under_roc, mean_precision


def positives(
    preds: Any, target: Any, threshold: float, ignore_index: int | None = None, dtype: str = "float32"
) -> Tally:
    return by_label(
        np.reshape(preds, (-1, 1)), np.reshape(target, (-1, 1)), 1, threshold, ignore_index, dtype
    )


def by_label(
    preds: Any,
    target: Any,
    num_labels: int,
    threshold: float,
    ignore_index: int | None = None,
    dtype: str = "float32",
) -> Tally:
    """Count each label's true, predicted and actual positives. Every score that is not ignored is a row."""
    scores, target = matrix("preds", preds, num_labels, "num_labels"), np.asarray(target)
    kept = np.full(target.shape, True) if ignore_index is None else target != np.float64(ignore_index)
    from_0_to_1("preds", scores[kept])
    actual = labels("target", np.where(kept, target, 0).reshape(-1), 2).reshape(target.shape) == 1
    limits = [_rounded(threshold, scores), *_in_half(threshold, dtype)]
    return [
        {
            "rows": int(kept.sum()),
            "hits": (predicted & actual).sum(axis=0),
            "predicted": predicted.sum(axis=0),
            "actual": actual.sum(axis=0),
        }
        for predicted in ((scores > limit) & kept for limit in limits)
    ]


def binary_accuracy(totals: Totals) -> Expectation:
    mistakes = (totals["predicted"] + totals["actual"] - 2 * totals["hits"]).sum()
    return share(totals, (totals["rows"] - mistakes) / totals["rows"])


def precision(totals: Totals, average: Average = "micro") -> Expectation:
    return _over_all_labels(totals, totals["predicted"], average)


def recall(totals: Totals, average: Average = "micro") -> Expectation:
    return _over_all_labels(totals, totals["actual"], average)


def f1(totals: Totals, average: Average = "micro") -> Expectation:
    return _over_all_labels(totals, (totals["predicted"] + totals["actual"]) / 2, average)


def _over_all_labels(totals: Totals, candidates: NDArray[Any], average: Average) -> Expectation:
    return hits_over(totals, candidates, average, np.full(len(candidates), True))


def by_threshold(preds: Any, target: Any, thresholds: int, ignore_index: int | None = None) -> Totals:
    """Count the rows by the highest threshold that their score reaches, from the highest threshold down."""
    scores, target = not_ignored(ignore_index, np.reshape(preds, -1), target)
    edges = _rounded(np.arange(thresholds) / (thresholds - 1), scores)
    bins = thresholds - np.searchsorted(edges, from_0_to_1("preds", scores), side="right")
    positive = labels("target", target, 2) == 1
    return {
        "rows": len(bins),
        "nans": np.count_nonzero(np.isnan(scores)),
        "positives": np.bincount(bins[positive], minlength=thresholds),
        "negatives": np.bincount(bins[~positive], minlength=thresholds),
    }


def binned_roc_auc(totals: Totals) -> Expectation:
    return UNORDERED if totals["nans"] else area_under_roc(*_filled_bins(totals))


def binned_average_precision(totals: Totals) -> Expectation:
    return UNORDERED if totals["nans"] else mean_precision(*_filled_bins(totals))


def _filled_bins(totals: Totals) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    filled = totals["positives"] + totals["negatives"] > 0
    return totals["positives"][filled].astype(np.float64), totals["negatives"][filled].astype(np.float64)


def _rounded(thresholds: Any, scores: NDArray[Any]) -> Any:
    narrow = scores.dtype.kind == "f" and scores.itemsize < 8
    return np.asarray(thresholds, np.float32 if narrow else np.float64)


def _in_half(threshold: float, dtype: str) -> list[np.float32]:
    if dtype == "bfloat16":  # NumPy lacks this type, which keeps 8 binary digits.
        fraction, exponent = np.frexp(threshold)
        return [np.float32(np.ldexp(np.round(256 * fraction) / 256, exponent))]
    return [np.float32(np.float16(threshold))] if dtype == "float16" else []
