import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance
from sklearn import metrics

from metricbench.catalog import DEFINITIONS
from tests.catalog.cases import draw, expect, value

ORACLES = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "max_absolute_error": metrics.max_error,
    "manhattan_distance": distance.cityblock,
    "pearson": lambda t, p: stats.pearsonr(t, p).statistic,
    "mean": lambda weights, values: np.average(values, weights=weights),
}
REGRESSION = [name for name, definition in DEFINITIONS.items() if definition.inputs == "regression"]


@pytest.mark.parametrize("decimals", [12, 1], ids=["distinct", "tied"])
@pytest.mark.parametrize("name", ORACLES)
def test_references_equal_scikit_learn_and_scipy(name, decimals):
    preds, target = (column.round(decimals) for column in draw(name))
    assert value(name, preds, target) == pytest.approx(ORACLES[name](target, preds), 1e-12)


def test_gmrae_is_scipys_geometric_mean():
    p, t = draw("gmrae")
    assert value("gmrae", p, t) == pytest.approx(stats.gmean(abs(t - p) / abs(t - t.mean())), 1e-12)


def test_inception_score_is_the_exponential_of_scipys_mean_divergence():
    (rows,) = draw("inception_score")
    wanted = np.exp(stats.entropy(rows, rows.mean(axis=0), axis=1).mean())
    assert value("inception_score", rows) == pytest.approx(wanted, 1e-12)
    assert value("inception_score", np.eye(7)[:4]) == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("mean_normalized_bias", (-1 / 1 + 3 / 4 - 3 / 7) / 3),
        ("fractional_bias", (-2 / 3 + 6 / 5 - 6 / 17) / 3),
        ("wave_hedges_distance", 1 / 2 + 3 / 4 + 3 / 10),
    ],
)
def test_ignites_formulas_by_hand(name, wanted):
    assert value(name, [2, 1, 10], [1, 4, 7]) == pytest.approx(wanted, 1e-12)


def test_an_offset_costs_no_digits():
    target = 1e4 + np.arange(4, dtype=np.float32)
    preds = target + np.float32([0.5, -0.5, 0.5, -0.5])
    assert value("r2", preds, target) == pytest.approx(0.8, 1e-12)
    assert value("pearson", preds, target) == pytest.approx(0.8**0.5, 1e-12)


def test_narrow_inputs_are_widened_before_any_arithmetic():
    assert value("mse", np.full(1024, 300, np.float16), np.zeros(1024, np.float16)) == 90_000
    assert value("mae", np.uint8([1]), np.uint8([3])) == 2


@pytest.mark.parametrize("name", REGRESSION)
def test_columns_and_integers_give_the_same_value(name):
    preds, target = np.array([2, 1, 10, 3]), np.array([1, 4, 7, 5])
    assert value(name, preds[:, None], target) == value(name, preds * 1.0, target * 1.0)


@pytest.mark.parametrize("name", REGRESSION)
def test_one_nan_makes_the_result_nan(name):
    expectation = expect(name, [2, np.nan, 10], [1, 3, 7])
    assert expectation.defined
    assert expectation.compare(np.nan).passed
    assert not expectation.compare(1.0).passed


@pytest.mark.parametrize(
    ("name", "preds", "target", "convention"),
    [
        ("roc_auc", [0.1, 0.9], [1, 1], np.nan),
        ("roc_auc", [0.1, np.nan], [0, 1], np.nan),
        ("average_precision", [0.1, 0.9], [0, 0], 0),
        ("cohen_kappa", [3, 3], [3, 3], np.nan),
        ("r2", [1.0], [2.0], np.nan),
        ("r2", [0.1] * 3, [0.1] * 3, 1),
        ("r2", [1, 2, 3], [0.1] * 3, 0),
        ("pearson", [0.1] * 3, [1, 2, 3], np.nan),
        ("mean_normalized_bias", [1, 2], [0, 2], -np.inf),
        ("fractional_bias", [-1, 2], [1, 2], np.inf),
        ("wave_hedges_distance", [-1, 2], [0, 2], np.inf),
        ("gmrae", [0, 0, 0], [1, 2, 3], np.inf),
        ("mean", [1, 2], [0, 0], np.nan),
        ("mean", [1, np.nan], [1, 1], np.nan),
    ],
)
def test_degenerate_rows_have_no_agreed_value(name, preds, target, convention):
    expectation = expect(name, preds, target)
    assert not expectation.defined
    np.testing.assert_equal(expectation.value, convention)


def test_a_perfect_prediction_of_zero_adds_nothing():
    assert expect("fractional_bias", [0, 1], [0, 3]).defined
    assert value("fractional_bias", [0, 1], [0, 3]) == 0.5
    assert value("wave_hedges_distance", [0, 1], [0, 4]) == 0.75


@pytest.mark.parametrize("name", DEFINITIONS)
def test_no_rows_have_no_value(name):
    assert expect(name, *(column[:0] for column in draw(name))).undefined == "there are no rows"
