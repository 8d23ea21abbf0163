"""Holds the states of all ranks after reduction, for `finish()` to read."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .storage import Block


class MergedState(Mapping[str, Tensor]):
    """Maps names to tensors, none of which aliases a rank's own state. A ragged "gather" state is a list.

    After a collective the CPU's caches are cold, and each torch call costs a good part of the collective's
    time. So views are made only on demand, and a formula of a few scalars can read `numbers` instead.
    """

    def __init__(self, blocks: list[Block], rows: dict[str, Any]) -> None:
        self.blocks = blocks
        self.rows = rows
        self._numbers: dict[str, float] | None = None

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    @property
    def numbers(self) -> dict[str, float]:
        """Return the scalar states as Python numbers."""
        if self._numbers is None:
            self._numbers = {}
            for data, reduce, shapes in self.blocks:
                if len(shapes) > 1 and not any(shapes.values()):
                    self._numbers.update(zip(shapes, data.tolist(), strict=True))
                elif reduce != "gather":
                    self._numbers.update({name: self[name].item() for name in shapes if not shapes[name]})
        return self._numbers

    def scalar(self, value: float) -> Tensor:
        """Wrap a result computed from `numbers` in a float64 tensor on the states' device."""
        return torch.scalar_tensor(value, dtype=torch.float64, device=self.blocks[0].data.device)

    def within(self, prefix: str) -> "MergedState":
        """Return the states whose names start with `prefix`, under the rest of their names."""

        def part(named: Mapping[str, Any]) -> dict[str, Any]:
            return {name.removeprefix(prefix): one for name, one in named.items() if name.startswith(prefix)}

        blocks = [block._replace(shapes=shapes) for block in self.blocks if (shapes := part(block.shapes))]
        return MergedState(blocks, part(self.rows))

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {name: view for block in self.blocks for name, view in block.views().items()} | self.rows
