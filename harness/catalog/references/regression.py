"""References for the regression metrics. NaN and infinity propagate as in IEEE arithmetic."""

from typing import Any

import numpy as np

from ..columns import Floats, floats
from ..expectation import RELATIVE, Expectation
from ..totals import Totals

FLOAT32_EPSILON = 2.0**-23


def errors(preds: Any, target: Any) -> Totals:
    absolute = _errors(preds, target)
    return {"rows": len(absolute), "absolute": absolute.sum(), "squared": (absolute**2).sum()}


def mse(totals: Totals) -> Expectation:
    return Expectation(totals["squared"] / totals["rows"])


def rmse(totals: Totals) -> Expectation:
    return Expectation(np.sqrt(mse(totals).value))


def psnr(totals: Totals, data_range: float) -> Expectation:
    # A relative error in the mean becomes an absolute one, 10 / ln 10 times as large.
    return Expectation(20 * np.log10(data_range) - 10 * np.log10(mse(totals).value), scale=10 / np.log(10))


def mae(totals: Totals) -> Expectation:
    return Expectation(totals["absolute"] / totals["rows"])


def max_absolute_error(preds: Any, target: Any) -> Expectation:
    return Expectation(_errors(preds, target).max())


def manhattan_distance(totals: Totals) -> Expectation:
    return Expectation(totals["absolute"])


def r2(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    residual = ((t - p) ** 2).sum()
    if len(t) < 2:
        return Expectation(np.nan, undefined="there is only one row")
    if _constant(t) and not np.isnan(residual):
        return Expectation(float(residual == 0), undefined="the targets are constant")
    unexplained = residual / ((t - t.mean()) ** 2).sum()
    return Expectation(1 - unexplained, scale=unexplained)


def pearson(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    if _constant(p) or _constant(t):
        return Expectation(np.nan, undefined="the predictions or the targets are constant")
    p, t = p - p.mean(), t - t.mean()
    return Expectation((p * t).sum() / np.sqrt((p * p).sum()) / np.sqrt((t * t).sum()), scale=1.0)


def mean_normalized_bias(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    terms = (t - p) / t
    return Expectation(terms.mean(), np.abs(terms).mean(), "" if t.all() else "a target is zero")


def fractional_bias(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    terms, undefined = _ratios(2 * (t - p), t + p, "a prediction is the negative of its target")
    return Expectation(terms.mean(), np.abs(terms).mean(), undefined)


def wave_hedges_distance(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    terms, undefined = _ratios(np.abs(t - p), np.maximum(t, p), "a row pairs zero with a negative value")
    return Expectation(terms.sum(), np.abs(terms).sum(), undefined)


def gmrae(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    spread = t - (t[0] if _constant(t) else t.mean())
    terms = np.log(np.abs(t - p) / np.abs(spread))
    value = np.exp(terms.mean())
    size = np.abs(t).mean()
    if (np.abs(spread) <= 4 * np.finfo(np.float64).eps * size).any() and np.isfinite(size):
        return Expectation(value, undefined="a target equals the mean of the targets")
    # A target close to the mean magnifies the mean's rounding error, which float32 cannot avoid.
    rounded_mean = 2 * FLOAT32_EPSILON * size * abs((1 / spread).mean())
    return Expectation(value, scale=value * max(np.abs(terms).mean(), 1 + rounded_mean / RELATIVE))


def _pair(preds: Any, target: Any) -> tuple[Floats, Floats]:
    return floats("preds", preds), floats("target", target)


def _errors(preds: Any, target: Any) -> Floats:
    p, t = _pair(preds, target)
    return np.abs(t - p)


def _constant(values: Floats) -> bool:
    """Return whether all values are equal. Their deviations from a rounded mean need not be zero."""
    return bool(values.min() == values.max())


def _ratios(numerators: Floats, denominators: Floats, reason: str) -> tuple[Floats, str]:
    """Divide, taking 0/0 as 0. Also return `reason` if any other denominator is zero, or else ""."""
    exact = numerators == 0
    divides_by_zero = (~exact & (denominators == 0)).any()
    return np.where(exact, 0.0, numerators / denominators), reason if divides_by_zero else ""
