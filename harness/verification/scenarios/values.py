"""Scenarios on the values in the rows. Shards are even, so that what fails here fails for its values."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..program import Columns
from .builder import Builders, ScenarioContext
from .changes import scaled, shifted

Array = NDArray[Any]


def ties(context: ScenarioContext) -> Builders:
    """Equal scores within a row, and equal scores or losses across rows and ranks."""

    def coarse(first: Array, *others: Array) -> Columns:
        if context.inputs == "classification":
            # The best two or three become one, and so do the k-th and its neighbours.
            return np.ceil((first - first.max(axis=1, keepdims=True)) * 2) + 1, *others
        return (first * 4).round() / 4, *others

    def on_a_threshold(scores: Array, labels: Array) -> Columns:
        # The neighbours pull the other way, so it shows on which side of a bin's edge 0.5 falls.
        scores[:6], labels[:6] = (0.5, 0.5, 0.484375, 0.484375, 0.515625, 0.515625), (1, 1, 0, 0, 0, 0)
        return scores, labels

    if context.inputs in ("classification", "ranking", "examples"):
        yield context.builder(coarse).update().epoch()
    if context.inputs == "ranking":
        yield context.builder(on_a_threshold).epoch()
    # No regression metric of the catalogue goes by ranks, but a user's may.
    if context.inputs == "regression" and not context.catalogued:
        yield context.builder(lambda preds, target: (preds.round() + 0.25, target.round())).epoch()


def absent_class(context: ScenarioContext) -> Builders:
    """A class that never occurs, is never predicted or is never true; for ranking, a class a rank."""

    def without(predicted: int, true: int, scores: Array, target: Array) -> Columns:
        classes = scores.shape[1]
        scores[:, predicted] = scores.min() - 1
        return scores, np.where(target == true % classes, (true + 1) % classes, target)

    if context.inputs == "classification":
        for predicted, true in ((-1, -1), (0, 0), (1, 0)):
            yield context.builder(partial(without, predicted, true)).epoch()
    if context.inputs == "ranking":
        builder = context.builder()
        for index in range(2 * context.world_size):
            scores, labels = builder.draw(index // 2, builder.size)
            builder.give(index // 2, (scores, np.full_like(labels, index >= context.world_size)))
        yield builder.compute()


def perfect(context: ScenarioContext) -> Builders:
    """Predictions that are all right, and predictions that are all wrong."""

    def labelled(miss: int, preds: Array, target: Array) -> Columns:
        if context.inputs == "ranking":
            return preds, ((preds > 0.5) + miss) % 2
        return preds, (preds.argmax(axis=1) + miss) % preds.shape[1]

    if context.inputs in ("classification", "ranking"):
        yield from (context.builder(partial(labelled, miss)).epoch() for miss in (0, 1))
    if context.inputs == "regression" and context.catalogued:
        yield context.builder(lambda preds, target: (target, target)).epoch()


def zeros(context: ScenarioContext) -> Builders:
    """Exact zeros: probabilities, targets, all the weights of a batch or a rank; scores of 0 and 1."""

    def certain(probabilities: Array) -> Columns:
        probabilities[::2] = np.eye(1, probabilities.shape[1])
        probabilities[:, 0] += probabilities[:, -1]
        probabilities[:, -1] = 0
        return (probabilities,)

    def sparse(first: Array, second: Array) -> Columns:
        first[::3], second[::4] = 0, 0
        return first, second

    def saturated(scores: Array, labels: Array) -> Columns:
        scores[:4], labels[:4] = (0, 0, 1, 1), (0, 1, 0, 1)
        return scores, labels

    if context.inputs == "ranking":
        yield context.builder(saturated).epoch()
    if context.inputs == "probabilities":
        yield context.builder(certain).epoch()
    if context.inputs == "weighted":
        weightless = context.builder(lambda values, weights: (values, 0 * weights)).update().changing(sparse)
        yield weightless.only(*context.ranks[context.world_size > 1 :]).compute()
    if context.inputs == "regression" and context.catalogued and not context.definition.positive:
        yield context.builder(sparse).epoch()


def negative(context: ScenarioContext) -> Builders:
    """Only negative scores, values or losses, which a maximum that starts from zero never reaches."""
    if context.inputs == "regression" and not context.definition.positive:
        yield context.builder(partial(scaled, context.inputs, -1)).epoch()
    if context.inputs in ("classification", "weighted", "examples"):
        yield context.builder(partial(shifted, context.inputs, -16)).epoch()


def offset(context: ScenarioContext) -> Builders:
    """Values far from zero for their spread, where sums of squares cancel."""

    def far(*columns: Array) -> Columns:
        if context.inputs == "ranking":
            return 1 - (1 - columns[0]) / 256, columns[1]
        # The mean is some 600 deviations out: a stable float32 algorithm is within the tolerance there,
        # and the textbook formula is a hundred times beyond it.
        return shifted(context.inputs, 1000, *columns)

    if context.inputs != "probabilities":
        yield context.builder(far).update().compute().epoch()


def tiny_scale(context: ScenarioContext) -> Builders:
    """Values so small that an epsilon in a denominator outweighs them."""
    # A softmax in float32 would level smaller scores, and it is common and harmless before an argmax.
    factor = 2.0**-14 if context.inputs == "classification" else 1e-7
    if context.inputs != "probabilities":
        yield context.builder(
            partial(scaled, context.inputs, factor if context.catalogued else 2.0**-10)
        ).epoch()


def large_scale(context: ScenarioContext) -> Builders:
    """Values in the millions; scores beyond any sentinel, and scores masked with minus infinity."""

    def masked(scores: Array, target: Array) -> Columns:
        scores[np.arange(len(scores)), scores.argmin(axis=1)] = -np.inf
        return scores, target

    if not context.catalogued:
        return
    if context.inputs == "classification":
        yield context.builder(lambda scores, target: ((scores - 1.5) * 1e30, target)).epoch()
        yield context.builder(masked).epoch()
    if context.inputs in ("regression", "weighted", "examples"):
        yield context.builder(partial(scaled, context.inputs, 2e6)).epoch()


def nan(context: ScenarioContext) -> Builders:
    """One prediction is NaN, as when a model diverges: so is the result on every rank, until a reset."""

    def diverged(preds: Array, target: Array) -> Columns:
        preds[len(preds) // 2] = np.nan
        return preds, target

    # What a maximum across ranks makes of NaN is left open by torch.distributed's backends.
    if (
        context.inputs == "regression"
        and context.catalogued
        and context.definition.name != "max_absolute_error"
    ):
        builder = context.builder().only(*context.ranks[:-1]).changing(diverged).only(context.ranks[-1])
        yield builder.changing(None).update().compute().reset().update().compute()
