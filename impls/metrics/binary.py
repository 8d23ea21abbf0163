"""Metrics of scores from 0 to 1 and of labels that are 0 or 1: binary, multilabel and binned ones.

Scores are compared with a threshold in float32, or in float64 if they are of that type or integers.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricbench import UsageError

from ..state import MergedState
from .base import Average, Kernel, Labelled, SparseCounts, count
from .inputs import count_bad_scores, count_true, floating, not_ignored, only, same_shape
from .table import register


class Binary(Labelled):
    """Takes scores and labels of any one shape. Scores outside [0, 1] are counted, like bad labels."""

    num_classes = 2

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        return same_shape(self.columns, inputs)

    def _read(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor]:
        """Return the scores, the positive rows, the kept rows, and the counts of bad scores and labels."""
        scores = floating(preds)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        kept, positive = not_ignored(target, self.ignore_index), target.bool()
        bad_labels = count_true(only(kept, target != positive))
        return scores, only(kept, positive), kept, count_bad_scores(scores, kept), bad_labels


class BinaryCounts(Binary):
    """Counts the true, the predicted and the actual positives. A NaN is above no threshold."""

    kernel = Kernel("BinaryCounts", "binary", "same")
    _summed: int | None = None

    def __init__(
        self, threshold: float, ignore_index: int | None = None, *, shape: tuple[int, ...] = ()
    ) -> None:
        states = {name: count(*shape) for name in ("hits", "predicted", "actual")}
        super().__init__({**states, "bad_scores": count()}, ignore_index)
        self.threshold = threshold

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        scores, actual, kept, *bad = self._read(preds, target)
        predicted = only(kept, scores > self.threshold)
        counts = [count_true(one, self._summed) for one in (predicted & actual, predicted, actual)]
        return *counts, *bad


class LabelCounts(BinaryCounts):
    """Takes (N, L) scores and labels, and counts for each of the L labels."""

    kernel = Kernel("LabelCounts", "binary", "matrices")
    _summed = 0

    def __init__(self, num_labels: int, threshold: float, ignore_index: int | None = None) -> None:
        super().__init__(threshold, ignore_index, shape=(num_labels,))
        self.num_labels = num_labels

    def check(self, *inputs: Any) -> tuple[Tensor, ...]:
        preds, target = super().check(*inputs)
        if preds.shape[1:] != (self.num_labels,):
            raise UsageError(
                f"update(): preds and target must have shape (N, num_labels) = (N, {self.num_labels}), not "
                f"{tuple(preds.shape)}. Give one column for each label, "
                "or create the metric with the num_labels that your data has."
            )
        return preds, target


class ScoreBins(Binary):
    """Counts the negatives, then the positives, by the highest threshold i / (n - 1) that a score reaches."""

    kernel = Kernel("ScoreBins", "binary", "same")
    sparse = ("counts",)

    def __init__(self, thresholds: int, device: torch.device, ignore_index: int | None = None) -> None:
        super().__init__(
            {"counts": count(2, thresholds), "nans": count(), "bad_scores": count()}, ignore_index
        )
        self.bins = thresholds
        # NumPy divides, since on a GPU torch and Inductor multiply by a reciprocal, which rounds twice.
        edges = torch.from_numpy(np.arange(thresholds) / (thresholds - 1)).to(device)
        self._edges = {edges.device: edges}

    def measure(self, preds: Tensor, target: Tensor) -> tuple[SparseCounts | Tensor, ...]:
        scores, positive, kept, *bad = self._read(preds.reshape(-1), target.reshape(-1))
        last = self.bins - 1
        nearest = (scores * last).round_().nan_to_num_(0).clamp_(0, last).long()
        if scores.device not in self._edges:  # A copy to a GPU waits for it, so it is made only once.
            self._edges[scores.device] = next(iter(self._edges.values())).to(scores.device)
        threshold = self._edges[scores.device].to(scores.dtype).index_select(0, nearest)
        bins = (nearest - (scores < threshold).long()).clamp_(min=0).add_(positive, alpha=self.bins)
        ones = torch.ones_like(bins) if kept is None else kept.long()
        return SparseCounts(bins, ones), count_true(only(kept, scores.isnan())), *bad


def binary_accuracy(state: MergedState) -> Tensor:
    counts = state.numbers
    mistakes = counts["predicted"] + counts["actual"] - 2 * counts["hits"]
    return state.scalar((counts["rows"] - mistakes) / counts["rows"])


def precision(state: MergedState, average: Average = "micro") -> Tensor:
    return _hits_among(state["predicted"].double(), state, average)


def recall(state: MergedState, average: Average = "micro") -> Tensor:
    return _hits_among(state["actual"].double(), state, average)


def f1(state: MergedState, average: Average = "micro") -> Tensor:
    return _hits_among((state["predicted"] + state["actual"]).double() / 2, state, average)


def _hits_among(candidates: Tensor, state: MergedState, average: Average) -> Tensor:
    """Divide each label's hits by its `candidates`, or give 0 if it has none, and average over all labels."""
    if average == "micro":
        return state["hits"].sum() / candidates.sum().clamp(min=0.5)
    by_label = state["hits"] / candidates.clamp(min=0.5)
    if average == "weighted":
        return (by_label * state["actual"]).sum() / state["actual"].sum().clamp(min=1)
    return by_label if average == "none" else by_label.mean()


def binned_roc_auc(state: MergedState) -> Tensor:
    negatives, positives = state["counts"].double()
    ordered_pairs = (positives * (negatives.cumsum(0) - negatives / 2)).sum()
    return _unless_unordered(ordered_pairs / (positives.sum() * negatives.sum()), state)


def binned_average_precision(state: MergedState) -> Tensor:
    negatives, positives = state["counts"].double().flip(1)
    precisions = positives.cumsum(0) / (positives + negatives).cumsum(0).clamp(min=1)
    return _unless_unordered((precisions * positives).sum() / positives.sum().clamp(min=1), state)


def _unless_unordered(value: Tensor, state: MergedState) -> Tensor:
    return state.scalar(torch.nan) if state.numbers["nans"] else value


register("binary_accuracy", BinaryCounts, binary_accuracy, fused=True)
register("binary_precision", BinaryCounts, precision, fused=True)
register("binary_recall", BinaryCounts, recall, fused=True)
register("binary_f1", BinaryCounts, f1, fused=True)
register("binned_roc_auc", ScoreBins, binned_roc_auc, fused=True)
register("binned_average_precision", ScoreBins, binned_average_precision, fused=True)
register("multilabel_precision", LabelCounts, precision, fused=True)
register("multilabel_recall", LabelCounts, recall, fused=True)
register("multilabel_f1", LabelCounts, f1, fused=True)
