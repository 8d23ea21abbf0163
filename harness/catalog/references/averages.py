"""References for the weighted mean, and for the inception score, the exponential of a mean divergence."""

from typing import Any

import numpy as np

from ..columns import Floats, floats, matrix
from ..expectation import Expectation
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
    return {
        "rows": len(rows),
        "sum": rows.sum(axis=0),
        "entropy": _entropy(rows),
        "negative": (rows < 0).sum(),
    }


def inception_score(totals: Totals) -> Expectation:
    marginal_entropy = _entropy(totals["sum"] / totals["rows"])
    value = np.exp(marginal_entropy - totals["entropy"] / totals["rows"])
    # The terms are in the exponent, where an absolute error becomes a relative one.
    return Expectation(
        value, value * marginal_entropy, "a probability is negative" if totals["negative"] else ""
    )


def _entropy(probabilities: Floats) -> float:
    return float(-(probabilities * np.log(np.where(probabilities == 0, 1.0, probabilities))).sum())
