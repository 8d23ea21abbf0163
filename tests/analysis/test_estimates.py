import math

import numpy as np
import pytest
from scipy import stats

from metricbench.analysis.estimates import Mean, midmean

FIRST, SECOND = [1.0, 1.4, 0.7, 1.1, 1.9], [0.2, 0.25, 0.1]


@pytest.mark.parametrize("comparisons", [1, 6])
def test_the_interval_is_students_at_the_corrected_level(comparisons):
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval(1 - 0.05 / comparisons)
    assert Mean.of(FIRST).estimate(comparisons).interval == pytest.approx(tuple(expected))


def test_a_difference_has_welchs_interval():
    expected = stats.ttest_ind(FIRST, SECOND, equal_var=False).confidence_interval()
    assert Mean.of(FIRST).minus(Mean.of(SECOND)).estimate().interval == pytest.approx(tuple(expected))


def test_one_launch_has_no_interval_even_in_a_difference():
    assert Mean.of([2.0]).estimate().interval is None
    assert Mean.of(FIRST).minus(Mean.of([2.0])).estimate().interval is None


def test_an_absurdly_wide_interval_stays_finite_and_positive():
    low, high = Mean.of([-3.0, 3.0]).estimate(1000).exp().interval
    assert 0 < low < high < math.inf


@pytest.mark.parametrize(
    ("values", "expected"),
    [([5], 5), ([1, 3], 2), ([1, 900, 2], 2), ([0, 1, 2, 3, 4, 5, 6, 700, 800, 900], 4.5)],
)
def test_the_midmean_ignores_interrupted_rounds(values, expected):
    assert midmean(np.array(values, dtype=float)) == expected
