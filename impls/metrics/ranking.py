"""Metrics of the order of scores, which retain every row.

The formulas sort positives and negatives apart, and search one in the other. That avoids sorting indices,
which is most of the usual cost. On a CPU NumPy does it, because its sort is vectorised and torch's is not.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..state import MergedState
from .base import Statistic, count, retained
from .inputs import floating
from .table import register


class LabelledScores(Statistic):
    num_classes = 2

    def __init__(self) -> None:
        super().__init__({"scores": retained(), "positive": retained(torch.bool), "bad_labels": count()})

    def measure(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positive = target.bool()
        return floating(preds), positive, torch.count_nonzero(target != positive)


def roc_auc(state: MergedState) -> Tensor:
    positives, negatives = _sorted_classes(state)
    beaten = _search(negatives, positives, "left").sum()
    beaten_or_tied = _search(negatives, positives, "right").sum()
    area = (beaten + beaten_or_tied).double() / (2 * len(positives) * len(negatives))
    return _unless_unordered(area, state)


def average_precision(state: MergedState) -> Tensor:
    positives, negatives = _sorted_classes(state)
    found = (len(positives) - _search(positives, positives, "left")).double()
    false_alarms = len(negatives) - _search(negatives, positives, "left")
    mean = (found / (found + false_alarms)).sum() / max(len(positives), 1)
    return _unless_unordered(mean, state)


def _sorted_classes(state: MergedState) -> tuple[Tensor, Tensor]:
    scores, positive = state["scores"], state["positive"]
    if scores.dtype != torch.float64:
        scores = scores.float()
    return _sort(scores, positive), _sort(scores, ~positive)


def _sort(scores: Tensor, chosen: Tensor) -> Tensor:
    if not scores.is_cpu:
        return scores[chosen].sort().values
    values = np.compress(chosen.numpy(), scores.numpy())
    values.sort()
    return torch.from_numpy(values)


def _search(ordered: Tensor, values: Tensor, side: Literal["left", "right"]) -> Tensor:
    if not ordered.is_cpu:
        return torch.searchsorted(ordered, values, side=side)
    return torch.from_numpy(np.searchsorted(ordered.numpy(), values.numpy(), side))


def _unless_unordered(value: Tensor, state: MergedState) -> Tensor:
    """Return NaN if any score is NaN, since that has no place in the order.

    The sorted scores do not tell: CUDA's sort puts a NaN first or last, by its sign bit.
    """
    return value.masked_fill(state["scores"].isnan().any(), torch.nan)


register("roc_auc", LabelledScores, roc_auc)
register("average_precision", LabelledScores, average_precision)
