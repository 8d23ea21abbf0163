"""The base class of the placements and the fused kernels."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import metricbench as mb
from metricbench import Context, UsageError

from .. import ACCUMULATORS
from ..metrics import METRICS
from ..metrics.base import MergeStates
from ..state import MergedState
from ..state.metric import StatefulMetric
from ..state.settings import FixedSettings, as_given
from ..state.storage import Storage
from ..state.sync import Gather, Synchronizer, merge_by
from ..state.sync.reductions import merge_alone

_OPTIONAL = ("ignore_index", "num_classes")
"""The parameters that `ctx.params` has only where they are given."""


class Accumulator(FixedSettings, StatefulMetric):
    """A shipped metric that lacks only `update()`, which adds to `state`. Fixed-size states never move."""

    def __init__(self, ctx: Context, metric: str, device: torch.device | str) -> None:
        self.metric = metric
        self.statistic, self._formula = METRICS[metric].build(ctx.params, device)
        super().__init__(ctx, self.statistic.states, device=device)
        self._bind()
        self._fix_settings({**self.resolved_params(), "group": ctx.group, "sync": ctx.sync})
        self._not_pickled = {*vars(self), "_not_pickled"}

    def resolved_params(self) -> dict[str, Any]:
        """Return the metric's parameters, with None for an optional one that was not given."""
        return {name: None for name in _OPTIONAL if hasattr(self.statistic, name)} | dict(self.ctx.params)

    def compute(self) -> Any:
        # With "rank-zero", one rank is meant to do all the work.
        if self.statistic.summarise is None or self.ctx.sync == "rank-zero":
            return super().compute()
        self._publish()
        return self.finish(self._summary(lambda states: self._over_ranks(states, self.gather)))

    def finish(self, state: MergedState) -> Any:
        if state.rows and self.statistic.summarise:  # These are all ranks' rows.
            counts = {name: state[name] for name in self.state.views}
            kept = {name: [rows] for name, rows in state.rows.items()}
            state = self.statistic.summarise(kept, counts, merge_alone)
        # These checks read the merged counts, so that every rank raises or none does.
        if bad := state.numbers.get("bad_labels"):
            classes = getattr(self.statistic, "num_classes", None)
            raise UsageError(
                f"{self.metric}: update() was given {bad} labels that are not whole numbers from 0 to "
                f"{classes - 1 if classes else 'V - 1, where V is the size of the vocabulary'}. "
                "Drop or correct those rows, and call reset()."
            )
        if bad := state.numbers.get("bad_scores"):
            raise UsageError(
                f"{self.metric}: update() was given {bad} scores that are not from 0 to 1. "
                "Call reset(), and give it the sigmoid or the softmax of the logits."
            )
        if not state.numbers["rows"]:
            ignored = "" if getattr(self.statistic, "ignore_index", None) is None else " that are not ignored"
            raise UsageError(
                f"{self.metric}: compute() found no rows on any rank. "
                f"Call update() with some rows{ignored} first."
            )
        return self._formula(state)

    def merged(self, over_ranks: bool, gather: Gather | None = None, *, whole: bool = True) -> MergedState:
        """Return copies of the states: of all ranks, which must then all call this, or of this rank alone.

        Without `whole`, they may be a summary that serves only for the value.
        """
        self._publish()
        merge: MergeStates | None = None if over_ranks else merge_alone
        if over_ranks and gather is not None:
            merge = partial(merge_by, gather, self.ctx)
        if self.statistic.summarise and not whole:
            return self._summary(merge or self._over_ranks)
        state: MergedState = (
            merge(self.state.storage) if merge else self._synchronized(lambda merged: merged, None)
        )
        return state

    def value_or_nan(self, state: MergedState) -> Any:
        """Like `finish`, but without rows give NaN in the value's shape, and zero counts."""
        if not state.numbers["rows"] and self.statistic.result_keys:
            return {key: state.scalar(torch.nan) for key in self.statistic.result_keys}
        if state.numbers["rows"] or state.rows:
            return self.finish(state) if state.numbers["rows"] else state.scalar(torch.nan)
        state.numbers["rows"] = 1
        value = self.finish(state)
        for one in value.values() if isinstance(value, dict) else [value]:
            one.fill_(torch.nan if one.is_floating_point() else 0)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the metric's public names, settings and values, and the attributes that a user has set."""
        self._publish()
        state = self.state.copy_values(), self.state.device
        return mb.restore, (self.metric, self._impl(), as_given(self.ctx), state), self._pickled(vars(self))

    def _summary(self, merge: MergeStates) -> MergedState:
        assert self.statistic.summarise
        kept = {name: ragged.chunks for name, ragged in self.state.storage.ragged.items()}
        return self.statistic.summarise(kept, self.state.views, merge)

    def _over_ranks(self, states: Storage, gather: Gather | None = None) -> MergedState:
        """Merge other states than the metric's own, by its strategy."""
        merged: MergedState = Synchronizer(self.ctx, states).run(lambda state: state, gather)
        return merged

    def _impl(self) -> str:
        """Return the name under which this is registered."""
        classes = {f"{kind.__module__}:{kind.__name__}" for kind in type(self).__mro__}
        name = next(name for name, kind in ACCUMULATORS.items() if kind in classes)
        return "gpu-tensor" if name == "cpu-tensor" and self.state.device.type != "cpu" else name

    def _load(self, values: dict[str, Tensor], saved_on: torch.device) -> None:
        """Build the metric on the device of `values`, which `torch.load` may have moved, and copy them in."""
        Accumulator.__init__(self, self.ctx, self.metric, values["rows"].device)
        for name, value in values.items():
            self.state[name] = value

    def _bind(self) -> None:
        """Set up whatever `update()` uses to reach this object's states."""
        raise NotImplementedError
