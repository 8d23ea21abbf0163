"""Formulas over the order of scores.

Each class is sorted alone and searched in the other. That sorts no indices, which is most of the cost
of the usual way. On a CPU NumPy does it, because its sort is vectorised and torch's is not.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..state.merged import MergedState


def roc_auc(state: MergedState) -> Tensor:
    positives, negatives = _sorted_classes(state)
    beaten = _search(negatives, positives, "left").sum()
    beaten_or_tied = _search(negatives, positives, "right").sum()
    area = (beaten + beaten_or_tied).double() / (2 * len(positives) * len(negatives))
    return _unless_unordered(area, positives, negatives)


def average_precision(state: MergedState) -> Tensor:
    positives, negatives = _sorted_classes(state)
    found = (len(positives) - _search(positives, positives, "left")).double()
    false_alarms = len(negatives) - _search(negatives, positives, "left")
    mean = (found / (found + false_alarms)).sum() / max(len(positives), 1)
    return _unless_unordered(mean, positives, negatives)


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


def _unless_unordered(value: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """A NaN score has no place in the order. Sorting has put any at the end."""
    return value.masked_fill(positives[-1:].isnan().any() | negatives[-1:].isnan().any(), torch.nan)
