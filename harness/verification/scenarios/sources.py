"""The two sources of a scenario's rows: those that an input kind draws, and the user's own batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np

from ...catalog import Definition
from ...inputs import OWN, InputKind
from ...inputs.batch import Rows, arguments, concatenate, count_bytes, map_arguments, map_leaves
from ...inputs.kind import Change, Params
from ...inputs.own import OwnBatches
from ..program import Groups, InputMode, Program, Source, Update, join_updates
from .builder import Builders, NotTried, ProgramBuilder, Scenario, ScenarioContext

_MOST_TIMES = 2
"""A user's metric has an unknown cost, so a batch is not repeated more often, nor made larger by more."""
_FEW_ROWS, _SMALL_BYTES = 3, 64 << 10
"""The exception to that: a batch of so few rows, and of so few bytes, may be repeated any number of times."""
_IGNORED_LABELS = (-100, 255, -1)
_DEALS = 24


@dataclass(frozen=True, eq=False)
class DrawnSource(Source):
    definition: Definition
    params: Params
    seed: int
    smallest: int = 1
    """The smallest world size that is verified."""
    shipped: bool = False
    """Whether the implementation ships with metricbench."""

    asks_one_process = False

    def programs(self, scenario: Scenario, world_size: int) -> Iterator[Program]:
        if scenario.on_tensors and not self.definition.kind.has_tensors:
            return iter(())
        rng, smallest = scenario.rng(self.seed, world_size), world_size == self.smallest
        context = ScenarioContext(
            self.definition, self.params, world_size, smallest, rng, shipped=self.shipped
        )
        return (builder.program(self) for builder in scenario.play(context))

    def conditions(self, updates: Sequence[Update]) -> set[str]:
        rows = join_updates(updates, self.definition.kind.flatten)
        return set() if rows is None else self.definition.kind.conditions(rows.listed(), len(rows))

    def held_bytes(self, updates: Sequence[Update]) -> int:
        return count_bytes([update.rows.dataset for update in updates])


@dataclass(frozen=True, eq=False)
class OwnSource(Source):
    definition: Definition
    params: Params
    seed: int
    own: OwnBatches

    asks_one_process = True

    def programs(self, scenario: Scenario, world_size: int) -> list[Program]:
        if scenario.needs == "kind":
            raise NotTried(
                "the scenario makes up its own rows, which needs a metric that declares its `inputs`"
            )
        if scenario.needs == "rows" and not self.own.can_cut:
            raise NotTried(
                "the scenario cuts batches, which needs split=True and arguments that share a first dimension"
            )
        rng, params = scenario.rng(self.seed, world_size), self.own.params(self.definition.kind, self.params)
        start = 0 if scenario.in_order else int(rng.integers(len(self.own.batches)))
        context = OwnContext(self.definition, params, world_size, False, rng, self.own, start)
        # A batch that counts as one row cannot be resampled, so only the way of dealing makes ranks differ.
        count = _DEALS if scenario.redealt and any(len(rows) == 1 for rows in self.own.batches) else 1
        deals = ([builder.program(self) for builder in scenario.play(context)] for _ in range(count))
        return max(deals, key=_count_mixtures)

    def conditions(self, updates: Sequence[Update]) -> set[str]:
        return set()

    def held_bytes(self, updates: Sequence[Update]) -> int:
        """Count nothing, since every program names rows of the same batches."""
        return 0


@dataclass(frozen=True)
class OwnContext(ScenarioContext):
    own: OwnBatches
    start: int
    """The index of the batch that programs begin with."""

    @property
    def kind(self) -> InputKind:
        return OWN

    @property
    def rounds(self) -> int:
        """Enough to use every batch."""
        return max(super().rounds, ceil(len(self.own.batches) / self.world_size))

    def changes(self, perturbation: str) -> list[Change]:
        return []

    def offering(self, **params: Any) -> None:
        """The user's batches are what they are, so no other parameters suit them."""

    def ignoring(self) -> list[Change]:
        """Find an argument of labels that holds a value which is commonly ignored, and spread that value."""
        import torch

        def fill(place: int, label: int, step: int, *given: Any) -> tuple[Any, ...]:
            labels = given[place].clone()
            labels.view(-1)[::step] = label
            return (*given[:place], labels, *given[place + 1 :])

        by_argument = zip(*(arguments(rows.dataset) for rows in self.own.batches), strict=False)
        for place, parts in reversed(list(enumerate(by_argument))):
            if all(isinstance(one, torch.Tensor) and not one.is_floating_point() for one in parts):
                for label in _IGNORED_LABELS:
                    if any(label in one.long() for one in parts):
                        return [partial(fill, place, label, step) for step in (3, 1)]
        raise NotTried("no argument of the batches holds a label of -100, 255 or -1")

    def with_bools(self) -> Builders:
        if not self.own.has_bools:
            raise NotTried("the batches hold no tensor or array of bools")
        yield OwnBuilder(self, None, "float32", "true_as_255").build()

    def builder(
        self,
        change: Change | None = None,
        *,
        dtype: str = "float32",
        mode: InputMode = "as_given",
        classes: int | None = None,
        groups: Groups = (),
    ) -> ProgramBuilder:
        import torch

        types = self.own.tensor_types
        floats = {one for one in types if one.is_floating_point}
        if mode != "as_given" and not (floats if mode in ("with_grad", "under_autocast") else types):
            raise NotTried(f"the batches hold no {'floating-point tensors' if types else 'tensors'}")
        if dtype != "float32" and not floats - {getattr(torch, dtype)}:
            raise NotTried(f"the batches hold no tensors to convert to {dtype}")
        return OwnBuilder(self, change, dtype, mode).build(groups=groups)


