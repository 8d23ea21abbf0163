"""Programs: the steps that a scenario asks of the ranks, as plain data.

The ranks run a program, the shrinker edits it, and a reproducer is the same program written out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from ..inputs.batch import Rows, concatenate
from ..judge.expectation import Expectation

if TYPE_CHECKING:
    from ..libraries import KnownFault
    from ..plugins.contract import Context
    from .scenarios import Scenario

Groups = tuple[tuple[int, ...], ...]
InputMode = Literal[
    "as_given",
    "strided",
    "transposed",
    "unaligned",
    "channels_last",
    "cropped",
    "reused",
    "with_grad",
    "in_inference_mode",
    "under_autocast",
    "on_busy_device",
    "true_as_255",
    "may_refuse",
    "may_refuse_bools",
    "without_lists",
    "refused",
    "refused_none",
    "refused_shapes",
]
"""How a batch reaches `update()`: the name of a function in `input_modes`."""
Operation = Literal[
    "checkpoint", "deep_copy", "pickled", "cast_to_float16", "cast_to_bfloat16", "failed_compute"
]
"""The name of a function in `operations`."""
Setting = Literal["usual", "no-group", "rebatched", "limited-memory", "nccl-rules"]
"""What is special about the way in which a whole program is run or judged.

no-group        torch.distributed is not initialised.
rebatched       The value must be that of the same rows in as few batches as possible.
limited-memory  There are so many classes that the ranks' memory is limited, in case the state is quadratic.
nccl-rules      The inputs are on a GPU, real or fake, and collectives refuse what NCCL refuses.
"""

HEAVY_ROWS = 2_000_000


@dataclass(frozen=True)
class Build:
    """Creates an instance of the metric. It takes the place of any earlier one with its number."""

    params: Mapping[str, Any]
    groups: Groups = ()
    """The ranks of each process group, if not the default one. A rank in none of them gets no instance."""
    instance: int = 0
    remedies: tuple[KnownFault, ...] = ()
    """The known faults of a base class whose remedies are applied to the new instance, in this order."""
    control: Callable[[Context], Any] | None = None
    """Builds a library's minimal sound metric, which then takes the place of the one under test."""
    offered: tuple[str, ...] = ()
    """The optional parameters that the user has not asked for. The program applies only if they are read."""


@dataclass(frozen=True)
class Update:
    """Gives one rank the same batch, `times` times over."""

    rank: int
    rows: Rows
    """Their floats are already rounded to `dtype`."""
    times: int = 1
    dtype: str | None = "float32"
    """None for a user's own batch, which holds tensors of the right types already."""
    mode: InputMode = "as_given"
    instance: int = 0
    params: Mapping[str, Any] | None = None
    """The parameters that the rows were drawn for. None if they suit any."""
    forward: bool = False
    """Whether the batch goes through `forward()`, which updates the metric and returns the batch's value."""

    @property
    def raises(self) -> bool:
        """Whether the call is made for the sake of its exception."""
        return self.mode.startswith("refused")


@dataclass(frozen=True)
class Compute:
    instance: int = 0
    expected: tuple[Expectation | None, ...] = ()
    """The expectation for each rank, which `Expecter.attach` fills in."""
    of_batch: bool = False
    """Whether the value to judge is what each rank's last `forward()` returned. Nothing is called then."""


@dataclass(frozen=True)
class Reset:
    instance: int = 0


@dataclass(frozen=True)
class Apply:
    """Applies an operation, such as a checkpoint, on every rank. Its result becomes the instance `into`."""

    operation: Operation
    instance: int = 0
    into: int = 0


Step = Build | Update | Compute | Reset | Apply


def join_updates(updates: Iterable[Update], flatten: Callable[[Any], Any] | None = None) -> Rows | None:
    """Join the drawn rows of these updates, or return None if there are none.

    `flatten` makes each position a row, so that batches of different shapes can be joined.
    """
    batches, copies = [], []
    for update in (update for update in updates if len(update.rows)):
        batches.append(flatten(update.rows.listed()) if flatten else update.rows.listed())
        positions = len(batches[-1][0]) // len(update.rows.copies) if flatten else 1
        copies.append(np.repeat(update.rows.copies * update.times, positions))
    return Rows.of(concatenate(batches), np.concatenate(copies)) if batches else None


