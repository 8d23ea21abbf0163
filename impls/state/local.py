"""Holds one rank's states by name, and changes them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

import metricbench as mb
from metricbench import UsageError

from .declaration import ELEMENTWISE, Merge, State, as_tensor
from .storage import Block, RaggedState, Storage, concatenate


class LocalState(Mapping[str, Tensor]):
    """Maps names to one rank's values. It copies every input, so it keeps no caller's tensor or graph."""

    def __init__(self, states: Mapping[str, State], device: torch.device) -> None:
        if not isinstance(states, Mapping) or not all(isinstance(one, State) for one in states.values()):
            raise UsageError(f'declare states by name, as in {{"rows": mb.State(0)}}; got {states!r}')
        self.states = dict(states)
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            self.device = torch.empty(0, device=device).device
            blocks = _allocate(states, self.device)
            self._initial = [data.clone() if data.is_meta or data.any() else None for data, _, _ in blocks]
            self.views = {name: view for block in blocks for name, view in block.views().items()}
        rows = {name: one for name, one in states.items() if one.initial is None}
        self.storage = Storage(blocks, {name: RaggedState(name, rows[name], self.device) for name in rows})

    def __iter__(self) -> Iterator[str]:
        return iter(self.states)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, name: str) -> Tensor:
        # In-place arithmetic with a tensor that requires grad attaches its graph to this alias alone.
        return self.views[name].detach() if name in self.views else self.storage.ragged[name].joined()

    def __setitem__(self, name: str, value: Any) -> None:
        tensor = self._checked(name, value)
        if name in self.views:
            self.views[name].copy_(tensor)
        else:
            self.storage.ragged[name].replace(tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel inside a bare metric, whose pickle has a stable form. A user's `__getstate__` leads here."""
        carrier = object.__new__(mb.StatefulMetric)
        carrier.ctx, carrier.state = mb.Context(device=self.device), self
        return getattr, (carrier, "state")

    def copy_values(self) -> dict[str, Tensor]:
        """Return each state as a tensor of its own. Pickle would store a view's whole block with it."""
        return {name: self[name].clone() if name in self.views else self[name] for name in self}

    def reset(self) -> None:
        for block, initial in zip(self.storage.blocks, self._initial, strict=True):
            if initial is None:
                block.data.zero_()
            else:
                block.data.copy_(initial)
        for ragged in self.storage.ragged.values():
            ragged.chunks.clear()

    def add(self, values: Mapping[str, Any]) -> None:
        admitted = {name: self._checked(name, value) for name, value in values.items()}
        # All are checked before any is changed, so that a refused batch leaves the states in step.
        for name in admitted.keys() & self.storage.ragged.keys():
            self.storage.ragged[name].check(admitted[name])
        for name, tensor in admitted.items():
            self.adder(name)(tensor)

    def adder(self, name: str) -> Callable[[Tensor], object]:
        """Return a function that adds a batch's value to this state. It checks only a ragged state's."""
        if name not in self.views:
            return self.storage.ragged[name].add
        view, reduce = self.views[name], self.states[name].reduce
        if callable(reduce):
            return partial(_merge_into, view, reduce)
        if reduce in ("max", "min"):
            return partial(torch.maximum if reduce == "max" else torch.minimum, view, out=view)
        # A deep copy would share the bound method `view.add_` with the original.
        return partial(Tensor.add_, view)

    def _checked(self, name: str, value: Any) -> Tensor:
        if name not in self.states:
            raise UsageError(f'there is no state "{name}". The declared ones are: {", ".join(self.states)}.')
        if isinstance(value, int | float):
            # torch.tensor() would copy from the host and wait for the device, and a fill does not.
            wide = torch.float64 if isinstance(value, float) else None
            value = torch.full((), value, dtype=wide, device=self.device)
        tensor = as_tensor(value)
        if tensor is None:
            raise UsageError(f'state "{name}" cannot take {value!r}. Give a number, an array or a tensor.')
        dtype = self.states[name].dtype
        if dtype is not None and not torch.can_cast(tensor.dtype, dtype):
            raise UsageError(
                f'state "{name}" is {dtype} and cannot take {tensor.dtype} without loss. '
                "Convert the value, or declare the state with another dtype."
            )
        if name not in self.views:
            return tensor
        if tensor.shape != self.views[name].shape:
            raise UsageError(
                f'state "{name}" has shape {tuple(self.views[name].shape)}, but the value has shape '
                f"{tuple(tensor.shape)}. Reduce the batch to the state's shape first."
            )
        return tensor.to(self.device, dtype)


def _merge_into(view: Tensor, merge: Merge, value: Tensor) -> None:
    view.copy_(merge(view, value))


def _allocate(states: Mapping[str, State], device: torch.device) -> list[Block]:
    """Give the fixed-size states memory. Those that one all-reduce can merge share a block."""
    groups: dict[object, dict[str, Tensor]] = defaultdict(dict)
    for name, state in states.items():
        if state.initial is not None:
            groups[(state.dtype, state.reduce) if state.reduce in ELEMENTWISE else name][name] = state.initial
    blocks = []
    for group in groups.values():
        first = next(iter(group))
        data = concatenate([initial.reshape(-1) for initial in group.values()]).to(device)
        shapes = {name: initial.shape for name, initial in group.items()}
        data = data.view(shapes[first]) if len(group) == 1 else data
        blocks.append(Block(data, states[first].reduce, shapes))
    return blocks