def _count_mixtures(programs: Sequence[Program]) -> int:
    """Count the different mixtures of batches that single ranks, and all ranks, hold at each `compute()`.

    Equal mixtures have equal means, which hides ranks that are not merged and state that is not reset.
    """
    mixtures = set()
    for number, program in enumerate(programs):
        for scope in program.scopes():
            for rank in (None, *range(program.world_size)):
                held = Counter(id(one.rows.dataset) for one in scope.updates if rank in (None, one.rank))
                mixtures.add((number, frozenset((key, n / held.total()) for key, n in held.items())))
    return len(mixtures)


class OwnBuilder(ProgramBuilder):
    """Deals the batches in turn. A size is read as a share of the ordinary one, which is a whole batch."""

    context: OwnContext
    _dealt = 0

    def update(self, sizes: int | Sequence[int | None] | None = None, *, times: int = 1) -> Self:
        if not isinstance(sizes, Sequence):
            sizes = [self.size if sizes is None else sizes] * self.context.world_size
        can_cut = self.context.own.can_cut
        dealt = {rank: self._next() for rank, size in enumerate(sizes) if size or (size == 0 and can_cut)}
        # Ranks get equal rows unless the scenario says otherwise, so a short batch is filled from its start.
        ordinary = max(map(len, dealt.values()), default=0)
        for rank, rows in dealt.items():
            if can_cut and (size := sizes[rank]) is not None:
                rows = rows.select(np.arange(self._count(size, ordinary)) % len(rows))
            self._give(rank, rows, times if (sizes[rank] or 0) <= _FEW_ROWS else min(times, _MOST_TIMES))
        return self

    def _count(self, size: int, ordinary: int) -> int:
        """Translate a scenario's size, given that an ordinary batch has `ordinary` rows here."""
        if size <= _FEW_ROWS:
            return size
        return ordinary + 1 if size == self.size + 1 else ceil(ordinary * min(size / self.size, _MOST_TIMES))

    def rebatched(self) -> Iterator[Self]:
        batches = [self._next() for _ in range(2 * self.context.world_size + 1)]
        with suppress(ValueError):  # If they can be joined, even batches of one row can be cut unevenly.
            batches = [Rows.of(concatenate([rows.expand() for rows in batches]))]
        pieces = [
            rows.select(places)
            for rows in batches
            for places in np.split(np.arange(len(rows)), [max(1, len(rows) // 8), max(1, len(rows) * 3 // 8)])
            if len(places)
        ]
        if len(pieces) == len(batches):
            raise NotTried("there is nothing to cut, since each batch has one row and they cannot be joined")
        # Each rank gets consecutive pieces, so that those of one batch are joined again in rank order.
        for index, rows in enumerate(pieces):
            self._give(index * self.context.world_size // len(pieces), rows, 1)
        yield self.compute().under("rebatched")

    def _next(self) -> Rows:
        """Return the next batch. Once all are dealt, draw one and resample it, so that ranks still differ."""
        batches, rng = [rows for rows in self.context.own.batches if len(rows)], self.context.rng
        self._dealt += 1
        if self._dealt <= len(batches):
            return batches[(self.context.start + self._dealt - 1) % len(batches)]
        rows = batches[rng.integers(len(batches))]
        return rows.select(np.sort(rng.integers(len(rows), size=len(rows))))

    def _give(self, rank: int, rows: Rows, times: int) -> None:
        if times > _MOST_TIMES and count_bytes(rows.expand()) > _SMALL_BYTES:
            raise NotTried(
                "the scenario repeats a few rows hundreds of times, and yours take over "
                f"{_SMALL_BYTES >> 10} KiB"
            )
        batch = rows.dataset
        if self._change:
            changed = iter(self._change(*arguments(batch)))
            batch = map_arguments(lambda _: next(changed), batch)
        batch = batch if self._dtype == "float32" else map_leaves(self._convert, batch)
        update = Update(rank, replace(rows, dataset=batch), times, None, self._mode, self._instance)
        self._add(replace(update, forward=self._forward))

    def _convert(self, leaf: Any) -> Any:
        import torch

        floating = isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
        return leaf.to(getattr(torch, self._dtype)) if floating else leaf
