"""A metric of the catalogue, complete but for `update()`: the base of placements and fused kernels."""

from typing import Any

import torch

from metricbench import Context, UsageError

from ..metrics import METRICS
from ..state.merged import MergedState
from ..state.metric import StatefulMetric


class Accumulator(StatefulMetric):
    """A subclass's `update()` adds to `state`, whose fixed-size tensors never move."""

    def __init__(self, ctx: Context, metric: str, device: torch.device | str) -> None:
        self.metric = metric
        self.statistic, self._formula = METRICS[metric].build(ctx.params)
        super().__init__(ctx, self.statistic.states, device=device)

    def finish(self, state: MergedState) -> Any:
        # Judged on the merged counts, so that every rank raises or none does.
        if bad := state.numbers.get("bad_labels"):
            raise UsageError(
                f"{self.metric}: update() was given {bad} labels that are not whole numbers from 0 to "
                f"{self.statistic.num_classes - 1}. Drop or correct those rows, and call reset()."
            )
        if not state.numbers["rows"]:
            raise UsageError(
                f"{self.metric}: compute() found no rows on any rank. Call update() with some rows first."
            )
        return self._formula(state)
