"""What scenarios are written with: the decorator for their traits, their context, and a program builder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, Self
from zlib import crc32

import numpy as np

from ...catalog import Definition
from ...inputs import InputKind
from ...inputs.batch import Rows
from ...inputs.kind import Change, Columns, Params, Shape, count_classes
from ..program import (
    Apply,
    Build,
    Compute,
    Groups,
    InputMode,
    Operation,
    Program,
    Reset,
    Setting,
    Source,
    Step,
    Update,
)


class NotTried(Exception):
    """A scenario cannot be made from the user's own batches. The message says why."""


_MOST_LISTED = 36
"""A larger batch is made by repeating this many drawn rows."""
MOST_ELEMENTS = 5_000_000
"""A batch has fewer rows than its scenario asks for where it would else hold more numbers than this."""
_TILTS = (0.0, 1.0, 0.4, 0.8, 0.2)


Needs = Literal["batches", "rows", "kind"]
"""What a scenario needs of the user's own batches: any at all, ones that can be cut between rows, or more
than they can give, since only an input kind knows what the values mean."""


@dataclass(frozen=True)
class Scenario:
    play: Callable[[ScenarioContext], Builders]
    needs: Needs = "batches"
    quick: bool = False
    """Whether it is in the set `quick`, which `run` plays too."""
    at_more_ranks: bool = False
    """Whether it also runs at one larger world size, where the user has chosen none."""
    ordinary_rows: bool = False
    """Whether every metric must have a value on its rows, so that a reference without one is at fault."""
    without_group: bool = False
    """Whether its ranks join no process group, and so cannot be shared with other scenarios."""
    often_hangs: bool = False
    """Whether it starts in fresh ranks, since a hang in used ones would have to be waited for twice."""
    in_order: bool = False
    """Whether the user's own batches are dealt from the first on, and not from one that the seed picks."""
    redealt: bool = True
    """Whether batches that cannot be cut are dealt many times, to find where the ranks differ most."""
    on_tensors: bool = False
    """Whether it changes only the tensors of a batch, and so would show nothing on text."""

    @property
    def name(self) -> str:
        return self.play.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return self.play.__doc__ or ""

    def rng(self, seed: int, world_size: int) -> np.random.Generator:
        """Return a generator that gives every implementation of a metric the same rows."""
        return np.random.default_rng([seed, crc32(self.name.encode()), world_size])


def scenario(**traits: Any) -> Callable[[Callable[[ScenarioContext], Builders]], Scenario]:
    """Make a function a scenario. `traits` are the fields of `Scenario`."""
    return lambda play: Scenario(play, **traits)


