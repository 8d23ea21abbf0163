"""Scenarios on the values in the rows. Shards are even, so that what fails here fails for its values."""

from dataclasses import replace

from ...inputs.kind import count_classes
from .builder import Builders, ScenarioContext, scenario


@scenario(needs="kind", quick=True)
def ties(context: ScenarioContext) -> Builders:
    """Scores are equal within a row, and scores or losses are equal across rows and ranks."""
    yield from (context.builder(change).update().epoch() for change in context.changes("ties"))
    yield from _epochs(context, "on-threshold")


@scenario(needs="kind")
def absent_class(context: ScenarioContext) -> Builders:
    """A class never occurs, is never predicted or is never true. For a curve, each rank gets one class."""
    yield from _epochs(context, "absent-class")
    if by_class := context.changes("single-class"):
        builder = context.builder()
        for index in range(2 * context.world_size):
            builder.changing(by_class[index >= context.world_size]).only(index // 2)
        yield builder.compute()


@scenario(needs="kind")
def perfect(context: ScenarioContext) -> Builders:
    """The predictions are all right, or all wrong."""
    return _epochs(context, "perfect")


@scenario(needs="kind")
def zeros(context: ScenarioContext) -> Builders:
    """Probabilities, targets, or all weights of a batch or a rank are exactly 0. Some scores are 1."""
    yield from _epochs(context, "zeros")
    if changes := context.changes("zero-weights"):
        all_zero, some_zero = changes
        builder = context.builder(all_zero).update().changing(some_zero)
        yield builder.only(*context.ranks[context.world_size > 1 :]).compute()


@scenario(needs="kind")
def negative(context: ScenarioContext) -> Builders:
    """All scores, values or losses are negative, so a maximum that starts at zero is wrong."""
    return _epochs(context, "negative")


@scenario(needs="kind", quick=True)
def offset(context: ScenarioContext) -> Builders:
    """The values lie close together and far from zero, so a variance from sums of squares loses precision."""
    return (context.builder(change).update().compute().epoch() for change in context.changes("offset"))


@scenario(needs="kind")
def tiny_scale(context: ScenarioContext) -> Builders:
    """The values are so small that an epsilon in a denominator outweighs them."""
    return _epochs(context, "tiny-scale")


@scenario(needs="kind")
def large_scale(context: ScenarioContext) -> Builders:
    """Values are in the millions. Scores are huge, or are masked with minus infinity."""
    return _epochs(context, "large-scale")


@scenario(needs="kind")
def nan(context: ScenarioContext) -> Builders:
    """One prediction is NaN, as when a model diverges. The result must be NaN too, until a reset()."""
    for change in context.changes("nan"):
        builder = context.builder().only(*context.ranks[:-1]).changing(change).only(context.ranks[-1])
        yield builder.changing(None).update().compute().reset().update().compute()


@scenario(needs="kind")
def infinite(context: ScenarioContext) -> Builders:
    """One prediction is infinite, which must show until a reset(). Some scores are minus infinity."""
    for change in context.changes("infinite"):
        builder = context.builder(mode="as_given" if context.definition.known_limits else "may_refuse")
        builder.only(*context.ranks[:-1]).changing(change).only(context.ranks[-1])
        yield builder.changing(None).update().compute().reset().update().compute()


@scenario(needs="kind")
def integers(context: ScenarioContext) -> Builders:
    """Values or labels have a narrow integer type, in which differences, squares and products overflow."""
    suited = context.offering(**context.kind.integer_params) or context
    for change in context.changes("integers"):
        yield replace(suited, offered=()).builder(change, mode="may_refuse", classes=20).epoch()


@scenario()
def bools(context: ScenarioContext) -> Builders:
    """True is stored as the byte 255, as PIL does for a 1-bit image. It must still count as 1."""
    for each in filter(None, (context, context.offering(ignore_index=255))):
        yield from (builder.epoch() for builder in each.with_bools())


@scenario(needs="kind")
def confident(context: ScenarioContext) -> Builders:
    """Logits are 20 or more apart, and many are wrong. They also come in half precision."""
    for change in context.changes("confident"):
        for dtype in ("float32", "float16", "bfloat16") if context.kind.has_classes else ("float32",):
            yield context.builder(change, dtype=dtype).epoch()


@scenario(needs="kind")
def sentinels(context: ScenarioContext) -> Builders:
    """Real values and labels equal -1, -100 or 255, which code often reserves for padding."""
    if (count_classes(context.params(300)) or 300) > 255:
        yield from (context.builder(change, classes=300).epoch() for change in context.changes("sentinels"))


@scenario()
def ignored_labels(context: ScenarioContext) -> Builders:
    """The label that the metric ignores is on some rows, or on all rows of a rank or of a first batch."""
    labels = (-100, 255, 0) if not context.kind.binary_labels else (-100, 255)
    offers = (context.offering(ignore_index=label) for label in labels if context.kind.ignoring(label))
    usual = context.params().get("ignore_index")
    for each in (context, *(one for one in offers if one and one.given["ignore_index"] != usual)):
        if changes := each.ignoring():
            some, every = changes
            yield each.builder(some).epoch()
            builder = each.builder(every).only(0).changing(some)
            yield builder.only(*each.ranks[each.world_size > 1 :]).compute()


@scenario(needs="kind", quick=True)
def empty_rows(context: ScenarioContext) -> Builders:
    """Sentences are empty, or images have no boxes or detections. On one rank, all rows are so."""
    for change in context.changes("empty-rows"):
        yield context.builder(change).update().changing(None).update().compute()
        if context.world_size > 1:
            yield context.builder(change).only(0).changing(None).only(*context.ranks[1:]).compute()


@scenario(needs="kind")
def white_space(context: ScenarioContext) -> Builders:
    """Sentences have tabs, line breaks, no-break spaces and runs of spaces, also at their start and end."""
    return _epochs(context, "white-space")


@scenario(needs="kind")
def unicode(context: ScenarioContext) -> Builders:
    """Sentences have multi-byte characters, combining accents, and words that differ only in case or form."""
    return _epochs(context, "unicode")


@scenario(needs="kind", quick=True)
def crowds(context: ScenarioContext) -> Builders:
    """Some true boxes are marked `iscrowd`. They match any number of detections, and are not counted."""
    return _epochs(context, "crowds")


@scenario(needs="kind")
def given_areas(context: ScenarioContext) -> Builders:
    """True boxes come with an `area` that differs from the box's own, as the area of a mask does."""
    return _epochs(context, "given-areas")


def _epochs(context: ScenarioContext, perturbation: str) -> Builders:
    return (context.builder(change).epoch() for change in context.changes(perturbation))
