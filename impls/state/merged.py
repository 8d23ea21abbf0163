"""The states of all ranks, merged: what a formula reads."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .storage import Block


class MergedState(Mapping[str, Tensor]):
    """Tensors by name, none of which is any rank's own state. A ragged "gather" state is a list of them.

    After a collective the caches are cold, and each torch call costs a good part of what the collective did.
    So views are made only if asked for, and formulas of a few scalars can do without them.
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
        """The scalar states as Python numbers."""
        if self._numbers is None:
            self._numbers = {}
            for data, reduce, shapes in self.blocks:
                if len(shapes) > 1 and not any(shapes.values()):
                    self._numbers.update(zip(shapes, data.tolist(), strict=True))
                elif reduce != "gather":
                    self._numbers.update({name: self[name].item() for name in shapes if not shapes[name]})
        return self._numbers

    def scalar(self, value: float) -> Tensor:
        """A result worked out from `numbers`, in the form that all results have."""
        return torch.scalar_tensor(value, dtype=torch.float64, device=self.blocks[0].data.device)

    def within(self, prefix: str) -> "MergedState":
        """The states whose names start with `prefix`, under the rest of their names."""

        def part(named: Mapping[str, Any]) -> dict[str, Any]:
            return {name.removeprefix(prefix): one for name, one in named.items() if name.startswith(prefix)}

        blocks = [block._replace(shapes=shapes) for block in self.blocks if (shapes := part(block.shapes))]
        return MergedState(blocks, part(self.rows))

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {name: view for block in self.blocks for name, view in block.views().items()} | self.rows
