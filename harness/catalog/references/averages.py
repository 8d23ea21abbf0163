"""References for the weighted mean, and for the inception score, the exponential of a mean divergence."""

from typing import Any

import numpy as np

from ...errors import UsageError
from ...judge.expectation import Expectation
from ..columns import Floats, floats, from_0_to_1, matrix
from ..totals import Totals


def weighted(values: Any, weights: Any) -> Totals:
    values, weights = floats("values", values), floats("weights", weights)
    terms, nan = values * weights, np.isnan(values) | np.isnan(weights)
    sums = {"weight": weights.sum(), "sum": terms.sum(), "absolute": np.abs(terms).sum()}
    return {"rows": len(values), "nan": nan.sum(), **sums}


def mean(totals: Totals) -> Expectation:
    if (weight := totals["weight"]) == 0:
        return Expectation(np.nan, undefined="the weights sum to zero")
    # Libraries differ on purpose here: some drop such rows, and others let the NaN spread.
    undefined = "a value or a weight is NaN" if totals["nan"] else ""
    return Expectation(totals["sum"] / weight, totals["absolute"] / abs(weight), undefined)


def entropies(probabilities: Any, num_classes: int) -> Totals:
    rows = matrix("probabilities", probabilities, num_classes).astype(np.float64, copy=False)
    from_0_to_1("probabilities", rows)
    return {"rows": len(rows), "sum": rows.sum(axis=0), "entropy": _entropy(rows)}


def inception_score(totals: Totals) -> Expectation:
    marginal = totals["sum"] / totals["rows"]
    if abs(marginal.sum() - 1) > 0.05:
        raise UsageError(
            f"the rows sum to {marginal.sum():.3g} on average, but probabilities sum to 1. Apply a softmax"
        )
    marginal_entropy = _entropy(marginal)
    value = np.exp(marginal_entropy - totals["entropy"] / totals["rows"])
    # The terms are in the exponent, where an absolute error becomes a relative one.
    return Expectation(value, value * marginal_entropy)


def _entropy(probabilities: Floats) -> float:
    return float(-(probabilities * np.log(np.where(probabilities == 0, 1.0, probabilities))).sum())
