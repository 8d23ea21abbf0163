"""The base class of the placements and the fused kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from metricbench import Context, UsageError

from ..metrics import METRICS
from ..state import MergedState
from ..state.metric import StatefulMetric
from ..state.sync.reductions import merge_alone
from .released import upgrade


class Accumulator(StatefulMetric):
    """A shipped metric that lacks only `update()`, which adds to `state`. Fixed-size states never move."""

    def __init__(self, ctx: Context, metric: str, device: torch.device | str) -> None:
        self.metric = metric
        self.statistic, self._formula = METRICS[metric].build(ctx.params, device)
        super().__init__(ctx, self.statistic.states, device=device)
        self._bind()
        self._not_pickled = {*vars(self), "_not_pickled"} - {"ctx", "metric"}

    def finish(self, state: MergedState) -> Any:
        # These checks read the merged counts, so that every rank raises or none does.
        if bad := state.numbers.get("bad_labels"):
            classes = getattr(self.statistic, "num_classes", None)
            raise UsageError(
                f"{self.metric}: update() was given {bad} labels that are not whole numbers from 0 to "
                f"{classes - 1 if classes else 'V - 1, for V logits a token'}. "
                "Drop or correct those rows, and call reset()."
            )
        if bad := state.numbers.get("bad_scores"):
            raise UsageError(
                f"{self.metric}: update() was given {bad} scores that are not from 0 to 1. "
                "Call reset(), and give it the sigmoid or the softmax of the logits."
            )
        if not state.numbers["rows"]:
            ignored = " that are not ignored" * (getattr(self.statistic, "ignore_index", None) is not None)
            raise UsageError(
                f"{self.metric}: compute() found no rows on any rank. "
                f"Call update() with some rows{ignored} first."
            )
        return self._formula(state)

    def merged(self, over_ranks: bool) -> MergedState:
        """Return copies of the states: of all ranks, which must then all call this, or of this rank alone."""
        self._publish()
        if not over_ranks:
            return merge_alone(self.state.storage)
        state: MergedState = self._synchronizer.run(lambda merged: merged, None)
        return state

    def value_or_nan(self, state: MergedState) -> Any:
        """Like `finish`, but without rows give NaN in the value's shape, and zero counts."""
        if state.numbers["rows"] or state.rows:
            return self.finish(state) if state.numbers["rows"] else state.scalar(torch.nan)
        state.numbers["rows"] = 1
        return tree_map(
            lambda one: one.fill_(torch.nan if one.is_floating_point() else 0), self.finish(state)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the metric's name, context and values, and the attributes that a user has set."""
        self._publish()
        return self._pickled(vars(self)) | {"state": (self.state.copy_values(), self.state.device)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        attributes = upgrade(attributes) if "statistic" in attributes else attributes
        self.ctx, self.metric = attributes["ctx"], attributes["metric"]
        self._load(*attributes["state"])
        vars(self).update(self._pickled(attributes))

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        """Build the metric on the device of `values`, which `torch.load` may have moved, and copy them in."""
        Accumulator.__init__(self, self.ctx, self.metric, values["rows"].device)
        for name, value in values.items():
            self.state[name] = value

    def _bind(self) -> None:
        """Set up whatever `update()` uses to reach this object's states."""
        raise NotImplementedError