@dataclass(frozen=True)
class ScenarioContext:
    definition: Definition
    given: Params
    """The parameters that the user has fixed."""
    world_size: int
    smallest: bool
    """Whether no smaller world size is verified. Costly scenarios that are not about ranks run only then."""
    rng: np.random.Generator
    offered: tuple[str, ...] = field(default=(), kw_only=True)
    """Those of the `given` parameters that a scenario has added."""
    shipped: bool = field(default=False, kw_only=True)
    """Whether the implementation ships with metricbench."""

    @property
    def kind(self) -> InputKind:
        return self.definition.kind

    def changes(self, perturbation: str) -> list[Change]:
        """Return the changes that make a perturbation. There are none if it does not apply to the metric."""
        return self.definition.perturbations().get(perturbation, [])

    @property
    def rounds(self) -> int:
        """How many batches each rank gets in a plain epoch."""
        return 3

    def change(self, perturbation: str) -> Change | None:
        """Return a change that makes a scenario stricter, where the scenario is of use without it too."""
        return next(iter(self.changes(perturbation)), None)

    def ignoring(self) -> list[Change]:
        """Return changes that give some rows, and all rows, the label that the metric ignores, if any."""
        label = self.params().get("ignore_index")
        return self.kind.ignoring(label) if isinstance(label, int) else []

    def offering(self, **params: Any) -> ScenarioContext | None:
        """Add these parameters, or return None if the metric lacks one or the user has set one."""
        if any(name in self.given or not self.definition.may_set(name) for name in params):
            return None
        return replace(self, given={**self.given, **params}, offered=(*self.offered, *params))

    @property
    def shape(self) -> Shape:
        """The positions in an ordinary row."""
        usual = self.definition.usual_shape
        least = self.definition.kind.least_shape(len(usual))
        return tuple(min(size, fewest + 1) for size, fewest in zip(usual, least, strict=True))

    @property
    def row_width(self) -> int:
        """Count the scores or values in an ordinary row."""
        return (count_classes(self.params()) or 1) * prod(self.shape)

    def with_bools(self) -> Builders:
        """Yield a builder for each way in which the rows can hold bools. Their true byte is 255."""
        return (self.builder(change, mode="may_refuse_bools", classes=2) for change in self.changes("bools"))

    @property
    def ranks(self) -> range:
        return range(self.world_size)

    @property
    def free_classes(self) -> bool:
        """Whether a scenario may choose the number of classes."""
        fixed = count_classes({**self.definition.defaults, **self.given}) is not None
        return self.kind.has_classes and not fixed

    def params(self, classes: int | None = None) -> dict[str, Any]:
        """Return the metric's parameters, with as near to `classes` classes as the user's own allow."""
        params = dict(self.given)
        if self.free_classes:
            if classes and self.definition.may_set("k") and classes < self.definition.min_classes(params):
                params.setdefault("k", classes - 1)
            fewest = self.definition.min_classes(params)
            params["num_classes"] = max(classes, fewest) if classes else max(4, fewest + 1)
        return self.definition.resolve(params)

    def builder(
        self,
        change: Change | None = None,
        *,
        dtype: str = "float32",
        mode: InputMode = "as_given",
        classes: int | None = None,
        groups: Groups = (),
    ) -> ProgramBuilder:
        return ProgramBuilder(self, change, dtype, mode).build(classes=classes, groups=groups)


