"""Scenarios on the numbers of classes, rows and batches, where kernels and narrow counters give out."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..program import Columns
from .builder import Builders, ProgramBuilder, ScenarioContext

_MOST_ELEMENTS = 5_000_000
_MOST_STREAMED_CLASSES = 12
_STALL = 1 << 24
"""From here on, adding 1 to a float32 changes nothing."""
_TRICKLE = 2000
"""Enough single rows for their loss to exceed the tolerance after `_STALL` others."""
_CLASS_RATIOS = {"precision": 0, "recall": -1, "f1": 0, "precision_times_recall": 0}
"""For each metric that divides by a count of mistakes, the class whose ratio `_mistakes` moves."""


def two_classes(context: ScenarioContext) -> Builders:
    """Two columns of scores, which are not a binary problem's one; also in a square batch."""
    if context.free_classes and context.params(2)["num_classes"] == 2:
        yield context.builder(classes=2).epoch()
        yield context.builder(classes=2).update(2).update(2).update(2).compute()


def many_classes(context: ScenarioContext) -> Builders:
    """Widths just past a vector, a warp, a byte and a block of threads, with both outer classes in use."""
    if context.free_classes:
        for classes in (17, 67, 300, 1031) if context.smallest else (67, 300):
            yield context.builder(classes=classes).epoch()


def odd_sizes(context: ScenarioContext) -> Builders:
    """Batches that fill no whole number of vectors, warps or blocks, with the telling rows at the end."""
    for size in (3, 7, 31, 33, 127, 257, 1031) if context.smallest else (7, 257):
        yield context.builder(partial(_telling_tail, context)).update(size).compute()


def large_batch(context: ScenarioContext) -> Builders:
    """One batch past 16-bit counters and, for states of fixed size, past a million threads."""
    builder = context.builder(partial(_telling_tail, context))
    size = 1_200_007 if context.smallest and context.definition.fixed_size else 100_003
    width = 9 if context.inputs == "examples" else builder.params.get("num_classes", 1)
    yield builder.update(min(size if context.catalogued else 4099, _MOST_ELEMENTS // width | 1)).compute()


def many_batches(context: ScenarioContext) -> Builders:
    """Over a thousand updates, past the size of a window or a buffer, where `long-stream` does not apply."""
    if context.smallest and not _streams(context):
        # The first and the last batch weigh enough for the loss of either to show.
        telling = partial(_telling_tail, context)
        builder = (
            context.builder(telling).update(600).changing(None).update(2, times=550).update(2, times=550)
        )
        yield builder.changing(telling).update(600).compute()


def long_stream(context: ScenarioContext) -> Builders:
    """Single rows after 2^24 others, which a float32 sum or count no longer takes in."""
    if not (context.smallest and _streams(context)):
        return
    builder = context.builder(classes=2)
    bulk, ballast, *trickles = _stream(context.inputs, builder.params)
    builder.give(0, bulk, (1 << 16) // len(bulk[0]), times=_STALL >> 16).give(0, ballast, 1 << 16, times=16)
    for rows in trickles:
        # A root halves an error, and a sum of ratios does not lose all of each term.
        builder.give(0, rows, times=_TRICKLE * (2 if context.inputs == "regression" else 1))
    yield builder.only(*context.ranks[1:]).compute()
    if context.definition.name in _CLASS_RATIOS:
        yield _mistakes(context.builder(classes=2), _CLASS_RATIOS[context.definition.name])


def _mistakes(builder: ProgramBuilder, found: int) -> ProgramBuilder:
    """A count of false positives or negatives shows its error only where it outweighs the hits."""
    classes = builder.params["num_classes"]
    falling = np.linspace(1, 0, classes)[None]
    mistake = falling, np.array([classes - 1])
    hit = (falling[:, ::-1] if found else falling), np.array([found % classes])
    builder.give(0, mistake, 1 << 16, times=_STALL >> 16).give(0, mistake, times=_TRICKLE)
    for rank in builder.context.ranks:
        builder.give(rank, hit, (1 << 16) // builder.context.world_size)
    return builder.compute()


def _streams(context: ScenarioContext) -> bool:
    narrow = context.params(2).get("num_classes", 1) <= _MOST_STREAMED_CLASSES
    return context.definition.fixed_size and context.inputs != "examples" and narrow


def _stream(inputs: str, params: dict[str, Any]) -> list[Columns]:
    """The bulk, a sixteenth as much again, and single rows that each move one of the sums alone."""
    classes = params.get("num_classes", 0)
    falling = np.linspace(1, 0, classes)[None]
    batches: list[tuple[Any, ...]]
    if inputs == "classification":
        # The last class is never found, so a macro average hides nothing of the first one's error.
        found, missed, mistaken = (falling, [0]), (falling[:, ::-1], [0]), (falling, [classes - 1])
        batches = [found, mistaken, found, missed, mistaken]
    elif inputs == "probabilities":
        sure = np.eye(classes) / 2 + 0.5 / classes
        batches = [(sure[:2],), (sure[:1],), (np.eye(1, classes),), (np.eye(1, classes),)]
    elif inputs == "weighted":
        batches = [([1.0], [1.0]), ([1.0], [0.5]), ([1.0], [1.0]), ([0.0], [1.0])]
    else:
        batches = [([2.0, 5.0], [1.0, 4.0]), ([2.25], [2.0]), ([4.0], [3.0]), ([4.0], [4.0])]
    return [tuple(map(np.array, batch)) for batch in batches]


def _telling_tail(context: ScenarioContext, *columns: NDArray[Any]) -> Columns:
    """The extremes come last, so that even a maximum shows whether the last rows were read."""
    first = columns[0]
    if context.inputs in ("regression", "weighted"):
        first[-1] = first.max() + 20
    if context.inputs == "examples":
        first[-2:] = first.min() / 8, first.max() * 2
    return columns