@dataclass(frozen=True)
class ComputeScope:
    """The updates that one `compute()` should cover, which is the step at `position`."""

    position: int
    build: Build
    updates: tuple[Update, ...]
    groups: Groups
    of_batch: bool = False

    def counted(self, group: tuple[int, ...]) -> list[Update]:
        """List the updates that the value on these ranks must cover."""
        return [update for update in self.updates if update.rank in group and not update.raises]

    def at_most(self, group: tuple[int, ...]) -> list[Update]:
        """List those that it may cover: also calls that raised, and in `forward()` other ranks' batches."""
        return [update for update in self.updates if update.rank in group or self.of_batch]


class Source(ABC):
    """Where the rows of programs come from: an input kind draws them, or they are the user's own batches.

    Own batches may be given in a call or a plug-in, taken from a workload, or recorded by an audit.
    """

    asks_one_process: ClassVar[bool]
    """Whether the implementation itself, in one process, says what is expected, with any reference beside it.
    The result may then be any nesting, and not only a number, an array or a dictionary of them."""

    @abstractmethod
    def programs(self, scenario: Scenario, world_size: int) -> Iterable[Program]:
        """Return the scenario's programs. If there is none, raise `NotTried` where users should know why."""

    @abstractmethod
    def conditions(self, updates: Sequence[Update]) -> set[str]:
        """Name the perturbations, such as ties, that these rows hold by chance."""

    @abstractmethod
    def held_bytes(self, updates: Sequence[Update]) -> int:
        """Count the memory that is held for these updates alone."""


@dataclass(frozen=True)
class Program:
    """Each rank takes its steps in order, and all ranks meet after each `Compute`."""

    world_size: int
    steps: tuple[Step, ...]
    source: Source
    setting: Setting = "usual"

    @property
    def updates(self) -> list[Update]:
        return [step for step in self.steps if isinstance(step, Update)]

    @property
    def heavy(self) -> bool:
        """Whether it takes so long that running it again is to be avoided."""
        return sum(len(update.rows) * update.times for update in self.updates) > HEAVY_ROWS

    @property
    def needs_gpu(self) -> bool:
        return any(update.mode == "on_busy_device" for update in self.updates)

    @property
    def held_bytes(self) -> int:
        return self.source.held_bytes(self.updates)

    @property
    def remedies(self) -> tuple[KnownFault, ...]:
        """The known faults whose remedies are applied to its metrics."""
        return next((step.remedies for step in self.steps if isinstance(step, Build)), ())

    def with_remedies(self, faults: Sequence[KnownFault]) -> Program:
        return self.with_steps(
            replace(step, remedies=(*step.remedies, *faults)) if isinstance(step, Build) else step
            for step in self.steps
        )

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
                case Apply():
                    builds[step.into], seen[step.into] = builds[step.instance], seen[step.instance]
                case Compute(of_batch=True):
                    last = {one.rank: one for one in seen[step.instance] if one.forward}
                    alone = tuple((rank,) for rank in range(self.world_size))
                    yield ComputeScope(position, builds[step.instance], tuple(last.values()), alone, True)
                case Compute():
                    build = builds[step.instance]
                    groups = build.groups or (tuple(range(self.world_size)),)
                    yield ComputeScope(position, build, seen[step.instance], groups)

    def in_one_process(self) -> Program:
        """Return the program with the same batches, in the same order, on a single rank."""
        steps = list(self.steps)
        for position, step in enumerate(steps):
            if isinstance(step, Update):
                steps[position] = replace(step, rank=0)
            elif isinstance(step, Build):
                steps[position] = replace(step, groups=())
        return replace(self, world_size=1, steps=tuple(steps))