class ProgramBuilder:
    """Builds a program. Its methods add steps for the current instance, and can be chained."""

    def __init__(self, context: ScenarioContext, change: Change | None, dtype: str, mode: InputMode) -> None:
        self.context = context
        self._change = change
        self._setting: Setting = "usual"
        self.params: dict[str, Any] = {}
        self.shape = context.shape
        self._dtype: str = dtype
        self._mode: InputMode = mode
        self._forward = False
        self._instance = 0
        self._steps: list[Step] = []
        self._batches: Counter[int] = Counter()

    @property
    def size(self) -> int:
        """The rows of an ordinary batch."""
        return self.context.kind.fewest_rows(self.params)

    def program(self, source: Source) -> Program:
        return Program(self.context.world_size, tuple(self._steps), source, self._setting)

    def under(self, setting: Setting) -> Self:
        self._setting = setting
        return self

    def instance(self, number: int) -> Self:
        self._instance = number
        return self

    def changing(self, change: Change | None) -> Self:
        self._change = change
        return self

    def shaped(self, *shape: int) -> Self:
        """Give the rows of the following batches so many positions."""
        self.shape = shape
        return self

    def build(self, *, classes: int | None = None, groups: Groups = ()) -> Self:
        self.params = self.context.params(classes)
        return self._add(Build(self.params, groups, self._instance, offered=self.context.offered))

    def update(self, sizes: int | Sequence[int | None] | None = None, *, times: int = 1) -> Self:
        """Give a batch to every rank, or to those whose size is not None."""
        if not isinstance(sizes, Sequence):
            sizes = [self.size if sizes is None else sizes] * self.context.world_size
        for rank, size in enumerate(sizes):
            if size is not None:
                size = min(size, self._most_rows(times), max(self.context.kind.most_rows // times, 1))
                listed = min(size, max(_MOST_LISTED, self.size))
                self.give(rank, self.draw(rank, listed), self._copies(listed, size), times=times)
        return self

    def same(self, size: int | None = None) -> Self:
        """Give every rank the very same batch."""
        first = self.update([size or self.size, *[None] * (self.context.world_size - 1)])._steps[-1]
        assert isinstance(first, Update)
        self._steps += [replace(first, rank=rank) for rank in self.context.ranks[1:]]
        return self

    def forward(self) -> Self:
        """Give every rank an ordinary batch through `forward()`, and judge what that returns."""
        self._forward = True
        self.update()
        self._forward = False
        return self._add(Compute(self._instance, of_batch=True))

    def refused(self, mode: InputMode, *, forward: bool = False) -> Self:
        """Make a call that should raise, with the same single row on every rank."""
        usual, self._mode, self._forward = self._mode, mode, forward
        self.same(1)
        self._mode, self._forward = usual, False
        return self

    def apply(self, operation: Operation, *, into: int = 0) -> Self:
        return self._add(Apply(operation, self._instance, into))

    def only(self, *ranks: int) -> Self:
        """Give an ordinary batch to these ranks alone."""
        return self.update([self.size if rank in ranks else None for rank in self.context.ranks])

    def draw(self, rank: int, count: int) -> Columns:
        """Draw rows whose distribution differs from other ranks', and from this rank's last batch."""
        place = rank / max(1, self.context.world_size - 1)
        tilt = 0.6 * place + 0.4 * _TILTS[self._batches[rank] % len(_TILTS)]
        self._batches[rank] += 1
        definition, rng = self.context.definition, self.context.rng
        columns = definition.draw_shard(rng, max(count, 1) * prod(self.shape), self.params, tilt)
        columns = self._change(*columns) if self._change else columns
        return tuple(column[:count] for column in definition.kind.fold(columns, self.shape))

    def repeat(self, rank: int, flat_rows: Sequence[Any], copies: int = 1, *, times: int = 1) -> Self:
        """Like `give`, but each flat row becomes a row with a single position, as do all later rows."""
        self.shape = (1,) * len(self.shape)
        kind = self.context.kind
        columns = kind.fold(tuple(map(kind.column_of, flat_rows)), self.shape)
        return self.give(rank, columns, copies, times=times)

    def give(self, rank: int, columns: Sequence[Any], copies: Any = 1, *, times: int = 1) -> Self:
        """Add an update with these rows, each repeated `copies` times, for one rank."""
        from ...inputs.tensors import to_numpy, to_tensors  # Imports torch.

        rows = Rows.of(to_numpy(to_tensors(tuple(columns), self._dtype, "cpu")), copies)
        update = Update(
            rank, rows, times, self._dtype, self._mode, self._instance, self.params, self._forward
        )
        return self._add(update)

    def rebatched(self) -> Iterator[Self]:
        """Yield a program in which rows come in uneven pieces. Drawn rows need none: `uneven-rows` is one."""
        return iter(())

    def compute(self) -> Self:
        return self._add(Compute(self._instance))

    def reset(self) -> Self:
        return self._add(Reset(self._instance))

    def epoch(self) -> Self:
        """Give every rank two ordinary batches, and compute."""
        return self.update().update().compute()

    def _add(self, step: Step) -> Self:
        self._steps.append(step)
        return self

    def _most_rows(self, times: int) -> int:
        """Return the most rows of a batch that is given `times` times. A reference reads them all at once."""
        if not self.context.kind.has_classes:
            return MOST_ELEMENTS // prod(self.shape)
        rows = MOST_ELEMENTS // (count_classes(self.params) or 1) // prod(self.shape)
        return max(rows, self.size) if times == 1 else max(4 * rows // times, 1)

    def _copies(self, listed: int, size: int) -> Any:
        """Choose the copies that make `size` rows. The last four stay single, so that the tail differs."""
        if listed == size:
            return 1
        shares = self.context.rng.dirichlet(np.full(listed - 4, 4.0))
        return 1 + np.append(self.context.rng.multinomial(size - listed, shares), [0] * 4)


Builders = Iterator[ProgramBuilder]
