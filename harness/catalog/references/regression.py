"""References for the regression metrics. NaN and infinity propagate as in IEEE arithmetic."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...errors import UsageError
from ...judge.expectation import RELATIVE, Expectation
from ..columns import Floats, floats
from ..parameters import DefaultRange
from ..totals import Totals

FLOAT32_EPSILON = 2.0**-23


@dataclass(frozen=True)
class Range:
    """The least and the greatest of some values. The sum of two ranges covers both."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(values.min(initial=np.inf), values.max(initial=-np.inf))

    def __add__(self, other: Self) -> Self:
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @property
    def constant(self) -> bool:
        """Whether all values are equal. Their deviations from a rounded mean need not be zero."""
        return bool(self.low == self.high)


@dataclass(frozen=True)
class Products:
    """The sum of the products of two columns' deviations from their means. Adding two joins their rows."""

    rows: int
    means: Floats
    total: float

    @classmethod
    def of(cls, x: Floats, y: Floats) -> Self:
        means = np.array([x.mean(), y.mean()])
        return cls(len(x), means, ((x - means[0]) * (y - means[1])).sum())

    def __add__(self, other: Self) -> Self:
        rows, apart = self.rows + other.rows, other.means - self.means
        between = apart.prod() * (self.rows * other.rows / rows)
        return type(self)(rows, self.means + apart * (other.rows / rows), self.total + other.total + between)


def errors(preds: Any, target: Any) -> Totals:
    p, t = _pair(preds, target)
    absolute = np.abs(t - p)
    sums = {"absolute": absolute.sum(), "squared": (absolute**2).sum()}
    return {"rows": len(t), "range": Range.of(absolute), **sums}


def pixel_errors(preds: Any, target: Any) -> Totals:
    """Also count the pixels of uint8 images, and keep the range of the other images' targets."""
    p, t = _pair(preds, target)
    of_bytes = len(t) if preds.dtype == target.dtype == np.uint8 else 0
    return {"rows": len(t), "squared": ((t - p) ** 2).sum(), "bytes": of_bytes, "t": Range.of(t[of_bytes:])}


def spreads(preds: Any, target: Any) -> Totals:
    p, t = _pair(preds, target)
    products = {"pp": Products.of(p, p), "pt": Products.of(p, t), "tt": Products.of(t, t)}
    return {"rows": len(t), "squared": ((t - p) ** 2).sum(), "p": Range.of(p), "t": Range.of(t), **products}


def over_targets(preds: Any, target: Any) -> Totals:
    p, t = _pair(preds, target)
    return _terms((t - p) / t, t == 0)


def over_means(preds: Any, target: Any) -> Totals:
    p, t = _pair(preds, target)
    return _ratios(2 * (t - p), t + p)


def over_maxima(preds: Any, target: Any) -> Totals:
    p, t = _pair(preds, target)
    return _ratios(np.abs(t - p), np.maximum(t, p))


def mse(totals: Totals) -> Expectation:
    return Expectation(totals["squared"] / totals["rows"])


def rmse(totals: Totals) -> Expectation:
    return Expectation(np.sqrt(mse(totals).value))


def psnr(totals: Totals, data_range: float) -> Expectation:
    error = mse(totals).value
    if isinstance(data_range, DefaultRange) and np.isfinite(error):
        data_range = implied_range(totals)
    # A relative error in the mean becomes an absolute one, 10 / ln 10 times as large.
    return Expectation(20 * np.log10(data_range) - 10 * np.log10(error), scale=10 / np.log(10))


def implied_range(totals: Totals) -> float:
    """Return the range of images for which none was given, or raise `UsageError` if it is not clear."""
    if totals["bytes"] == totals["rows"]:
        return 255.0
    if totals["bytes"] or totals["t"].low < -0.5 or totals["t"].high > 1.5 or mse(totals).value > 100:
        raise UsageError(
            "the images are neither all uint8 nor all from 0 to 1, so their range is not clear. "
            "Give data_range: 2 for values from -1 to 1, or 255 for 0 to 255"
        )
    return 1.0


def mae(totals: Totals) -> Expectation:
    return Expectation(totals["absolute"] / totals["rows"])


def max_absolute_error(totals: Totals) -> Expectation:
    return Expectation(totals["range"].high)


def manhattan_distance(totals: Totals) -> Expectation:
    return Expectation(totals["absolute"])


def r2(totals: Totals) -> Expectation:
    residual = totals["squared"]
    if totals["rows"] < 2:
        return Expectation(np.nan, undefined="there is only one row")
    if totals["t"].constant and not np.isnan(residual):
        return Expectation(float(residual == 0), undefined="the targets are constant")
    unexplained = residual / totals["tt"].total
    return Expectation(1 - unexplained, scale=unexplained)


def pearson(totals: Totals) -> Expectation:
    if totals["p"].constant or totals["t"].constant:
        return Expectation(np.nan, undefined="the predictions or the targets are constant")
    pt, pp, tt = (totals[name].total for name in ("pt", "pp", "tt"))
    return Expectation(pt / np.sqrt(pp) / np.sqrt(tt), scale=1.0)


def mean_normalized_bias(totals: Totals) -> Expectation:
    return _sum_of_terms(totals, totals["rows"], "a target is zero")


def fractional_bias(totals: Totals) -> Expectation:
    return _sum_of_terms(totals, totals["rows"], "a prediction is the negative of its target")


def wave_hedges_distance(totals: Totals) -> Expectation:
    return _sum_of_terms(totals, 1, "a row's prediction and target are zero and a negative value")


def gmrae(preds: Any, target: Any) -> Expectation:
    p, t = _pair(preds, target)
    spread = t - (t[0] if Range.of(t).constant else t.mean())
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


def _ratios(numerators: Floats, denominators: Floats) -> Totals:
    """Divide, taking 0/0 as 0."""
    exact = numerators == 0
    return _terms(np.where(exact, 0.0, numerators / denominators), ~exact & (denominators == 0))


def _terms(terms: Floats, by_zero: Any) -> Totals:
    return {"rows": len(terms), "sum": terms.sum(), "absolute": np.abs(terms).sum(), "by_zero": by_zero.sum()}


def _sum_of_terms(totals: Totals, divisor: int, by_zero: str) -> Expectation:
    """`by_zero` says why there is no value if a term divides by zero."""
    undefined = by_zero if totals["by_zero"] else ""
    return Expectation(totals["sum"] / divisor, totals["absolute"] / divisor, undefined)
