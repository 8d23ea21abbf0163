"""Scenarios on the numbers of classes, rows and batches, at which kernels and narrow counters go wrong."""

from math import prod

import numpy as np

from ...inputs.batch import leaves
from ...inputs.classification import one_row
from ...inputs.kind import LongStream, count_classes
from .builder import MOST_ELEMENTS, Builders, ProgramBuilder, ScenarioContext, scenario

_UNEQUAL_TIMES = (210, 101, 150)
_MOST_STREAMED_CLASSES = 12
_STALL = 1 << 24
"""From here on, adding 1 to a float32 changes nothing."""


@scenario(needs="kind")
def two_classes(context: ScenarioContext) -> Builders:
    """There are two classes, with a column of scores for each. One batch also has just two rows."""
    if context.free_classes and count_classes(context.params(2)) == 2:
        yield context.builder(classes=2).epoch()
        yield context.builder(classes=2).update(2).update(2).update(2).compute()


@scenario(needs="kind")
def many_classes(context: ScenarioContext) -> Builders:
    """The number of classes is just past a vector, a warp, a byte, a thread block, float16 and int16."""
    if not context.free_classes:
        return
    for classes in (17, 67, 300, 1031) if context.smallest else (67, 300):
        yield context.builder(classes=classes).epoch()
    for name, classes in (("past-float16", 2053), ("past-int16", 32773)) if context.smallest else ():
        for change in context.changes(name):
            builder = context.builder(change, classes=classes).update().compute()
            yield builder.under("limited-memory") if name == "past-int16" else builder


@scenario(needs="kind")
def odd_sizes(context: ScenarioContext) -> Builders:
    """Batches fill no whole number of vectors, warps or blocks, and their extreme rows come last."""
    for size in (3, 7, 31, 33, 127, 257, 1031) if context.smallest else (7, 257):
        yield context.builder(context.change("extreme-last")).update(size).compute()


@scenario(needs="kind", quick=True)
def shapes(context: ScenarioContext) -> Builders:
    """Maps and sequences change their size between batches, have channels last, or are cropped views."""
    usual = len(context.shape)
    # An implementation of a metric that is flat as a rule may have been written for flat rows alone.
    if not context.kind.any_shape or not (usual or context.shipped):
        return
    dims = usual or 2
    first, second, third = (shape[-dims:] for shape in context.kind.varied_shapes)
    builder = context.builder(mode="as_given" if usual else "may_refuse").shaped(*first).update(3)
    yield builder.shaped(*second if context.definition.flat_rows else first).update(2).compute()
    for mode in ("channels_last", "cropped") if usual else ():
        yield context.builder(mode=mode).shaped(*third).update(3).update(1).compute()
    if usual and (changes := context.ignoring()):
        yield context.builder(changes[0]).shaped(*first).update(3).changing(None).update(2).compute()


@scenario(needs="kind")
def long_rows(context: ScenarioContext) -> Builders:
    """A sentence has over 64 words or over 255 errors, or an image has over 100 detections."""
    return (context.builder(change).update().compute() for change in context.changes("long-rows"))


@scenario(needs="kind")
def large_batch(context: ScenarioContext) -> Builders:
    """One batch overflows a 16-bit counter. For a state of fixed size it has over a million rows."""
    builder, definition = context.builder(context.change("extreme-last")), context.definition
    size = 1_200_007 if context.smallest and definition.fixed_size else 100_003
    row = context.kind.draw_shard(np.random.default_rng(0), 1, builder.params, 0.0)
    floats = (one for one in leaves(row) if isinstance(one, np.ndarray) and one.dtype.kind == "f")
    width = sum(one.size for one in floats) * prod(builder.shape) or 1
    yield builder.update(min(size if definition.known_limits else 4099, MOST_ELEMENTS // width | 1)).compute()


@scenario()
def many_batches(context: ScenarioContext) -> Builders:
    """Ranks make hundreds of updates, some more than others; then over a thousand, to outlast a window."""
    if context.world_size > 1:
        builder = context.builder().update()
        for rank in context.ranks:
            sizes = [3 if one == rank else None for one in context.ranks]
            builder.update(sizes, times=_UNEQUAL_TIMES[rank % len(_UNEQUAL_TIMES)])
        yield builder.compute()
    width = context.row_width * context.world_size
    if context.smallest and not _stream(context) and 1100 * width <= 10 * MOST_ELEMENTS:
        # The first and the last batch weigh enough for the loss of either to show.
        builder = context.builder(context.change("extreme-last")).update(600)
        builder.changing(None).update(2, times=550).update(2, times=550)
        yield builder.changing(context.change("extreme-last")).update(600).compute()


@scenario(needs="kind")
def long_stream(context: ScenarioContext) -> Builders:
    """Single rows follow 2^24 others, after which a float32 sum or count no longer grows by 1."""
    if not (context.smallest and (stream := _stream(context))):
        return
    builder, rows = context.builder(classes=2), (1 << 16) // stream.terms
    builder.repeat(0, stream.bulk, rows // len(stream.bulk[0]), times=_STALL >> 16)
    builder.repeat(0, stream.extra, rows, times=16)
    for row in stream.singles:
        builder.repeat(0, row, times=stream.repeats)
    yield builder.only(*context.ranks[1:]).compute()
    if (found := context.definition.ratio_class) is not None:
        yield _mistakes(context.builder(classes=2), found, stream.repeats)


def _mistakes(builder: ProgramBuilder, found: int, repeats: int) -> ProgramBuilder:
    """Stream mistakes, since an error in their count shows only where they outweigh the hits."""
    mistake, hit = one_row(builder.params, 0, -1), one_row(builder.params, found, found)
    builder.repeat(0, mistake, 1 << 16, times=_STALL >> 16).repeat(0, mistake, times=repeats)
    for rank in builder.context.ranks:
        builder.repeat(rank, hit, (1 << 16) // builder.context.world_size)
    return builder.compute()


def _stream(context: ScenarioContext) -> LongStream | None:
    params = context.params(2)
    affordable = context.definition.fixed_size and (count_classes(params) or 1) <= _MOST_STREAMED_CLASSES
    return context.kind.long_stream(params) if affordable else None
