"""References for the weighted mean, and for the inception score, the exponential of a mean divergence."""

from typing import Any

import numpy as np

from ..columns import Floats, floats, matrix
from ..expectation import Expectation


def mean(values: Any, weights: Any) -> Expectation:
    values, weights = floats("values", values), floats("weights", weights)
    total = weights.sum()
    if total == 0:
        return Expectation(np.nan, undefined="the weights sum to zero")
    terms = values * weights
    # Libraries differ on purpose here: some drop such rows, and others let the NaN spread.
    undefined = "a value or a weight is NaN" if np.isnan(values).any() or np.isnan(weights).any() else ""
    return Expectation(terms.sum() / total, np.abs(terms).sum() / abs(total), undefined)


def inception_score(probabilities: Any, num_classes: int) -> Expectation:
    rows = matrix("probabilities", probabilities, num_classes).astype(np.float64, copy=False)
    marginal_entropy = _entropy(rows.mean(axis=0))
    value = np.exp(marginal_entropy - _entropy(rows) / len(rows))
    # The terms are in the exponent, where an absolute error becomes a relative one.
    return Expectation(value, value * marginal_entropy, "a probability is negative" if rows.min() < 0 else "")


def _entropy(probabilities: Floats) -> float:
    return float(-(probabilities * np.log(np.where(probabilities == 0, 1.0, probabilities))).sum())
