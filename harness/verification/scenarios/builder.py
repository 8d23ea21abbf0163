"""What a scenario is written with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...catalog import DEFINITIONS, Definition, input_kind
from ..program import Build, Columns, Compute, Groups, InputMode, Program, Reset, Rows, Step, Update
from .draws import DRAWS, rounded

Change = Callable[..., Columns]
"""From the columns as they were drawn to the ones that a scenario wants."""

MOST_LISTED = 36
_PHASES = (0.0, 1.0, 0.4, 0.8, 0.2)


@dataclass(frozen=True)
class ScenarioContext:
    definition: Definition
    given: Mapping[str, Any]
    """The parameters that the user has fixed."""
    world_size: int
    smallest: bool
    """Whether no smaller world size is verified. Costly scenarios that are not about ranks run only then."""
    rng: np.random.Generator

    @property
    def inputs(self) -> str:
        return self.definition.inputs

    @property
    def catalogued(self) -> bool:
        """A user's reference has an unknown domain, cost and accuracy, so it is spared the extremes."""
        return self.definition.name in DEFINITIONS

    @property
    def ranks(self) -> range:
        return range(self.world_size)

    @property
    def free_classes(self) -> bool:
        """Whether a scenario may choose the number of classes."""
        fixed = "num_classes" in self.given or "num_classes" in self.definition.defaults
        return input_kind(self.inputs).has_classes and not fixed

    def params(self, classes: int | None = None) -> dict[str, Any]:
        """With as near to `classes` as the user's parameters allow."""
        params = dict(self.given)
        if self.free_classes:
            if classes and self.catalogued and classes < self.definition.min_classes(params):
                params.setdefault("k", classes - 1)
            fewest = self.definition.min_classes(params)
            params["num_classes"] = max(classes, fewest) if classes else max(4, fewest + 1)
        return self.definition.resolve(params)

    def builder(
        self,
        change: Change | None = None,
        *,
        dtype: str = "float32",
        mode: InputMode = "plain",
        classes: int | None = None,
        groups: Groups = (),
    ) -> ProgramBuilder:
        return ProgramBuilder(self, change, dtype, mode).build(classes=classes, groups=groups)


class ProgramBuilder:
    """A program in the making. Each method adds steps for the present instance, and returns the draft."""

    def __init__(self, context: ScenarioContext, change: Change | None, dtype: str, mode: InputMode) -> None:
        self.context = context
        self._change = change
        self.joined = True
        self.params: dict[str, Any] = {}
        self._dtype: str = dtype
        self._mode: InputMode = mode
        self._instance = 0
        self._steps: list[Step] = []
        self._batches: Counter[int] = Counter()

    @property
    def size(self) -> int:
        """An ordinary batch, which is enough to choose k examples from."""
        k = self.params.get("k") if self.context.inputs == "examples" else None
        return max(16, k) if isinstance(k, int) else 16

    def program(self) -> Program:
        return Program(self.context.world_size, tuple(self._steps), self.joined)

    def instance(self, number: int) -> Self:
        self._instance = number
        return self

    def changing(self, change: Change | None) -> Self:
        self._change = change
        return self

    def build(self, *, classes: int | None = None, groups: Groups = ()) -> Self:
        self.params = self.context.params(classes)
        return self._add(Build(self.params, groups, self._instance))

    def update(self, sizes: int | Sequence[int | None] | None = None, *, times: int = 1) -> Self:
        """A batch for every rank, or for those whose size is not None."""
        if not isinstance(sizes, Sequence):
            sizes = [self.size if sizes is None else sizes] * self.context.world_size
        for rank, size in enumerate(sizes):
            if size is not None:
                listed = min(size, max(MOST_LISTED, self.size))
                self.give(rank, self.draw(rank, listed), self._runs(listed, size), times=times)
        return self

    def only(self, *ranks: int) -> Self:
        """An ordinary batch for these ranks alone."""
        return self.update([self.size if rank in ranks else None for rank in self.context.ranks])

    def draw(self, rank: int, count: int) -> Columns:
        """Rows that differ in distribution from other ranks', and from this rank's last."""
        place = rank / max(1, self.context.world_size - 1)
        tilt = 0.6 * place + 0.4 * _PHASES[self._batches[rank] % len(_PHASES)]
        self._batches[rank] += 1
        columns = DRAWS[self.context.inputs](self.context.rng, max(count, 1), self.params, tilt)
        if self.context.inputs == "regression" and not self.context.catalogued:
            # Three decimals would tie by chance, and a rank correlation's fault would show anywhere.
            columns = tuple(
                column + self.context.rng.integers(500, size=len(column)) / 1e6 for column in columns
            )
        return tuple(column[:count] for column in (self._change(*columns) if self._change else columns))

    def give(self, rank: int, columns: Columns, copies: Any = 1, *, times: int = 1) -> Self:
        runs = np.broadcast_to(copies, len(columns[0])).astype(np.int64)
        rows = Rows(rounded(columns, self._dtype), runs)
        return self._add(Update(rank, rows, times, self._dtype, self._mode, self._instance))

    def compute(self) -> Self:
        return self._add(Compute(self._instance))

    def reset(self) -> Self:
        return self._add(Reset(self._instance))

    def epoch(self) -> Self:
        """Even shards and a `compute()`: what a scenario does that varies only the rows."""
        return self.update().update().compute()

    def _add(self, step: Step) -> Self:
        self._steps.append(step)
        return self

    def _runs(self, listed: int, size: int) -> Any:
        """The last rows stay single, so that a batch's tail is unlike the rest."""
        if listed == size:
            return 1
        shares = self.context.rng.dirichlet(np.full(listed - 4, 4.0))
        return 1 + np.append(self.context.rng.multinomial(size - listed, shares), [0] * 4)


Builders = Iterator[ProgramBuilder]
"""What a scenario yields: nothing where it does not apply."""
