"""Scenarios on the values in the rows. Shards are even, so that what fails here fails for its values."""

from dataclasses import replace

from ...inputs.kind import count_classes
from .builder import Builders, ScenarioContext, scenario


@scenario(needs="kind", quick=True)
def ties(context: ScenarioContext) -> Builders:
    """Equal scores within a row, and equal scores or losses across rows and ranks."""
    yield from (context.builder(change).update().epoch() for change in context.changes("ties"))
    yield from _epochs(context, "on-threshold")


@scenario(needs="kind")
def absent_class(context: ScenarioContext) -> Builders:
    """A class that never occurs, is never predicted or is never true; for ranking, one class on each rank."""
    yield from _epochs(context, "absent-class")
    if by_class := context.changes("single-class"):
        builder = context.builder()
        for index in range(2 * context.world_size):
            builder.changing(by_class[index >= context.world_size]).only(index // 2)
        yield builder.compute()


@scenario(needs="kind")
def perfect(context: ScenarioContext) -> Builders:
    """Predictions that are all right, and predictions that are all wrong."""
    return _epochs(context, "perfect")


@scenario(needs="kind")
def zeros(context: ScenarioContext) -> Builders:
    """Exact zeros: probabilities, targets, all the weights of a batch or a rank; scores of 0 and 1."""
    yield from _epochs(context, "zeros")
    if changes := context.changes("zero-weights"):
        all_zero, some_zero = changes
        builder = context.builder(all_zero).update().changing(some_zero)
        yield builder.only(*context.ranks[context.world_size > 1 :]).compute()


@scenario(needs="kind")
def negative(context: ScenarioContext) -> Builders:
    """Only negative scores, values or losses, which a maximum that starts from zero never reaches."""
    return _epochs(context, "negative")


@scenario(needs="kind", quick=True)
def offset(context: ScenarioContext) -> Builders:
    """Values far from zero for their spread, where sums of squares cancel."""
    return (context.builder(change).update().compute().epoch() for change in context.changes("offset"))


@scenario(needs="kind")
def tiny_scale(context: ScenarioContext) -> Builders:
    """Values so small that an epsilon in a denominator outweighs them."""
    return _epochs(context, "tiny-scale")


@scenario(needs="kind")
def large_scale(context: ScenarioContext) -> Builders:
    """Values in the millions; scores beyond any sentinel, and scores masked with minus infinity."""
    return _epochs(context, "large-scale")


@scenario(needs="kind")
def nan(context: ScenarioContext) -> Builders:
    """One prediction is a NaN of either sign, as when a model diverges: so is the result, until a reset."""
    for change in context.changes("nan"):
        builder = context.builder().only(*context.ranks[:-1]).changing(change).only(context.ranks[-1])
        yield builder.changing(None).update().compute().reset().update().compute()


@scenario(needs="kind")
def infinite(context: ScenarioContext) -> Builders:
    """One prediction is infinite, which must show in the result until a reset; scores of minus infinity."""
    for change in context.changes("infinite"):
        builder = context.builder(mode="as_given" if context.definition.known_limits else "may_refuse")
        builder.only(*context.ranks[:-1]).changing(change).only(context.ranks[-1])
        yield builder.changing(None).update().compute().reset().update().compute()


@scenario(needs="kind")
def integers(context: ScenarioContext) -> Builders:
    """Values or labels in narrow integer types, whose differences, squares and products wrap round."""
    suited = context.offering(**context.kind.integer_params) or context
    for change in context.changes("integers"):
        yield replace(suited, offered=()).builder(change, mode="may_refuse", classes=20).epoch()


@scenario()
def bools(context: ScenarioContext) -> Builders:
    """Bools whose true byte is 255, as PIL gives for a 1-bit image; also where the label 255 is ignored."""
    for each in filter(None, (context, context.offering(ignore_index=255))):
        yield from (builder.epoch() for builder in each.with_bools())


@scenario(needs="kind")
def confident(context: ScenarioContext) -> Builders:
    """Logits that are 20 and more apart, many of them wrong, also in half precision."""
    for change in context.changes("confident"):
        for dtype in ("float32", "float16", "bfloat16") if context.kind.has_classes else ("float32",):
            yield context.builder(change, dtype=dtype).epoch()


@scenario(needs="kind")
def sentinels(context: ScenarioContext) -> Builders:
    """Ordinary values and labels that code often reserves for padding, such as -1, -100 and 255."""
    if (count_classes(context.params(300)) or 300) > 255:
        yield from (context.builder(change, classes=300).epoch() for change in context.changes("sentinels"))


@scenario()
def ignored_labels(context: ScenarioContext) -> Builders:
    """The label that the metric ignores: scattered, and as all that a rank or a first batch holds."""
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
    """Empty sentences, or images without boxes or detections: scattered, and as all that a rank has."""
    for change in context.changes("empty-rows"):
        yield context.builder(change).update().changing(None).update().compute()
        if context.world_size > 1:
            yield context.builder(change).only(0).changing(None).only(*context.ranks[1:]).compute()


@scenario(needs="kind")
def white_space(context: ScenarioContext) -> Builders:
    """Tabs, line breaks, no-break spaces and runs of spaces, also at the start and the end of a sentence."""
    return _epochs(context, "white-space")


@scenario(needs="kind")
def unicode(context: ScenarioContext) -> Builders:
    """Characters of two to four bytes, combining accents, and words that differ only in case or form."""
    return _epochs(context, "unicode")


@scenario(needs="kind", quick=True)
def crowds(context: ScenarioContext) -> Builders:
    """True boxes with `iscrowd`, which take any number of detections and count nowhere."""
    return _epochs(context, "crowds")


@scenario(needs="kind")
def given_areas(context: ScenarioContext) -> Builders:
    """True boxes with an `area` that is not their own, as that of a mask is."""
    return _epochs(context, "given-areas")


def _epochs(context: ScenarioContext, perturbation: str) -> Builders:
    return (context.builder(change).epoch() for change in context.changes(perturbation))
