"""What a scenario comes to: steps for the ranks, as plain data.

The ranks play a program, the shrinker edits it, and a reproducer is the same program written out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..catalog import Expectation

Columns = tuple[NDArray[Any], ...]
Groups = tuple[tuple[int, ...], ...]
InputMode = Literal[
    "plain",
    "strided",
    "transposed",
    "unaligned",
    "reused",
    "with_grad",
    "in_inference_mode",
    "under_autocast",
]
"""How a batch reaches `update()`: the name of a function in `input_modes`."""

HEAVY_ROWS = 2_000_000


@dataclass(frozen=True, eq=False)
class Rows:
    """A batch as runs of equal rows, so that a million of them are cheap to send and short to write down."""

    columns: Columns
    copies: NDArray[np.int64]
    """The length of each listed row's run."""

    def __len__(self) -> int:
        return int(self.copies.sum())

    def take(self, listed: slice | NDArray[Any]) -> Rows:
        return Rows(tuple(column[listed] for column in self.columns), self.copies[listed])

    def expand(self) -> Columns:
        return tuple(np.repeat(column, self.copies, axis=0) for column in self.columns)


@dataclass(frozen=True)
class Build:
    """Create an instance. It takes the place of any earlier one with its number."""

    params: Mapping[str, Any]
    groups: Groups = ()
    """The ranks of each process group, if not the default one. A rank in none of them stands by."""
    instance: int = 0


@dataclass(frozen=True)
class Update:
    rank: int
    rows: Rows
    """Already rounded to `dtype`."""
    times: int = 1
    dtype: str = "float32"
    mode: InputMode = "plain"
    instance: int = 0


@dataclass(frozen=True)
class Compute:
    instance: int = 0
    expected: tuple[Expectation | None, ...] = ()
    """For each rank, once the referee has seen the program."""


@dataclass(frozen=True)
class Reset:
    instance: int = 0


Step = Build | Update | Compute | Reset


@dataclass(frozen=True)
class ComputeScope:
    """What one `compute()` should cover."""

    position: int
    build: Build
    updates: tuple[Update, ...]
    groups: Groups

    def rows(self, group: Iterable[int]) -> Rows | None:
        members = set(group)
        updates = [update for update in self.updates if update.rank in members and len(update.rows)]
        if not updates:
            return None
        parts = zip(*(update.rows.columns for update in updates), strict=True)
        copies = np.concatenate([update.rows.copies * update.times for update in updates])
        return Rows(tuple(map(np.concatenate, parts)), copies)


@dataclass(frozen=True)
class Program:
    """Each rank takes its steps in order, and all ranks meet after each `Compute`."""

    world_size: int
    steps: tuple[Step, ...]
    joined: bool = True
    """Whether torch.distributed is initialised."""

    @property
    def updates(self) -> list[Update]:
        return [step for step in self.steps if isinstance(step, Update)]

    @property
    def heavy(self) -> bool:
        """Whether it takes so long that playing it again is to be avoided."""
        return sum(len(update.rows) * update.times for update in self.updates) > HEAVY_ROWS

    def with_steps(self, steps: Iterable[Step]) -> Program:
        return replace(self, steps=tuple(steps))

    def scopes(self) -> Iterator[ComputeScope]:
        builds: dict[int, Build] = {}
        seen: dict[int, tuple[Update, ...]] = {}
        for position, step in enumerate(self.steps):
            match step:
                case Build():
                    builds[step.instance], seen[step.instance] = step, ()
                case Reset():
                    seen[step.instance] = ()
                case Update():
                    seen[step.instance] += (step,)
                case Compute():
                    build = builds[step.instance]
                    groups = build.groups or (tuple(range(self.world_size)),)
                    yield ComputeScope(position, build, seen[step.instance], groups)

    def in_one_process(self) -> Program:
        """The same batches, in the same order, on a single rank."""
        steps = list(self.steps)
        for position, step in enumerate(steps):
            if isinstance(step, Update):
                steps[position] = replace(step, rank=0)
            elif isinstance(step, Build):
                steps[position] = replace(step, groups=())
        return Program(1, tuple(steps), self.joined)
