"""The base class of every metric that declares its state, whether shipped or a user's."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Container, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from metricbench import Context, UsageError

from . import SYNCS
from .declaration import State
from .local import LocalState
from .merged import MergedState
from .settings import FixedSettings
from .storage import Storage
from .sync import Gather, Synchronizer


class StatefulMetric:
    """Declare states and write `update()` and `finish()`; `reset()` and a distributed `compute()` follow.

    The states are on `device`, by default where the inputs are. `ctx.sync` chooses how ranks merge them.
    """

    syncs = SYNCS
    """The names of the sync strategies. Pass them to `mb.implementation` as `syncs`."""

    gather: Gather | None = None
    """Set this on an instance to replace the collective of "per-state-gather": (tensor, group) -> tensors."""

    update: Callable[..., object]
    _not_pickled: Container[str] = ("state", "_synchronizer")

    def __init__(
        self, ctx: Context, states: Mapping[str, State], *, device: torch.device | str | None = None
    ) -> None:
        self.ctx = ctx
        self.state = LocalState(states, torch.device(device or ctx.device))
        """This rank's states by name. Assigning to one copies the value into it."""
        self._synchronizer: Synchronizer | None = Synchronizer(ctx, self.state.storage)

    def add(self, /, **values: Any) -> None:
        """Add a batch's values to the states of the same names, each by its reduction."""
        self.state.add(values)

    def finish(self, state: MergedState) -> Any:
        """Return the metric's value, from copies of the states merged over all ranks."""
        raise NotImplementedError(f"{type(self).__name__} must define finish(state)")

    def reset(self) -> None:
        self.state.reset()

    def compute(self) -> Any:
        """Return the value over all ranks' rows, changing no state. Every rank of the group must call it."""
        self._publish()
        return self._synchronized(self.finish, self.gather)

    def __mul__(self, other: StatefulMetric) -> StatefulMetric:
        if not isinstance(other, StatefulMetric):
            return NotImplemented
        return Product([*self._factors(), *other._factors()])

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the context, a subclass's own attributes, and the states' declarations and values."""
        if type(self).__setstate__ is not StatefulMetric.__setstate__:
            return vars(self)  # A subclass that restores itself expects its attributes as they are.
        # The empty tensor tells the device, and follows the `map_location` of `torch.load`.
        state = self.state.states, self.state.copy_values(), torch.empty(0, device=self.state.device)
        return self._pickled(vars(self)) | {"state": state}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if isinstance(attributes.get("state"), tuple):  # As `__getstate__` above gives it.
            declared, values, empty = attributes["state"]
            StatefulMetric.__init__(self, self.ctx, declared, device=empty.device)
            for name, value in values.items():
                self.state[name] = value

    def _synchronized(self, finish: Callable[[MergedState], Any], gather: Gather | None) -> Any:
        if self._synchronizer is None:  # It is not pickled, even by a subclass that pickles all it has.
            self._synchronizer = Synchronizer(self.ctx, self.state.storage)
        return self._synchronizer.run(finish, gather)

    def _pickled(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if name not in self._not_pickled}

    def _publish(self) -> None:
        """Bring `state` up to date, where a subclass accumulates elsewhere."""

    def _factors(self) -> Sequence[StatefulMetric]:
        return [self]


StatefulMetric.__module__ = "metricbench"  # Pickles then name it by its public name.


class Product(FixedSettings, StatefulMetric):
    """Multiplies metrics of the same inputs. Each keeps its states on its own device; they merge as one."""

    def __init__(self, factors: Sequence[StatefulMetric]) -> None:
        super().__init__(factors[0].ctx, {}, device=factors[0].state.device)
        if any(factor.ctx.group is not self.ctx.group for factor in factors):
            raise UsageError(
                "cannot multiply metrics of different process groups. Create them with one group."
            )
        self.factors = factors
        self.gather = factors[0].gather
        # A metric that is a factor twice must still see each batch once.
        self._parts = {f"{index}.": part for index, part in enumerate(dict.fromkeys(factors))}
        joint = Storage([], {})
        for prefix, part in self._parts.items():
            blocks, growing = part.state.storage
            for block in blocks:
                shapes = {prefix + name: shape for name, shape in block.shapes.items()}
                joint.blocks.append(block._replace(shapes=shapes))
            joint.ragged.update({prefix + name: ragged for name, ragged in growing.items()})
        self._synchronizer = Synchronizer(self.ctx, joint)
        self._fix_settings(ChainMap(*(vars(factor).get("_settings", {}) for factor in factors)))
        self._not_pickled = {*vars(self), "_not_pickled"} - {"ctx", "gather"}

    def update(self, *inputs: Any, **named: Any) -> None:
        for part in self._parts.values():
            part.update(*inputs, **named)

    def reset(self) -> None:
        for part in self._parts.values():
            part.reset()

    def finish(self, state: MergedState) -> Any:
        values = {part: part.finish(state.within(prefix)) for prefix, part in self._parts.items()}
        device = self.state.device
        ordered = [values[factor] for factor in self.factors]
        return reduce(operator.mul, [one.to(device) if isinstance(one, Tensor) else one for one in ordered])

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce, (operator.mul, self.factors), self._pickled(vars(self))

    def _publish(self) -> None:
        for part in self._parts.values():
            part._publish()

    def _factors(self) -> Sequence[StatefulMetric]:
        return self.factors
