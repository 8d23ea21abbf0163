"""References for the metrics of a language model. The vocabulary's size is that of the logits."""

from typing import Any

import numpy as np

from ...judge.expectation import Expectation
from ..columns import labels, not_ignored
from ..totals import Totals
from .classification import accuracy


def losses(preds: Any, target: Any, ignore_index: int | None) -> Totals:
    logits, target = not_ignored(ignore_index, preds, target)
    true = labels("target", target, logits.shape[1])
    shifted = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=np.float64)
    own = shifted[np.arange(len(true)), true]
    return {"rows": len(true), "loss": (np.log(np.exp(shifted, out=shifted).sum(axis=1)) - own).sum()}


def perplexity(totals: Totals) -> Expectation:
    loss = totals["loss"] / totals["rows"]
    # The terms are in the exponent, where an absolute error becomes a relative one.
    return Expectation(np.exp(loss), np.exp(loss) * loss)


def hits(preds: Any, target: Any, ignore_index: int | None) -> Totals:
    chosen, target = not_ignored(ignore_index, preds.argmax(axis=1), target)
    return {"rows": len(chosen), "hits": np.count_nonzero(chosen == labels("target", target, preds.shape[1]))}


def token_accuracy(totals: Totals) -> Expectation:
    return accuracy(totals)
