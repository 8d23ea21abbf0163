"""`custom-cpu` for the metrics that rank scores."""

from typing import Any

import torch
from torch import Tensor

import metricbench as mb

from ..metrics.inputs import floating
from ..metrics.ranking import ClassScores, Ranked
from ..placements.base import Accumulator
from ..placements.tensor import TensorCode
from .sorting import allocate, as_zeros_and_ones, is_plain, kernel_sorter, require_library

_LARGE_BYTES = 1 << 18
"""A smaller batch is copied sooner by torch."""


class RankingMetric(TensorCode, Accumulator):
    """Keeps its rows as `cpu-tensor` does, but copies each only once."""

    statistic: Ranked

    def __init__(self, ctx: mb.Context, metric: str) -> None:
        super().__init__(ctx, metric, "cpu")

    def update(self, *inputs: Any, **named: Any) -> None:
        preds, target = self.statistic.check(*(self.statistic.in_order(inputs, named) if named else inputs))
        if not (is_plain(preds) and preds.nbytes >= _LARGE_BYTES):
            return super().update(preds, target)
        scores, labels = self.state.storage.ragged.values()
        # This comes first, so that running out of memory leaves the states in step.
        wide = floating(preds)
        copy = allocate(wide.shape, wide.dtype).copy_(wide)
        narrow = None if isinstance(self.statistic, ClassScores) else as_zeros_and_ones(target)
        if narrow is None:
            _, marks, bad = self.statistic.measure(wide, target)
            labels.add(marks)
            self.state.views["bad_labels"].add_(bad)
            self._rows.add_(self.statistic.count_rows(preds, target))
        else:
            labels.chunks.append(narrow.view(labels.state.dtype or narrow.dtype))
            self._rows.add_(narrow.numel())
        scores.chunks.append(copy)
        return None

    def _bind(self) -> None:
        require_library()
        super()._bind()
        self.statistic.sorter = kernel_sorter

    def _impl(self) -> str:
        return "custom-cpu"

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        super()._load({name: one.cpu() for name, one in values.items()}, saved_on)
