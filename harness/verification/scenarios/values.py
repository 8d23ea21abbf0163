"""Scenarios on the values in the rows. Shards are even, so that what fails here fails for its values."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..program import Columns
from .builder import Drafts, Setting
from .changes import scaled, shifted

Array = NDArray[Any]


def ties(setting: Setting) -> Drafts:
    """Equal scores within a row, and equal scores or losses across rows and ranks."""

    def coarse(first: Array, *others: Array) -> Columns:
        if setting.inputs == "classification":
            # The best two or three become one, and so do the k-th and its neighbours.
            return np.ceil((first - first.max(axis=1, keepdims=True)) * 2) + 1, *others
        return (first * 4).round() / 4, *others

    def on_a_threshold(scores: Array, labels: Array) -> Columns:
        # The neighbours pull the other way, so it shows on which side of a bin's edge 0.5 falls.
        scores[:6], labels[:6] = (0.5, 0.5, 0.484375, 0.484375, 0.515625, 0.515625), (1, 1, 0, 0, 0, 0)
        return scores, labels

    if setting.inputs in ("classification", "ranking", "examples"):
        yield setting.draft(coarse).update().epoch()
    if setting.inputs == "ranking":
        yield setting.draft(on_a_threshold).epoch()
    # No regression metric of the catalogue goes by ranks, but a user's may.
    if setting.inputs == "regression" and not setting.catalogued:
        yield setting.draft(lambda preds, target: (preds.round() + 0.25, target.round())).epoch()


def absent_class(setting: Setting) -> Drafts:
    """A class that never occurs, is never predicted or is never true; for ranking, a class a rank."""

    def without(predicted: int, true: int, scores: Array, target: Array) -> Columns:
        classes = scores.shape[1]
        scores[:, predicted] = scores.min() - 1
        return scores, np.where(target == true % classes, (true + 1) % classes, target)

    if setting.inputs == "classification":
        for predicted, true in ((-1, -1), (0, 0), (1, 0)):
            yield setting.draft(partial(without, predicted, true)).epoch()
    if setting.inputs == "ranking":
        draft = setting.draft()
        for index in range(2 * setting.world_size):
            scores, labels = draft.draw(index // 2, draft.size)
            draft.give(index // 2, (scores, np.full_like(labels, index >= setting.world_size)))
        yield draft.compute()


def perfect(setting: Setting) -> Drafts:
    """Predictions that are all right, and predictions that are all wrong."""

    def labelled(miss: int, preds: Array, target: Array) -> Columns:
        if setting.inputs == "ranking":
            return preds, ((preds > 0.5) + miss) % 2
        return preds, (preds.argmax(axis=1) + miss) % preds.shape[1]

    if setting.inputs in ("classification", "ranking"):
        yield from (setting.draft(partial(labelled, miss)).epoch() for miss in (0, 1))
    if setting.inputs == "regression" and setting.catalogued:
        yield setting.draft(lambda preds, target: (target, target)).epoch()


def zeros(setting: Setting) -> Drafts:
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

    if setting.inputs == "ranking":
        yield setting.draft(saturated).epoch()
    if setting.inputs == "probabilities":
        yield setting.draft(certain).epoch()
    if setting.inputs == "weighted":
        weightless = setting.draft(lambda values, weights: (values, 0 * weights)).update().changing(sparse)
        yield weightless.only(*setting.ranks[setting.world_size > 1 :]).compute()
    if setting.inputs == "regression" and setting.catalogued and not setting.definition.positive:
        yield setting.draft(sparse).epoch()


def negative(setting: Setting) -> Drafts:
    """Only negative scores, values or losses, which a maximum that starts from zero never reaches."""
    if setting.inputs == "regression" and not setting.definition.positive:
        yield setting.draft(partial(scaled, setting.inputs, -1)).epoch()
    if setting.inputs in ("classification", "weighted", "examples"):
        yield setting.draft(partial(shifted, setting.inputs, -16)).epoch()


def offset(setting: Setting) -> Drafts:
    """Values far from zero for their spread, where sums of squares cancel."""

    def far(*columns: Array) -> Columns:
        if setting.inputs == "ranking":
            return 1 - (1 - columns[0]) / 256, columns[1]
        # The mean is some 600 deviations out: a stable float32 algorithm is within the tolerance there,
        # and the textbook formula is a hundred times beyond it.
        return shifted(setting.inputs, 1000, *columns)

    if setting.inputs != "probabilities":
        yield setting.draft(far).update().compute().epoch()


def tiny_scale(setting: Setting) -> Drafts:
    """Values so small that an epsilon in a denominator outweighs them."""
    # A softmax in float32 would level smaller scores, and it is common and harmless before an argmax.
    factor = 2.0**-14 if setting.inputs == "classification" else 1e-7
    if setting.inputs != "probabilities":
        yield setting.draft(
            partial(scaled, setting.inputs, factor if setting.catalogued else 2.0**-10)
        ).epoch()


def large_scale(setting: Setting) -> Drafts:
    """Values in the millions; scores beyond any sentinel, and scores masked with minus infinity."""

    def masked(scores: Array, target: Array) -> Columns:
        scores[np.arange(len(scores)), scores.argmin(axis=1)] = -np.inf
        return scores, target

    if not setting.catalogued:
        return
    if setting.inputs == "classification":
        yield setting.draft(lambda scores, target: ((scores - 1.5) * 1e30, target)).epoch()
        yield setting.draft(masked).epoch()
    if setting.inputs in ("regression", "weighted", "examples"):
        yield setting.draft(partial(scaled, setting.inputs, 2e6)).epoch()


def nan(setting: Setting) -> Drafts:
    """One prediction is NaN, as when a model diverges: so is the result on every rank, until a reset."""

    def diverged(preds: Array, target: Array) -> Columns:
        preds[len(preds) // 2] = np.nan
        return preds, target

    # What a maximum across ranks makes of NaN is left open by torch.distributed's backends.
    if (
        setting.inputs == "regression"
        and setting.catalogued
        and setting.definition.name != "max_absolute_error"
    ):
        draft = setting.draft().only(*setting.ranks[:-1]).changing(diverged).only(setting.ranks[-1])
        yield draft.changing(None).update().compute().reset().update().compute()
